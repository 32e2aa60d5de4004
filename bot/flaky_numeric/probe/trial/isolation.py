"""Switches off those of the project's own pytest options that would derail a trial."""

import os
from pathlib import Path

import pytest

_NEUTRAL = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "forked": False,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "no_cov": True,
    "maxfail": 0,
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "usepdb": False,
    "randomly_reorganize": False,
    "tbstyle": "short",
    "showlocals": False,
}


def neutralise(config: pytest.Config) -> None:
    """Switch off the options that would distribute, reorder or cut short the tests, or write reports."""
    options = vars(config.option)
    options.update({name: value for name, value in _NEUTRAL.items() if name in options})
    if options.get("randomly_seed") == "default":
        # It would give each process other inputs, over the state that a trial restores.
        options["randomly_reset_seed"] = False


def forbid_retries(item: pytest.Item) -> None:
    """Switch off pytest-retry for a test.

    It would retry inside any protocol, while the report is being made.
    """
    for node in item.listchain():
        node.own_markers[:] = [marker for marker in node.own_markers if marker.name != "flaky"]


def keep_to(temporary: Path, config: pytest.Config) -> None:
    """Keep pytest from emptying the test run's log file, and from removing its temporary folders."""
    temporary.mkdir(exist_ok=True)
    vars(config.option).update(basetemp=str(temporary / "0"), log_file=os.devnull)
    # For a pytest that a test starts.
    os.environ["PYTEST_DEBUG_TEMPROOT"] = str(temporary)


def neutralising_flags(config: pytest.Config) -> list[str]:
    """Return the flags that do what `neutralise` does in a pasted command, where the project needs them."""
    options = vars(config.option)
    needed = {
        ("-n0",): options.get("numprocesses"),
        ("-m", ""): options.get("markexpr"),
        ("-k", ""): options.get("keyword"),
        ("--maxfail=0",): options.get("maxfail"),
        ("--junitxml=",): options.get("xmlpath"),
        ("--no-cov",): options.get("cov_source"),
        ("-p", "no:randomly"): options.get("randomly_seed") == "default",
        ("--randomly-dont-reorganize",): options.get("randomly_seed", "default") != "default",
        ("--random-order-bucket=none",): options.get("random_order_enabled"),
        ("--reruns=0",): options.get("reruns"),
    }
    return [word for flag, is_needed in needed.items() if is_needed for word in flag]
