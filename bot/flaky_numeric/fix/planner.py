"""Plans the verification of patches: each by itself, and then those of one file together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flaky_numeric.diagnosis.investigation import Steps, Stop, Task
from flaky_numeric.errors import UnusableInput
from flaky_numeric.fix import leak_patches, neighbours, noise_patches
from flaky_numeric.fix.remedies import DiagnosedFinding, groups_of
from flaky_numeric.fix.result import Files, NoPatch, Remedy, Verified, Why
from flaky_numeric.fix.rewrite.source import CannotRewrite
from flaky_numeric.fix.verifier import PatchVerifier, Tests
from flaky_numeric.git.patches import merge_edits
from flaky_numeric.model.results import Target

_PATCHERS: Mapping[Remedy, Callable[[PatchVerifier], Steps[Files]]] = {
    Remedy.RESTORE: leak_patches.restore,
    Remedy.SEED: noise_patches.seed,
    Remedy.WIDEN: noise_patches.widen,
}


@dataclass
class PatchPlanner:
    """Seeks a patch for each group of flakes, and collects the results."""

    flakes: Sequence[DiagnosedFinding]
    tests: Tests
    seconds_left: Callable[[], float]
    results: dict[DiagnosedFinding, Verified | NoPatch] = field(default_factory=dict)
    """The result for each flake, except those that may get no patch or whose turn has not come."""
    _offered: list[tuple[Sequence[DiagnosedFinding], Files]] = field(default_factory=list)
    _waiting: list[tuple[Sequence[DiagnosedFinding], Verified]] = field(default_factory=list)
    """The patches that work alone, and edit a file that an offered patch edits too."""

    def rounds(self) -> Iterator[list[Task]]:
        """Yield the two rounds. The first must be run before the second is asked for."""
        yield [
            Task(_target_of(members), self._verify_alone(remedy, members))
            for remedy, members in groups_of(self.flakes)
        ]
        yield [Task(Target.of(members[0].case), self._verify_together()) for members, _ in self._waiting[:1]]

    def _verifier(self, members: Sequence[DiagnosedFinding]) -> PatchVerifier:
        known = {flake.finding.test: flake.finding for flake in self.flakes if flake.finding.flaky}
        return PatchVerifier(members, self.tests, self.seconds_left, known)

    def _verify_alone(self, remedy: Remedy, members: Sequence[DiagnosedFinding]) -> Steps[None]:
        verifier = self._verifier(members)
        files = yield from _or_no_patch(_PATCHERS[remedy](verifier), members[0])
        if isinstance(files, NoPatch):
            self.results.update(dict.fromkeys(members, files))
            return
        patch = Verified(remedy, files, tuple(verifier.checks), tuple(dict.fromkeys(verifier.excused)))
        if self._offered_for_same_files(files):
            self._waiting.append((members, patch))
        else:
            self._offer(members, patch)

    def _verify_together(self) -> Steps[None]:
        """Offer each waiting patch that also works beside those on offer, since `fix` applies them all."""
        for members, patch in self._waiting:
            rivals, beside = zip(*self._offered_for_same_files(patch.files), strict=True)
            verifier = self._verifier([*members, *(flake for group in rivals for flake in group)])
            files = yield from _or_no_patch(_check_combination(verifier, [*beside, patch.files]), members[0])
            if not isinstance(files, NoPatch):
                self._offer(members, patch)
            elif files.why is not Why.UNFINISHED:
                self.results.update(dict.fromkeys(members, NoPatch(Why.CONFLICT, rivals[0][0].case.test)))

    def _offered_for_same_files(self, files: Files) -> list[tuple[Sequence[DiagnosedFinding], Files]]:
        """Return the other patches on offer that edit one of these files, each with its flakes."""
        return [
            (members, other)
            for members, other in self._offered
            if other != files and other.keys() & files.keys()
        ]

    def _offer(self, members: Sequence[DiagnosedFinding], patch: Verified) -> None:
        self._offered.append((members, patch.files))
        self.results.update(dict.fromkeys(members, patch))


def _target_of(members: Sequence[DiagnosedFinding]) -> Target:
    """Return the first flake's target, with the failures of all the flakes in its run.

    A runner measures a passing test at the line where that test failed.
    """
    case = members[0].case
    others = (flake.case.failed for flake in members if flake.case.run is not case.run)
    return Target.of(replace(case, run=replace(case.run, failures=(*case.run.failures, *others))))


def _check_combination(verifier: PatchVerifier, patches: Sequence[Files]) -> Steps[Files]:
    read = verifier.tests.text_of
    files = merge_edits([(path, read(path), text) for patch in patches for path, text in patch.items()])
    yield from neighbours.check_edited_files(verifier, files)
    return files


def _or_no_patch(steps: Steps[Files], flake: DiagnosedFinding) -> Steps[Files | NoPatch]:
    """Run the steps, and return whatever ends them early as the reason why there is no patch."""
    try:
        return (yield from steps)
    except NoPatch as no_patch:
        return no_patch
    except (CannotRewrite, UnusableInput):
        return NoPatch(Why.NO_SAFE_EDIT, str(flake.case.location or flake.case.test))
    except Stop:
        return NoPatch(Why.UNFINISHED)
    # Test code has more shapes than the edits know, and one of them must not cost the report.
    except Exception as error:
        return NoPatch(Why.ERROR, f"{type(error).__name__}: {error}")
