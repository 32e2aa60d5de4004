"""One job for each patch, and what it leaves for each of its flakes."""

from collections.abc import Callable, Mapping, Sequence

from flaky_numeric.diagnosis.investigation import Job, Steps, Stop
from flaky_numeric.patching import noise, restoring
from flaky_numeric.patching.bench import Bench, Tests
from flaky_numeric.patching.outcomes import Files, NoPatch, Remedy, Verified, Why
from flaky_numeric.patching.remedies import Flake, groups_of
from flaky_numeric.rewriting.source import CannotRewrite

_PATCHERS: Mapping[Remedy, Callable[[Bench], Steps[Files]]] = {
    Remedy.RESTORE: restoring.restore,
    Remedy.SEED: noise.seed,
    Remedy.WIDEN: noise.widen,
}

Results = dict[Flake, Verified | NoPatch]


def jobs_for(
    flakes: Sequence[Flake], tests: Tests, seconds_left: Callable[[], float], results: Results
) -> list[Job]:
    """Each fills in `results` when it ends."""
    known = {each.finding.test: each.finding for each in flakes if each.finding.flaky}

    def steps(remedy: Remedy, members: Sequence[Flake]) -> Steps[None]:
        bench = Bench(members, tests, seconds_left, known)
        result: Verified | NoPatch
        try:
            files = yield from _PATCHERS[remedy](bench)
            result = Verified(remedy, files, tuple(bench.checks), tuple(dict.fromkeys(bench.excused)))
        except NoPatch as no_patch:
            result = no_patch
        except CannotRewrite:
            result = NoPatch(Why.NO_SAFE_EDIT, str(members[0].case.location or members[0].case.test))
        except Stop:
            return
        # Test code has more shapes than the edits know, and one of them must not cost the report.
        except Exception as error:
            result = NoPatch(Why.ERROR, f"{type(error).__name__}: {error}")
        results.update(dict.fromkeys(members, result))

    return [Job(members[0].case, steps(remedy, members)) for remedy, members in groups_of(flakes)]
