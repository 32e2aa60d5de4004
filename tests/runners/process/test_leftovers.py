"""Tests that a run leaves nothing behind, and leaves other programs' files and processes alone."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.runners.factory import scratch_for
from flaky_numeric.runners.process import build_locks, claims, kill, leftovers
from flaky_numeric.runners.process import launcher as processes
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.process.scratch import scratch_folder
from flaky_numeric.runners.process.user_command import run_command
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.shortcuts import fork_server
from support.running import runner_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

TEST = "test_a.py::test_a"
# It takes a lock as `cpp_extension` does, in a session of its own, and cannot be interrupted.
BUILDER = """
import os, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
if os.fork():
    time.sleep(60)
os.setsid()
os.open("lock", os.O_CREAT | os.O_EXCL)
open("pid", "w").write(f"{os.getpid()}\\n")
time.sleep(60)
"""
# A run with a base, in the middle of a trial.
RUN = f"""
import sys
from pathlib import Path
from flaky_numeric.git.history import GitHistory
from flaky_numeric.runners import factory, project
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.trees import base_worktree, tested_change
with factory.scratch_for(project.Project(Path.cwd())) as scratch:
    launcher = ProcessLauncher(scratch)
    change = tested_change.TestedChange(GitHistory(Path.cwd(), "HEAD"))
    base_worktree.BaseWorktree(change, base_worktree.Base("HEAD"), scratch).create(launcher)
    launcher.run([sys.executable, "-c", {BUILDER!r}], Path.cwd(), {{}}, 60)
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(processes, "SECONDS_TO_UNWIND", 0.1)
    return folder


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def pid_in(folder):
    wait_until(lambda: (folder / "pid").exists() and (folder / "pid").read_text().endswith("\n"))
    return int((folder / "pid").read_text())


@contextlib.contextmanager
def runner_of(project):
    with runner_for(project) as runner:
        yield lambda trial, timeout=60: runner.run(trial, Target(Run("")), timeout)


@pytest.mark.parametrize("fresh", [False, True])
def test_orphans_in_sessions_of_their_own_end_with_their_trial(project, fresh):
    source = """
        import os, time

        def test_a():
            os.system("env -i setsid sleep 60 & echo $! >pids")
            if not (child := os.fork()):
                os.setsid()
                time.sleep(60)
            print(child, file=open("pids", "a"))
            time.sleep(0.1)
        """
    with runner_of(project.write({"test_a.py": source})) as run:
        assert [attempt.status for attempt in run(Trial((TEST,), fresh=fresh)).attempts] == ["passed"]
        assert [is_alive(int(pid)) for pid in (project.root / "pids").read_text().split()] == [False] * 2


@pytest.mark.parametrize(
    "script",
    [
        "setsid sleep 60 & echo $! >pid",
        "env -i sleep 60 & echo $! >pid",
        "setsid sh -c 'env -i setsid sleep 60 & echo $! >pid; wait' &",
    ],
    ids=["variable", "session", "parent"],
)
def test_without_the_limit_a_variable_a_session_or_a_parent_gives_a_process_away(
    tmp_path, monkeypatch, script
):
    monkeypatch.setattr(kill, "TAG_LIMIT", None)
    with scratch_folder() as scratch:
        ProcessLauncher(scratch).run(["sh", "-c", f"{script}\nsleep 0.1"], tmp_path, {}, 60)
        assert not is_alive(pid_in(tmp_path))


def test_each_folder_ends_only_the_processes_with_its_tag(tmp_path):
    with scratch_folder() as outer:
        tagged = os.environ | kill.ProcessTag(outer).variables
        command = subprocess.Popen(["sleep", "60"], env=tagged)
        with scratch_folder() as inner:
            launcher = ProcessLauncher(inner, environment=tagged)
            waiting = launcher.start(["sleep", "60"], tmp_path, {})
            launcher.run(["true"], tmp_path, {}, 60)
            assert waiting.started.poll() is None and outer.stat().st_mode & 0o777 == 0o700
        assert waiting.started.poll() == -signal.SIGINT and command.poll() is None
        waiting.close()
    assert command.poll() and not outer.exists() and not inner.exists()


class TestWhereInterruptsAreIgnored:
    @pytest.fixture(autouse=True)
    def as_in_a_background_job(self):
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        yield
        signal.signal(signal.SIGINT, handler)

    @pytest.mark.parametrize("fresh", [False, True])
    def test_a_trial_can_be_interrupted(self, project, fresh):
        source = """
            import signal

            def test_a():
                assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            """
        with runner_of(project.write({"test_a.py": source})) as run:
            assert [attempt.status for attempt in run(Trial((TEST,), fresh=fresh)).attempts] == ["passed"]

    def test_the_users_command_ignores_them_too(self):
        assert run_command(["sh", "-c", "kill -INT $$"], None, None, threading.Event()) == (0, "")


@pytest.mark.parametrize("crashes", [False, True])
def test_a_builders_lock_goes_with_its_trial(tmp_path, crashes):
    with scratch_folder() as scratch:
        trial = ProcessLauncher(scratch).start([sys.executable, "-c", BUILDER], tmp_path, {})
        builder = pid_in(tmp_path)
        if crashes:
            wait_until(lambda: build_locks.noted(scratch))
            os.kill(builder, signal.SIGKILL)
        trial.close()
        assert not is_alive(builder) and not (tmp_path / "lock").exists()


def test_the_lock_of_a_trial_that_still_builds_stays(tmp_path):
    with scratch_folder() as scratch:
        launcher = ProcessLauncher(scratch)
        with contextlib.closing(launcher.start([sys.executable, "-c", BUILDER], tmp_path, {})):
            wait_until(lambda: build_locks.noted(scratch))
            launcher.run(["true"], tmp_path, {}, 60)
            assert (tmp_path / "lock").exists()


@pytest.mark.parametrize("fresh", [False, True])
def test_a_trial_that_no_signal_ends_is_not_waited_for(project, monkeypatch, fresh):
    hangs = "import os, time\ndef test_a():\n    os.path.exists('mended') or time.sleep(60)"
    project.write({"test_a.py": hangs})
    monkeypatch.setattr(fork_server, "SECONDS_TO_UNWIND", 0.1)
    with runner_of(project) as run, monkeypatch.context() as patch:
        patch.setattr(kill, "SECONDS_TO_DIE", 0.1)
        patch.setattr(psutil.Process, "send_signal", lambda *_: None)
        started = time.monotonic()
        run(Trial((TEST,), fresh=fresh), timeout=0.6)
        project.write({"mended": ""})
        assert [attempt.status for attempt in run(Trial((TEST,))).attempts] == ["passed"]
        assert time.monotonic() - started < 20


def test_a_trial_beyond_a_launcher_ends_once_its_script_is_gone(tmp_path):
    # The launcher only notes the script's path. The test then runs the script in a process with no tag.
    with scratch_folder() as scratch:
        launcher = ProcessLauncher(scratch, ("sh", "-c", 'echo "$2" >script; sleep 60', "launcher"))
        trial = ["sh", "-c", "echo $$ >pid; exec sleep 60"]
        script, stop = tmp_path / "script", launcher.stop

        def run():
            with contextlib.suppress(processes.Stopped):
                launcher.run(trial, tmp_path, {}, 60)

        (thread := threading.Thread(target=run)).start()
        wait_until(lambda: script.exists() and script.read_text())
        with subprocess.Popen(["sh", script.read_text().strip()]) as over_there:
            pid_in(tmp_path)
            stop.set()
            thread.join()
            over_there.wait(20)


def test_a_launchers_shared_connection_lasts_as_long_as_the_folder(tmp_path):
    with scratch_folder() as scratch:
        launcher = ("sh", "-c", 'setsid sleep 60 & echo $! >pid; sleep 0.1; exec "$@"', "launcher")
        assert ProcessLauncher(scratch, launcher).run(["true"], tmp_path, {}, 60).code == 0
        assert is_alive(pid_in(tmp_path))
    assert not is_alive(pid_in(tmp_path))


def test_the_folder_goes_though_parts_are_read_only_and_its_links_are_not_followed(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "file").touch()
    with scratch_folder() as scratch:
        (scratch / "build" / "deep").mkdir(parents=True)
        (scratch / "build").chmod(0o500)
        (scratch / "link").symlink_to(tmp_path / "data")
    assert not scratch.exists() and (tmp_path / "data" / "file").exists()


def test_a_folder_is_cleared_only_if_its_owner_is_known_to_be_dead(temporary, tmp_path):
    def left(name, first_line=None):
        (folder := temporary / name).mkdir()
        with claims.holding(folder / leftovers.OWNER):
            if first_line is not None:
                (folder / leftovers.OWNER).write_text(first_line)
        return folder

    elsewhere = json.dumps(["another machine"])
    dead, long_dead = left(".flaky-numeric-dead"), left(".flaky-numeric-old", elsewhere)
    os.utime(long_dead / leftovers.OWNER, (0, 0))
    kept = [left(".flaky-numeric-far", elsewhere), left(".flaky-numeric-new", ""), left("users")]
    (temporary / ".flaky-numeric-link").symlink_to(kept[-1])
    if os.geteuid() == 0:
        kept.append(left(".flaky-numeric-theirs"))
        os.chown(kept[-1], 12345, 12345)
    with scratch_folder(tmp_path):
        assert not dead.exists() and not long_dead.exists() and all(folder.exists() for folder in kept)


class TestAfterAKill:
    @pytest.fixture
    def killable(self, project, temporary):
        """Start a run in a checkout that has a submodule, and a worktree of the user's whose folder is
        missing.
        """
        vendor = type(project)(project.root / "vendor").commit({"a.py": ""})
        project.commit({"b.py": ""})
        project.run("git", "worktree", "add", "--detach", "../users").check_returncode()
        shutil.rmtree(project.root.parent / "users")
        self.listed = lambda: [
            len(checkout.run("git", "worktree", "list").stdout.splitlines()) for checkout in (project, vendor)
        ]
        environment = project.environment | {"TMPDIR": str(temporary)}
        with subprocess.Popen([sys.executable, "-c", RUN], cwd=project.root, env=environment) as run:
            try:
                self.builder = pid_in(project.root)
                yield run
            finally:
                run.kill()

    def state(self, project, temporary):
        files = [*temporary.iterdir(), *project.root.glob(".git/.flaky*"), *project.root.glob("lock")]
        return is_alive(self.builder), len(files), self.listed()

    def test_all_goes_at_once_and_nothing_before(self, project, temporary, killable):
        # A copy of the checkout has a copy of the run's claim, which nobody holds.
        for root in (project.root, shutil.copytree(project.root, project.root.parent / "copy")):
            with scratch_for(Project(root)):
                pass
        assert self.state(project, temporary) == (True, 3, [3, 2])
        killable.kill()
        wait_until(lambda: self.state(project, temporary) == (False, 0, [2, 1]))

    @pytest.mark.parametrize("then", ["nothing", "all are killed", "another folder", "a wiped folder"])
    def test_the_next_run_stands_in_for_a_dead_keeper(self, project, temporary, monkeypatch, killable, then):
        (scratch,) = temporary.iterdir()
        wait_until(lambda: build_locks.noted(scratch))
        below = psutil.Process(killable.pid).children(recursive=True)
        next(process for process in below if "keeper" in process.cmdline()).kill()
        killable.kill()
        killable.wait()
        if then == "all are killed":
            for process in below:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        elif then == "another folder":
            monkeypatch.setattr(tempfile, "tempdir", str(temporary.parent))
        elif then == "a wiped folder":
            shutil.rmtree(scratch)
        monkeypatch.setattr(leftovers, "SECONDS_TO_UNWIND", 0)
        with scratch_for(Project(project.root)):
            pass
        assert self.state(project, temporary) == (False, 0, [2, 1])
