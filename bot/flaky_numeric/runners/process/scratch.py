"""Makes a private folder that goes when the run ends, however it ends, and takes its processes with it."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from flaky_numeric.runners.process import build_locks, claims, kill, leftovers
from flaky_numeric.runners.process.kill import SECONDS_TO_DIE, ProcessTag, ProcessTree

# How often to look for build locks. A build holds its lock for much longer.
SECONDS_BETWEEN_LOOKS = 0.25
# In bytes. It is more than a trial's own files take, and those give their room back when the trial ends.
ROOM_FOR_A_TRIAL = 2**20

_CLEAR = (
    "import pathlib, sys; sys.path[:] = sys.argv[2:]; "
    f"from {leftovers.__name__} import clear; clear(pathlib.Path(sys.argv[1]))"
)


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a scratch folder in `parent`, or else in the temporary folder, and clear it away afterwards.

    What dead runs left in either place is cleared away first.
    """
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
    """Leave a claim in the repository, so that its next run can find the scratch folder.

    Unlike the folder's own claim, this one outlasts a wiped temporary folder. What dead runs left in the
    repository is cleared away first.
    """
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
    """Note in both claims that a repository will have a worktree in the scratch folder.

    Call this before git is asked for the worktree, since the run may be killed while git makes it.
    """
    owner = scratch / leftovers.OWNER
    claims.add(owner, git_folder)
    for git_folder_of_checkout in claims.listed(owner)[:1]:
        claims.add(leftovers.claim_in(git_folder_of_checkout, scratch), git_folder)


@contextlib.contextmanager
def _keeper(scratch: Path) -> Iterator[None]:
    """Keep a shell waiting for our end of a pipe to close. If we are killed, it clears the folder away.

    The shell starts Python only in that case.
    """
    search_path = [str(Path(folder).absolute()) for folder in sys.path]
    clear = [sys.executable, "-I", "-c", _CLEAR, str(scratch), *search_path]
    keeper = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "keeper", *clear],
        cwd="/",
        env={name: value for name, value in os.environ.items() if not name.startswith(kill.PREFIX)},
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
    """Keep noting build locks, in case their holder dies by a crash, or by a kill of the whole job."""
    tree, done = ProcessTree.from_now_on(ProcessTag(scratch)), threading.Event()

    def look() -> None:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            build_locks.note(scratch, tree.living())

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(SECONDS_TO_DIE)


def has_room(folder: Path) -> bool:
    """Return whether a trial's files fit, by writing. Free blocks show neither quotas nor root's reserve."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(ROOM_FOR_A_TRIAL))
    except OSError:
        return False
    return True
