"""Splits the failures among GPU jobs. Those with a likely common cause stay together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from flaky_numeric.model.results import Case, name_of

# GitHub's limit on a matrix.
MAX_JOBS = 256


def group_of(case: Case) -> str:
    """The same with and without a checkout, and wherever the files were downloaded to."""
    classname = case.failed.key.partition("::")[0]
    if case.failure.kind == "device-fault":
        likely_cause = "device-fault"
    elif suspects := case.recorded_suspects:
        likely_cause = " ".join(
            name_of(suspect).removesuffix(".py").rpartition(".")[2] for suspect in suspects
        )
    elif case.failure.kind == "other" and case.failure.exception not in (None, "AssertionError"):
        likely_cause = case.failure.message.partition("\n")[0]
    else:
        likely_cause = classname
    text = repr((case.run.runner_labels, case.run.device, likely_cause))
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def matrix_of(
    cases: Sequence[Case], jobs_per_runner: int, default_labels: Sequence[str]
) -> list[dict[str, object]]:
    sizes: dict[tuple[tuple[str, ...], str | None], Counter[str]] = defaultdict(Counter)
    for case in cases:
        sizes[case.run.runner_labels or tuple(default_labels), case.run.device][group_of(case)] += 1
    matrix: list[dict[str, object]] = []
    for (labels, _), groups in sizes.items():
        shares: list[list[str]] = [[] for _ in range(min(jobs_per_runner, len(groups)))]
        # A group costs one search, however many victims it has.
        for index, (group, _) in enumerate(groups.most_common()):
            shares[index % len(shares)].append(group)
        matrix += [{"share": ",".join(share), "runs_on": list(labels)} for share in shares]
    return [{"id": number, **entry} for number, entry in enumerate(matrix[:MAX_JOBS], start=1)]


def in_share(cases: Sequence[Case], share: str) -> list[Case]:
    groups = set(share.split(","))
    return [case for case in cases if group_of(case) in groups]
