"""A private folder that goes when the run ends, however it ends, and takes its processes with it."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from flaky_numeric.trials import build_locks, claims, leftovers, mark
from flaky_numeric.trials.family import SECONDS_TO_DIE, Family
from flaky_numeric.trials.mark import Mark

# A build takes much longer.
SECONDS_BETWEEN_LOOKS = 0.25
# More than a trial's own files, which give their room back when it ends.
ROOM_FOR_A_TRIAL = 2**20

_CLEAR = (
    "import pathlib, sys; sys.path[:] = sys.argv[2:]; "
    f"from {leftovers.__name__} import clear; clear(pathlib.Path(sys.argv[1]))"
)


def marks(scratch: Path) -> dict[str, str]:
    """A process that has these variables is ended with the folder, and so are its descendants."""
    return Mark(scratch).variables


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """In `parent`, or else in the temporary folder. What dead runs left in either is cleared away first."""
    for place in {parent, Path(tempfile.gettempdir())}:
        if place:
            leftovers.clear_abandoned_folders(place)
    scratch = Path(tempfile.mkdtemp(prefix=leftovers.PREFIX, dir=parent)).resolve()
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(claims.holding(scratch / leftovers.OWNER))
        except OSError:
            # With no claim in it, as on a full disk, no later run would clear it away.
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        held.enter_context(_keeper(scratch))
        try:
            (scratch / ".gitignore").write_text("*\n")
            with _noting_locks(scratch):
                yield scratch
        finally:
            leftovers.clear(scratch)
    # NFS keeps a file for as long as it is open, and so kept the folder.
    with contextlib.suppress(OSError):
        scratch.rmdir()


@contextlib.contextmanager
def claiming(git_folder: Path, scratch: Path) -> Iterator[None]:
    """Lets the next run in this repository find the folder, and clears away what dead ones left."""
    leftovers.clear_abandoned_in_repository(git_folder)
    claim = leftovers.claim_in(git_folder, scratch)
    claims.add(scratch / leftovers.OWNER, git_folder)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # The repository may be read-only.
            stack.enter_context(claims.holding(claim))
        claims.add(claim, scratch)
        try:
            yield
        finally:
            leftovers.forget_worktrees(scratch, [git_folder, *claims.listed(claim)[1:]])


def expect_worktree(git_folder: Path, scratch: Path) -> None:
    """Call it before git is asked for a worktree in the scratch folder."""
    owner = scratch / leftovers.OWNER
    claims.add(owner, git_folder)
    for checkouts in claims.listed(owner)[:1]:
        claims.add(leftovers.claim_in(checkouts, scratch), git_folder)


@contextlib.contextmanager
def _keeper(scratch: Path) -> Iterator[None]:
    """A shell that waits for our end of a pipe to close. Only if we are killed does it start Python."""
    search_path = [str(Path(each).absolute()) for each in sys.path]
    clear = [sys.executable, "-I", "-c", _CLEAR, str(scratch), *search_path]
    keeper = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "keeper", *clear],
        cwd="/",
        env={name: value for name, value in os.environ.items() if not name.startswith(mark.PREFIX)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert keeper.stdin
    with keeper.stdin:
        try:
            yield
        finally:
            # If our own clearing was cut short, the keeper does the rest.
            if not (scratch / leftovers.OWNER).exists():
                keeper.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    keeper.wait(SECONDS_TO_DIE)


@contextlib.contextmanager
def _noting_locks(scratch: Path) -> Iterator[None]:
    """For a holder that dies before we end it: by a crash, or by a kill of the whole job."""
    family, done = Family.from_now_on(Mark(scratch)), threading.Event()

    def look() -> None:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            build_locks.note(scratch, family.living())

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(SECONDS_TO_DIE)


def has_room(folder: Path) -> bool:
    """Tries to write to it. A count of free blocks knows neither quotas nor root's reserve."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(ROOM_FOR_A_TRIAL))
    except OSError:
        return False
    return True
