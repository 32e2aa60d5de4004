"""Words each cause, in the same way for the comment, the issues and the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from flaky_numeric.model.report import Finding, Prose, Report, ToleranceChange, quoted
from flaky_numeric.model.results import is_test, name_of
from flaky_numeric.report.causes import Cause, standing_of
from flaky_numeric.report.text import details
from flaky_numeric.report.text.figures import counted, number, percent, ratio_of, times
from flaky_numeric.report.text.leaks import leak_clause
from flaky_numeric.report.text.phrases import MAX_NAMED, listed, place, source_of_failure

_KINDS = {
    "numeric": "misses its bound",
    "device-fault": "faults the device",
    "out-of-memory": "runs out of memory",
    "crash": "crashes",
    "timeout": "times out",
    "other": "fails",
}
_TITLES = {
    "regression": "Regression",
    "intermittent-bug": "Intermittent bug",
    "reproducible": "Real failure",
    "needs-predecessor": "Depends on another test",
    "leaked-state": "Leaked state, likely a bug",
    "collateral": "Device fault",
    "inconclusive": "Inconclusive",
    "not-reproduced": "Not reproduced",
    "not-rerun": "Not rerun",
}


def tally(report: Report) -> str:
    """Count the report's failures in one line.

    Real means what the gate counts as real. In brackets are those real failures that are no proven bug.
    """
    tests = {(finding.key or finding.test, _tallied_as(finding)) for finding in report.findings}
    counts = Counter(kind for _, kind in tests)
    kinds = ("unexplained", "not rerun", "collateral", "flaky but brought on by this change")
    of_them = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds if counts[kind])
    real = counts.total() - counts["flaky"]
    parts = [counted(real, "real failure") + (f" ({of_them})" if of_them else "")] if real else []
    parts += [f"{counts['flaky']:,} flaky"] if counts["flaky"] else []
    parts += [counted(len(report.tolerance_changes), "loosened bound")] if report.tolerance_changes else []
    parts += ["results missing"] if report.unread else []
    from_scan = [counted(len({finding.test for finding in report.risks}), "risk")] if report.risks else []
    from_scan += [f"{len({drift.test for drift in report.drift}):,} less accurate"] if report.drift else []
    # A scan by itself has not looked for failures.
    of_a_scan = "no risks found" if any(coverage.ran for coverage in report.scans) else "nothing was scanned"
    nothing = "no failures" if report.tests or not report.scans else "" if from_scan else of_a_scan
    return ", ".join(filter(None, [*(parts or [nothing]), *from_scan])).capitalize()


def _tallied_as(finding: Finding) -> str:
    if finding.flaky and finding.introduced:
        return "flaky but brought on by this change"
    if finding.verdict in ("collateral", "not-rerun") and not finding.flaky:
        return finding.verdict.replace("-", " ")
    return standing_of(finding)


def context_line(report: Report) -> Prose:
    """Say on which devices, and at which commits, the tests ran."""
    devices = report.devices or tuple(
        dict.fromkeys(finding.device for finding in report.findings if finding.device)
    )
    parts = [f"on {listed(devices)}"] if devices else []
    parts += [f"torch {quoted(report.versions['torch'])}"] if "torch" in report.versions else []
    parts += [f"commit {quoted(report.commit[:7])}"] if report.commit else []
    parts += [f"base {quoted(report.base[:7])}"] if report.base else []
    return ", ".join(parts)


def title(finding: Finding) -> str:
    """Return the few words that name a finding's verdict, and whether the change caused it."""
    return f"Risk ({_title(finding).lower()})" if finding.is_risk else _title(finding)


def _title(finding: Finding) -> str:
    words = "Flaky" if finding.flaky else _TITLES.get(finding.verdict, "Not shown to be harmless")
    if not finding.flaky and finding.leaked and all(change.kind == "shared" for change in finding.leaked):
        words = "Tests share an object that is changed"
    if finding.introduced and finding.verdict != "inconclusive":
        return words + (", but brought on by this change" if finding.flaky else ", caused by this change")
    if finding.introduced is False and finding.verdict != "regression":
        return words + (", not caused by this change" if finding.flaky else ", also on the base")
    return words


def headline(cause: Cause) -> Prose:
    """Return the sentence that says what is wrong with the cause's first test."""
    finding, others = cause.finding, len(cause.tests) - 1
    subject = quoted(finding.test) + (f" (and {others:,} more)" if others else "")
    if because := details.because_of(finding.edit):
        what = _what_happens(finding) if finding.predecessors else _KINDS[finding.kind]
        return f"{because}{subject} {what}."
    why = (
        details.first_difference(finding.operation)
        if finding.operation
        else details.float64_shows(finding.precision)
    )
    sentence = f"{subject} {_what_happens(finding)}{why and ', and ' + why}."
    if cause.collateral:
        later = counted(len(cause.collateral), "later test")
        sentence += f" {later} failed only because it killed the device context."
    return sentence


def _what_happens(finding: Finding) -> Prose:
    fails, predecessors = _KINDS[finding.kind], _named(finding.predecessors)
    if finding.passed_on_retry and finding.verdict == "not-rerun":
        fails = "passed only on a retry"
    names = listed([change.name for change in finding.leaked])
    if finding.tie and finding.verdict != "regression":
        return details.at_a_tie(finding.tie)
    if finding.mechanism == "files" and not finding.predecessors:
        return f"{fails} only with the untracked {names} in the checkout"
    if finding.mechanism == "compiler-cache" and len(finding.predecessors) > 1:
        earlier = f"{len(finding.predecessors):,} earlier tests"
        return f"passes alone, and fails once {earlier} have filled the cache of {names}"
    if finding.mechanism == "uninitialised-memory":
        return "reads uninitialised memory" + (
            f", allocated at {place(finding.origin)}" if finding.origin else ""
        )
    if finding.verdict == "intermittent-bug" and finding.precision:
        return "misses its bound by far on some runs"
    if finding.mechanism == "hash-seed":
        return "passes or fails depending on the process's hash seed"
    where = "in a clean checkout" if finding.mechanism == "files" else "alone"
    return {
        "regression": f"{fails}, and the base does measurably better",
        "intermittent-bug": "fails on some runs, in a way that rounding does not explain",
        "reproducible": f"{fails} when run alone, every time",
        "needs-predecessor": (
            f"fails alone, and passes only after {predecessors}{leak_clause(finding.leaked)}"
        ),
        "leaked-state": f"passes {where}, and fails after {predecessors}{leak_clause(finding.leaked)}",
        "collateral": f"failed only because {predecessors} had killed the device context",
        "nondeterministic": "gives different errors on the same inputs",
        "rng-order": "draws its inputs from a random stream that earlier tests move",
        "seed-sensitive": "passes or fails depending on the seed",
        "not-reproduced": f"failed in {source_of_failure(finding)}, and no rerun failed in that way",
    }.get(finding.verdict, fails + _by_how_much(finding))


def _by_how_much(finding: Finding) -> Prose:
    ratio = ratio_of(finding.measurement)
    size = {"near": "a near miss", "sparse": "in very few elements", "gross": "a gross miss"}.get(
        finding.severity
    )
    return f": {size} ({ratio})" if size and ratio else ""


def _named(predecessors: Sequence[str]) -> Prose:
    if len(predecessors) == 1 and not is_test(predecessors[0]):
        return f"the import of {quoted(predecessors[0])}"
    return listed(predecessors) + (" together" if len(predecessors) > 1 else "")


def remarks(cause: Cause) -> Iterator[Prose]:
    """Yield the sentences that follow a cause's table."""
    finding = cause.finding
    yield from details.remarks_on_depth(finding)
    for example in finding.examples[:MAX_NAMED]:
        yield f"Hypothesis's falsifying example: {quoted(example)}."
    if (spread := finding.spread) and spread.failed:
        interval = f"{percent(spread.rate_low)} to {percent(spread.rate_high)}"
        yield f"It fails {spread.failed} of {spread.runs} {spread.over} (95% interval: {interval})."
        if spread.over == "seeds":
            yield f"Failing seeds: {', '.join(map(str, finding.seeds[:10]))}."
    elif spread:
        rate = percent(spread.rate_high)
        yield f"None of {spread.runs} {spread.over} failed, so the rate is under {rate} (95% confidence)."
    yield from finding.notes[:10]
    if finding.passed_on_retry and finding.verdict != "not-rerun":
        yield "In CI, it passed on a retry."
    if finding.passed_on:
        yield f"In CI, it passed on {listed(finding.passed_on)}."
    if finding.mechanism == "compiler-cache" and len(finding.predecessors) > 1:
        yield f"The earlier tests are {listed([name_of(test) for test in finding.predecessors], most=16)}."
    if finding.ruled_out:
        yield f"Ruled out: {listed([setting.name for setting in finding.ruled_out], most=8)}."
    if finding.suspects:
        yield f"Suspected, not proven: {listed(finding.suspects[::-1], most=5)}."


def loosening(change: ToleranceChange) -> Prose:
    before = "now allows" if change.old is None else f"goes from {number(change.old)} to"
    factor = f", {times(change.factor)} looser" if change.factor else ""
    needs = (
        ""
        if change.needed is None
        else f" It needs {number(change.needed)}, and allows {number(change.new)}."
    )
    return f"{quoted(change.name)} {before} {number(change.new)}{factor}.{needs}"
