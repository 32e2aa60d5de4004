"""Groups findings by cause, the gravest first."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import function_of
from flaky_numeric.probe.protocol.measurement import badness
from flaky_numeric.report.gate import is_real

Standing = Literal["real", "unexplained", "flaky"]

# Up to this many test functions that regressed together get a block each, with a message and a command.
MAX_SHOWN_APART = 3

_UNEXPLAINED = ("inconclusive", "not-reproduced", "not-rerun")
_GRAVEST_FIRST = (
    "regression",
    "intermittent-bug",
    "reproducible",
    "needs-predecessor",
    "leaked-state",
    "collateral",
)


@dataclass(frozen=True, slots=True)
class Cause:
    """Groups the findings that are shown as one block."""

    findings: tuple[Finding, ...]
    """The findings, with the most thoroughly examined first."""
    collateral: tuple[Finding, ...] = ()
    """The tests that failed only because this cause had killed the device context."""

    @property
    def finding(self) -> Finding:
        return self.findings[0]

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(finding.test for finding in self.findings))

    @property
    def patched(self) -> tuple[Finding, ...]:
        """Return one finding for each distinct patch."""
        return tuple(
            {finding.patch: finding for finding in reversed(self.findings) if finding.patch}.values()
        )[::-1]

    @property
    def standing(self) -> Standing:
        return standing_of(self.finding)


def standing_of(finding: Finding) -> Standing:
    """Classify a finding. What the gate counts as real is `unexplained` if no cause was found."""
    if not is_real(finding):
        return "flaky"
    return "unexplained" if finding.verdict in _UNEXPLAINED else "real"


def causes_of(findings: Sequence[Finding]) -> list[Cause]:
    """Group the findings that one headline can describe, and sort the groups by urgency."""
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    functions = Counter(
        group for group, _ in {(finding.group, function_of(finding.test)) for finding in findings}
    )
    for finding in findings:
        is_one_of_many = finding.verdict == "inconclusive" or functions[finding.group] > MAX_SHOWN_APART
        name = finding.group if finding.group and is_one_of_many else function_of(finding.test)
        subject = finding.predecessors or (name, finding.kind, finding.mechanism)
        # A block's first sentence must hold for all of its tests.
        edit = finding.edit and finding.edit.lines[:1]
        reading = finding.precision and finding.precision.reading
        found = edit, reading, bool(finding.tie), tuple(change.name for change in finding.leaked)
        groups[finding.verdict, finding.flaky, finding.introduced, subject, found].append(finding)
    faulters = {
        finding.test: key
        for key, group in groups.items()
        for finding in group
        if finding.kind == "device-fault" and finding.verdict != "collateral"
    }
    collateral: dict[Hashable, list[Finding]] = defaultdict(list)
    for key, group in list(groups.items()):
        if group[0].verdict == "collateral" and (
            faulter := next(filter(None, map(faulters.get, group[0].predecessors)), None)
        ):
            collateral[faulter] += groups.pop(key)
    causes = [
        Cause(
            tuple(sorted(group, key=lambda finding: (-len(finding.trials), -badness(finding.measurement)))),
            tuple(collateral[key]),
        )
        for key, group in groups.items()
    ]
    return sorted(causes, key=_urgency)


def _urgency(cause: Cause) -> tuple[int, bool, int]:
    verdict = cause.finding.verdict
    order = ("real", "unexplained", "flaky").index(cause.standing)
    return (
        order,
        not cause.finding.introduced,
        _GRAVEST_FIRST.index(verdict) if verdict in _GRAVEST_FIRST else len(_GRAVEST_FIRST),
    )
