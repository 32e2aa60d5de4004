"""Picks the findings that belong in the tracker, and groups those that share an issue."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import function_of
from flaky_numeric.probe.protocol.measurement import badness
from flaky_numeric.report.causes import Cause, causes_of
from flaky_numeric.report.gate import earns_label
from flaky_numeric.report.render.escaping import shortened
from flaky_numeric.report.text.figures import ratio_of
from flaky_numeric.tracker.history import Occurrence
from flaky_numeric.tracker.names import parts_of

MAX_POLLUTERS = 8
MAX_NAME_LENGTH = 400


@dataclass(frozen=True, slots=True)
class TrackedFlake:
    """Groups the findings of one test with all its parameters, or of all the victims of one polluter."""

    findings: tuple[Finding, ...]

    @property
    def cause(self) -> Cause:
        return causes_of(self.findings)[0]

    @property
    def tests(self) -> tuple[str, ...]:
        """Return the test functions, without their parameters."""
        return tuple(dict.fromkeys(_stored_name(finding.test) for finding in self.findings))

    @property
    def polluters(self) -> tuple[str, ...]:
        return next(filter(None, map(_polluters_of, self.findings)), ())

    @property
    def cases(self) -> tuple[str, ...]:
        """Return the tests with their parameters."""
        return tuple(
            dict.fromkeys(finding.test for finding in self.findings if len(finding.test) <= MAX_NAME_LENGTH)
        )

    def predates_change(self, touched: Collection[str] | None) -> bool:
        """Return whether the base has the flake too, or the change edits only prose.

        `touched` holds the change's paths, or is None if they are unknown.
        """
        is_prose = touched is not None and all(path.endswith((".md", ".rst")) for path in touched)
        return is_prose or any(finding.introduced is False for finding in self.findings)

    def occurrences(
        self, today: datetime.date, commit: str, run: int, attempt_of: Callable[[Finding], int]
    ) -> list[Occurrence]:
        """Return one entry for the history from each device, with that device's worst miss."""
        worst = {
            finding.device: finding
            for finding in sorted(self.findings, key=lambda finding: badness(finding.measurement))
        }
        return [
            Occurrence(
                today,
                commit[:12],
                shortened(device or "", 80),
                ratio_of(finding.measurement),
                run,
                attempt_of(finding),
            )
            for device, finding in worst.items()
        ]


def flakes_in(findings: Iterable[Finding]) -> list[TrackedFlake]:
    """Group the findings that earn the label into flakes."""
    by_test: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in filter(earns_label, findings):
        by_test[parts_of(finding.test)].append(finding)
    together: dict[object, list[Finding]] = defaultdict(list)
    for test, group in by_test.items():
        together[TrackedFlake(tuple(group)).polluters or ("test", test)] += group
    return [TrackedFlake(tuple(group)) for group in together.values()]


def _polluters_of(finding: Finding) -> tuple[str, ...]:
    return tuple(sorted(set(map(_stored_name, finding.predecessors))))[:MAX_POLLUTERS]


def _stored_name(test: str) -> str:
    return shortened(function_of(test), MAX_NAME_LENGTH)
