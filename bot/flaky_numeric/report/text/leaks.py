"""Words what state was left behind, and how to stop leaving it."""

from collections.abc import Sequence

from flaky_numeric.model.report import Finding, Prose, quoted
from flaky_numeric.model.results import function_of, is_test, name_of
from flaky_numeric.probe.protocol.records import NOT_SHOWN, StateChange
from flaky_numeric.probe.settings.table import IMPLIED
from flaky_numeric.probe.shared.paths import is_test_code
from flaky_numeric.report.text.phrases import MAX_NAMED, listed

_RESETS = {"torch.compile": "torch.compiler.reset()", "jax.jit": "jax.clear_caches()"}


def leak_clause(states: Sequence[StateChange]) -> Prose:
    """Return the clause that follows the predecessors' names and says what they leave behind."""
    if not states:
        return ""
    is_side_effect = any(map(_is_in_library, states))
    what = " and ".join(_state(change) + _written_at(change) for change in states[:MAX_NAMED])
    is_untraced = any(state.by_test_code is None for state in states)
    writer = "in which library code" if is_side_effect else "in which some code" if is_untraced else "which"
    return f", {writer} leaves {what}"


def _is_in_library(state: StateChange) -> bool:
    is_on_tests_line = state.location is not None and is_test_code(state.location.path)
    return state.by_test_code is False and state.kind != "compiler-cache" and not is_on_tests_line


def _state(state: StateChange) -> Prose:
    name, value, before = quoted(state.name), state.value or state.default, state.before or state.default
    if state.kind == "compiler-cache":
        return f"compiled code in the cache of {name}"
    if state.kind == "file":
        return f"the file {name}"
    if value is None:
        return f"{name} unset" + ("" if before in (None, NOT_SHOWN) else f" instead of {quoted(before)}")
    if value in (NOT_SHOWN, before):
        return f"{name} {'set' if before is None else 'changed'}"
    instead = "" if before in (None, NOT_SHOWN, IMPLIED) else f" instead of {quoted(before)}"
    return f"{name} {'with' if _is_a_count(value) else 'at'} {quoted(value)}{instead}"


def _written_at(state: StateChange) -> Prose:
    if not state.location or state.kind == "compiler-cache":
        return ""
    caller = f", called from {quoted(state.called_from)}" if state.called_from else ""
    return f" ({quoted(state.location)}{caller})"


def fix_for_leak(finding: Finding) -> Prose:
    culprit = listed(
        list(dict.fromkeys(name_of(function_of(predecessor)) for predecessor in finding.predecessors))
    )
    if not finding.leaked:
        return (
            f"Find the state that is left after {culprit}. "
            "If it is a cache in the library, check its key. If a test sets it, restore it there."
        )
    if side_effect := next((change for change in finding.leaked if change.by_test_code is False), None):
        return _fix_for_side_effect(side_effect)
    if untraced := [state.name for state in finding.leaked if state.by_test_code is None]:
        return (
            f"Find what writes {listed(untraced)} during {culprit}; the reruns could not trace it. "
            "If the library does, mend it there, and check the key of a cache. If the test does, restore it."
        )
    state, names = finding.leaked[0], listed([change.name for change in finding.leaked])
    if state.kind == "compiler-cache":
        return (
            f"Call {quoted(_RESETS.get(state.name, 'its reset'))} before each test, as in a fixture. "
            "The earlier ones do nothing wrong: together they use up the limit on recompilations."
        )
    if state.kind == "file":
        return f"Let {culprit} write to a temporary folder of its own, and delete {names}."
    if not any(map(is_test, finding.predecessors)):
        return f"Set {names} in a fixture that restores it, not on import."
    earlier = " to the value that it had before" if state.value is None and state.before else ""
    other_way = ", or give each test its own" if state.kind == "shared" else ""
    return f"Restore {names}{earlier} when {culprit} ends, also if it fails{other_way}."


def _fix_for_side_effect(state: StateChange) -> Prose:
    name, at = quoted(state.name), f" at {quoted(state.location)}" if state.location else ""
    users = "The library's users meet this too."
    if state.kind == "compiler-cache":
        return (
            f"{quoted(_RESETS.get(state.name, 'Its reset'))} makes it pass, but would only hide this. "
            f"Check what the compiled code assumes, and how often it is compiled. {users}"
        )
    if state.kind == "cache":
        return (
            f"{quoted(state.name + '.cache_clear()')} makes it pass. Check that the arguments of the "
            f"function{at} are all that its result depends on, and that no caller changes the result."
        )
    if state.kind == "shared":
        return (
            f"The tests share {name}, so give each test its own. "
            f"But if the code{at} is not meant to change it, mend that instead."
        )
    if not _is_in_library(state):
        return (
            f"{name} changes{at}. If the library writes it there, or has handed it out, mend that. "
            "If the test does, restore it there."
        )
    if state.kind == "file":
        return (
            f"The library writes {name}{at}. If it is a cache, check its key. "
            "If the test asks for that file, let it use a temporary folder."
        )
    if state.kind == "attribute" and not _is_a_switch(state):
        return f"The library writes {name}{at}. If it is a cache, check its key. If not, restore it. {users}"
    return f"Restore {name} in the library code{at}, also when it raises. {users}"


def _is_a_switch(state: StateChange) -> bool:
    """Return whether the state had a value of its own before, unlike a cache that starts empty."""
    return state.before is not None and state.before != "None" and not _is_a_count(state.before)


def _is_a_count(value: str) -> bool:
    return value.endswith((" entry", " entries"))
