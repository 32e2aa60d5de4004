"""Turns the diagnosis of the failures that a scan brought about into the report's risks."""

from collections.abc import Iterator
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Unknown
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import ScanTrigger
from flaky_numeric.report.findings import finding_of
from flaky_numeric.scan.context import ScanContext


def risks_of(scan: ScanContext, why_unfinished: Problem) -> Iterator[tuple[Finding, Evidence]]:
    """Yield each risk with its evidence.

    A scan of a change yields only the risks that the change has a part in. `why_unfinished` is the reason to
    give for a diagnosis that has not ended.
    """
    edited = {test.id for test in scan.tests if test.is_edited}
    for investigation in scan.investigations:
        evidence, case = investigation.evidence_so_far(why_unfinished), investigation.case
        risk = _as_risk(finding_of(evidence), case.failed.trigger or ScanTrigger())
        has_edited_test = not edited.isdisjoint((case.test, *case.earlier_tests[:1]))
        is_relevant = has_edited_test or risk.introduced or not scan.triage.has_base
        if is_relevant and not _is_tied_to_seed(evidence):
            yield risk, evidence


def _is_tied_to_seed(evidence: Evidence) -> bool:
    explanation = evidence.explanation
    problem = explanation.problem if isinstance(explanation, Unknown) else None
    return problem is not None and problem.reason is Reason.EXPECTED_VALUES_TIED_TO_SEED


def _as_risk(finding: Finding, trigger: ScanTrigger) -> Finding:
    return replace(finding, repro=finding.repro or trigger.command, seeds_in_ci=())
