"""Lists every trial of a failure for `--verbose`, and why the judge ruled as it did."""

from collections.abc import Iterable, Iterator
from enum import Enum

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.judge.verdict import decide
from flaky_numeric.report.render.escaping import for_log
from flaky_numeric.report.text.figures import error_of, ratio_of
from flaky_numeric.report.text.row_keys import key_of, label_of


def ledger_lines(evidence: Evidence) -> Iterator[str]:
    return (for_log(line.replace("`", "")) for line in _lines(evidence))


def _lines(evidence: Evidence) -> Iterator[str]:
    yield f"Ledger of {evidence.case.test}"
    for number, entry in enumerate(evidence.ledger, start=1):
        sample = entry.sample
        facts = [
            f"{len(sample.failed)}/{len(sample.attempts)} failed",
            error_of(sample.worst),
            ratio_of(sample.worst),
        ]
        facts += [f"{len(sample.other_failures)} failed in another way"] if sample.other_failures else []
        facts += [f"no evidence: {_name(sample.invalid_reason.reason)}"] if sample.invalid_reason else []
        facts += ["fresh process"] if sample.trial.fresh else []
        result = ", ".join(filter(None, facts))
        yield f"  {number:3}  {_name(entry.role):14} {label_of(key_of(entry, evidence))}: {result}"
    decision, base = decide(evidence), evidence.baseline
    yield f"  explanation: {type(evidence.explanation).__name__}"
    yield f"  base: {_name(base.result)}" + (f" ({_name(base.problem.reason)})" if base.problem else "")
    yield f"  objections: {_names(decision.objections)}"
    yield f"  exemptions: {_names(decision.exemptions)}"
    yield f"  verdict: {decision.verdict}, flaky: {decision.flaky}, introduced: {decision.introduced}"
    yield from (f"  probe error in CI: {error}" for error in evidence.case.run.probe_errors)
    in_trials = (error for entry in evidence.ledger for error in entry.sample.outcome.probe_errors)
    yield from (f"  probe error in a trial: {error}" for error in dict.fromkeys(in_trials))


def _name(member: Enum) -> str:
    return member.name.lower().replace("_", "-")


def _names(members: Iterable[Enum]) -> str:
    return ", ".join(_name(member) for member in sorted(members, key=lambda member: member.value)) or "none"
