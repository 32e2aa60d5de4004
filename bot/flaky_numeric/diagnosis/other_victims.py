"""Tries a proven cause on the other failures of its run, many in each process."""

from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.baseline import state_introduced
from flaky_numeric.diagnosis.evidence import Sample, error_in_ci, has_error, sample_of
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.leak import CAUTIOUS_RUNS, after_label, is_harmless
from flaky_numeric.diagnosis.settings import forcing, resetting
from flaky_numeric.model.report import Finding, Prose
from flaky_numeric.model.results import Case, Settings
from flaky_numeric.model.trials import Trial

MAX_BATCH_SIZE = 200
WITHOUT = "Without the predecessors"


def check_other_victims(proven: Investigation, alone: Settings) -> Steps[None]:
    """A peer for which any arm disagrees is left to an investigation of its own."""
    finding, context, run = proven.finding(), proven.context, proven.case.run
    position = {test: index for index, test in enumerate(run.tests)}
    last = max(position.get(member, -1) for member in finding.predecessors) if run.ordered else -1
    peers = [
        case
        for case in context.cases
        if case.run is run and position.get(case.test, -1) > last and "::" in case.test
        if case.identity not in context.opened and case.identity not in context.findings
    ]
    for start in range(0, len(peers), MAX_BATCH_SIZE):
        batch = _Batch(
            [Investigation(case, proven.abilities, context) for case in peers[start : start + MAX_BATCH_SIZE]]
        )
        yield from batch.examine(proven, finding, alone)


class _Batch:
    def __init__(self, inquiries: Sequence[Investigation]) -> None:
        self._left = list(inquiries)
        self._states = {
            each.case.test: state for each in inquiries if (state := each.case.failed.random_state)
        }

    def examine(self, proven: Investigation, finding: Finding, alone: Settings) -> Steps[None]:
        solitary = Trial(victims=())
        company, label = proven.after(finding.predecessors, solitary), after_label(finding.predecessors)
        yield from self._keep(solitary, WITHOUT, fails=False)
        if finding.leaked:
            yield from self._keep(*forcing(finding.leaked, solitary), fails=True)
            yield from self._keep(*resetting(finding.leaked, company, alone), fails=False)
        else:
            samples = yield from self._keep(company, label, fails=True)
            is_exact = all(_has_exact_error(sample, each.case) for each, sample in samples)
            for _ in range(0 if is_exact else CAUTIOUS_RUNS - 2):
                yield from self._keep(solitary, WITHOUT, fails=False)
                yield from self._keep(company, label, fails=True)
        self._states = {}
        for each, sample in (yield from self._keep(replace(company, fresh=True), label, fails=True)):
            each.state(repro=sample.outcome.command)
        if proven.context.has_base:
            for each, sample in (yield from self._run(replace(company, on_base=True))):
                state_introduced(each, sample, "Base, in the same order")
        for each in self._left:
            _file_as(each, finding)

    def _run(self, like: Trial) -> Steps[list[tuple[Investigation, Sample]]]:
        if not self._left:
            return []
        victims = tuple(each.case.test for each in self._left)
        trial = replace(
            like, victims=victims, random_states={t: self._states[t] for t in victims if t in self._states}
        )
        outcome = yield trial
        return [(each, sample_of(trial, outcome, each.case)) for each in self._left]

    def _keep(self, like: Trial, label: Prose, fails: bool) -> Steps[list[tuple[Investigation, Sample]]]:
        """Drop those that do not fail, or pass, as the proven victim did."""
        kept = []
        for each, sample in (yield from self._run(like)):
            if sample.always_fails and _fits(sample, each.case) if fails else sample.always_passes:
                each.show(label, sample)
                each.weigh(sample)
                kept.append((each, sample))
        self._left = [each for each, _ in kept]
        return kept


def _has_exact_error(sample: Sample, case: Case) -> bool:
    return case.failure.kind == "device-fault" or has_error(sample.attempts[0], error_in_ci(case))


def _fits(sample: Sample, case: Case) -> bool:
    """With other inputs than CI's, it has another error."""
    may_differ = sample.attempts[0].drew and case.test not in sample.trial.random_states
    return bool(may_differ) or error_in_ci(case) is None or _has_exact_error(sample, case)


def _file_as(peer: Investigation, proven: Finding) -> None:
    peer.state(predecessors=proven.predecessors, leaked=proven.leaked, suspects=())
    peer.conclude(
        proven.verdict, flaky=proven.verdict == "leaked-state" and is_harmless(peer, bool(proven.leaked))
    )
    peer.context.findings.setdefault(peer.case.identity, peer.finding())
