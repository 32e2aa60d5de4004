"""Asks the project's pytest which tests a command line chooses."""

import threading
from collections.abc import Sequence

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import quoted
from flaky_numeric.model.results import Run
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.plan import Plan
from flaky_numeric.results.messages import read_failure
from flaky_numeric.runners.factory import guard_for, scratch_for
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.project import Project, runnable
from flaky_numeric.runners.pytest.launch import (
    LOADS_PROBE,
    Launch,
    ProcessSetup,
    inject_probe,
    run_in_new_process,
)

SOURCE = "scan"


def list_tests(
    project: Project, arguments: Sequence[str], timeout: float, stop: threading.Event
) -> tuple[Run, Sequence[str]]:
    """Return the chosen tests as a run in which none has taken any time, and the options with secrets."""
    root = project.root
    with scratch_for(project) as scratch:
        setup = ProcessSetup(
            root, root, runnable(project.python, root), {"PYTHONPATH": str(inject_probe(scratch))}
        )
        guard = guard_for(project, scratch)
        launcher = ProcessLauncher(
            scratch, project.launcher, stop=stop, environment=project.environment, guard=guard
        )
        plan = Plan(str(root), only_list=True, undo=launcher.undo_for_probe)
        transcript = run_in_new_process(Launch(setup, tuple(arguments), plan), launcher, timeout)
    errors = {
        event.module: read_failure(event.text).message.partition("\n")[0]
        for event in transcript.all(events.Import)
    }
    listed = transcript.last(events.Listed)
    if transcript.exit.code is None:
        raise UnusableInput("the budget ran out before pytest had collected the tests")
    if not (listed and listed.tests):
        why = next((f"{module}: {error}" for module, error in errors.items()), transcript.exit.last_error)
        raise UnusableInput(f"pytest collected no tests: {why}")
    suite = Run(
        SOURCE,
        "pytest",
        dict.fromkeys(listed.tests, 0.0),
        rootdir="." if listed.rootdir.startswith("..") else listed.rootdir,
        options=listed.options[len(LOADS_PROBE) :],
        warnings=tuple(
            f"{quoted(module)} was not scanned, since it cannot be collected: {quoted(error)}."
            for module, error in errors.items()
        ),
    )
    return suite, listed.secret_options
