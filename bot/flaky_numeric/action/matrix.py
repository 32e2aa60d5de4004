"""Splits the failures among GPU jobs. Those with a likely common cause stay together."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from flaky_numeric.model.results import Case, name_of

# GitHub's limit on a matrix.
MAX_JOBS = 256
# A matrix of `MAX_JOBS` legs of this length fits in an output, which holds 1 MB at two bytes a character.
MAX_LEG_LENGTH = 1_500
MAX_LEG_TEXT = 10_000
MAX_LEG_DEPTH = 4


def group_of(case: Case) -> str:
    """Return a digest that the failures with a likely common cause share.

    It is the same with and without a checkout, and wherever the files were downloaded to. So it uses nothing
    that a project's `patterns` can change, such as which of a test's failures is worst.
    """
    if case.failure.kind == "device-fault":
        likely_cause = "device-fault"
    elif suspects := case.recorded_suspects:
        likely_cause = " ".join(map(_bare_name, suspects))
    else:
        likely_cause = case.failed.key.partition("::")[0]
    text = repr((case.run.runner_labels, case.run.device, case.run.leg, likely_cause))
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def matrix_of(
    cases: Sequence[Case], jobs_per_runner: int, default_labels: Sequence[str]
) -> list[dict[str, object]]:
    """Return a workflow's matrix, with up to `jobs_per_runner` jobs for each runner with failures."""
    sizes: dict[tuple[tuple[str, ...], str | None, str], Counter[str]] = defaultdict(Counter)
    for case in cases:
        run = case.run
        sizes[run.runner_labels or tuple(default_labels), run.device, run.leg][group_of(case)] += 1
    matrix: list[dict[str, object]] = []
    for (labels, _, leg), groups in sizes.items():
        shares: list[list[str]] = [[] for _ in range(min(jobs_per_runner, len(groups)))]
        # A group costs one search, however many victims it has.
        for index, (group, _) in enumerate(groups.most_common()):
            shares[index % len(shares)].append(group)
        matrix += [
            {"share": ",".join(share), "runs_on": list(labels), "leg": _leg_values(leg)} for share in shares
        ]
    return [{"id": number, **entry} for number, entry in enumerate(matrix[:MAX_JOBS], start=1)]


def in_share(cases: Sequence[Case], share: str) -> list[Case]:
    """Return the cases of the groups that `share` lists, as in one entry of the matrix."""
    groups = set(share.split(","))
    return [case for case in cases if group_of(case) in groups]


def _bare_name(suspect: str) -> str:
    """Strip a suspect's name of what depends on having a checkout: a module's path, and xdist's group."""
    return name_of(suspect).partition("@")[0].removesuffix(".py").rpartition(".")[2]


def _leg_values(leg: str) -> object:
    """Decode a leg's matrix values. Anything but a plain, small object counts as empty.

    A test job wrote the text, and a workflow will read the result.
    """
    try:
        values = msgspec.json.decode(leg, type=dict) if len(leg) <= MAX_LEG_TEXT else {}
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return {}
    return values if _is_plain(values, MAX_LEG_DEPTH) and len(json.dumps(values)) <= MAX_LEG_LENGTH else {}


def _is_plain(value: object, depth: int) -> bool:
    if isinstance(value, str):
        return value.isprintable() and "${{" not in value
    if isinstance(value, dict | list):
        inside = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(member, depth - 1) for member in inside)
    return True
