"""Tests that a trial's changes to the user's files are undone, whether the kernel or the probe sees them."""

import contextlib
import mmap
import os
import shutil
import sqlite3
import stat
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.files import undo
from flaky_numeric.probe.files.undo import Act
from flaky_numeric.runners.factory import guard_for
from flaky_numeric.runners.process import leftovers, restore, syscalls
from flaky_numeric.runners.process.guard import Guard
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.project import Project
from support.running import runner_for

needs_seccomp = pytest.mark.skipif(not syscalls.can_be_observed(), reason="needs seccomp's listeners")
FILES = {"a.txt": "a", "b.txt": "b", "data/c.txt": "c", "data/more/d.txt": "d"}
IN_PYTHON = {
    "overwrite": "Path('a.txt').write_text('new')",
    "update": "open('a.txt', 'r+').write('n')",
    "append": "open('a.txt', 'a').write('more')",
    "append, then overwrite": "open('a.txt', 'a').write('more'); Path('a.txt').write_text('')",
    "append, then cut": "f = open('a.txt', 'a'); f.truncate(0); f.write('longer'); f.close()",
    "keep the time": "p = Path('a.txt'); t = p.stat().st_mtime_ns; p.write_text('n'); os.utime(p, ns=(t, t))",
    "touch, then update": "Path('a.txt').touch(); open('a.txt', 'r+').write('n')",
    "truncate": "os.truncate('a.txt', 0)",
    "remove": "os.remove('a.txt')",
    "remove, then write": "os.remove('a.txt'); Path('a.txt').write_text('new')",
    "replace": "os.replace('a.txt', 'b.txt')",
    "move, then write": "os.rename('a.txt', 'moved'); open('moved', 'r+').write('n')",
    "move elsewhere": "os.rename('../elsewhere/e.txt', '../moved')",
    "move over its own": "open('../moved', 'w'); os.replace('../elsewhere/e.txt', '../moved')",
    "move over a new file": "open('new', 'w'); os.replace('a.txt', 'new')",
    "move a folder": "os.rename('data', 'old'); os.mkdir('data')",
    "remove a folder": "shutil.rmtree('data')",
    "a folder for a file": "os.remove('a.txt'); os.makedirs('a.txt/inside')",
    "permissions": "os.chmod('a.txt', 0o400)",
    "remove a link": "os.remove('link')",
    "a folder for a link": "os.remove('link'); os.mkdir('link'); Path('link/e.txt').touch()",
    "write through a link": "Path('link/e.txt').write_text('new')",
    "remove elsewhere": "shutil.rmtree('../elsewhere')",
    "write through a hard link": "os.link('a.txt', 'also'); Path('also').write_text('n'); os.remove('also')",
    "database": "sqlite3.connect('empty.db').execute('create table t (x)')",
    "child": "subprocess.run([sys.executable, '-c', 'import os; os.remove(\"a.txt\")'], env={}, check=True)",
}


def state_of(folder):
    paths = (path for path in folder.rglob("*") if not {"__pycache__", "scratch"} & {*path.parts})
    return {
        path: (status.st_mode, path.read_bytes(), status.st_mtime_ns)
        if stat.S_ISREG(status.st_mode)
        else None
        for path in paths
        if (status := path.lstat())
    }


@pytest.fixture
def files(project, tmp_path):
    project.write(FILES | {"empty.db": "", "../elsewhere/e.txt": "e"})
    project.write({"../.cache/data": "old", "../.nv/index": "old"})
    (project.root / "link").symlink_to("../elsewhere")
    # The probe keeps files elsewhere only if they are older than the run.
    time.sleep(0.02)
    return project


@pytest.fixture
def guard(files, tmp_path):
    return Guard.over([files.root], tmp_path / "scratch")


def run(guard, project, *argv):
    launcher = ProcessLauncher(project.root.with_name("scratch"), guard=guard)
    with launcher.trial():
        return launcher.run(argv, project.root, {}, 60)


@needs_seccomp
@pytest.mark.parametrize("statement", IN_PYTHON.values(), ids=IN_PYTHON)
def test_each_trial_finds_the_files_as_the_first_did(files, guard, tmp_path, statement):
    before = state_of(tmp_path)
    source = f"import os, shutil, sqlite3, subprocess, sys; from pathlib import Path; {statement}"
    for _ in range(2):
        assert run(guard, files, sys.executable, "-S", "-c", source).code == 0
        assert before.items() <= state_of(tmp_path).items()
    restore.remove_created(tmp_path / "scratch")
    assert state_of(tmp_path) == before


@needs_seccomp
@pytest.mark.parametrize(
    "statement",
    [
        "os.utime(path); os.remove(path)",
        "open(path, 'r+').write('n')",
        "os.utime(path); open(path, 'r+').write('n')",
        "os.ftruncate(os.open(path, os.O_WRONLY | os.O_APPEND), 0)",
    ],
)
def test_a_file_in_a_hidden_folder_elsewhere_is_not_lost(files, guard, tmp_path, statement):
    assert (
        run(guard, files, sys.executable, "-Sc", f"import os; path = '../.cache/data'; {statement}").code == 0
    )
    assert (tmp_path / ".cache/data").read_text() == "old"


@needs_seccomp
def test_a_trials_own_line_and_a_time_in_the_future_are_no_signs_of_another_job(files, guard, tmp_path):
    os.utime(files.root / "a.txt", (time.time() + 3_600,) * 2)
    for _ in range(2):
        run(guard, files, "sh", "-c", "f=../.cache/data; printf + >>$f; printf n 1<>$f; printf n 1<>a.txt")
    assert ((tmp_path / ".cache/data").read_text(), (files.root / "a.txt").read_text()) == ("old++", "a")


def test_files_that_share_an_inode_a_size_and_a_time_keep_their_own_contents(files, guard, monkeypatch):
    monkeypatch.setattr(undo, "name_of", lambda _: "recycled")
    with guard.trial():
        for name in ("a.txt", "b.txt"):
            guard.before(Act.OVERWRITE, str(files.root / name))
            files.write({name: "new"})
    assert [(files.root / name).read_text() for name in ("a.txt", "b.txt")] == ["a", "b"]


def test_a_file_that_was_left_read_only_is_put_back(files, guard, monkeypatch):
    path, copy = files.root / "a.txt", shutil.copyfile

    def copy_as_a_plain_user(source, target):
        assert not Path(target).exists() or Path(target).stat().st_mode & stat.S_IWUSR
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfile", copy_as_a_plain_user)
    with guard.trial():
        guard.before(Act.OVERWRITE, str(path))
        path.write_text("new")
        path.chmod(0o444)
    assert path.read_text() == "a"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs tmpfs")
def test_a_write_through_a_memory_map_is_undone(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (path := Path(folder, "table.npy")).write_bytes(b"1")
        guard = Guard.over([Path(folder)], tmp_path / "scratch")
        for _ in range(2):
            with guard.trial():
                guard.before(Act.UPDATE, str(path))
                with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as table:
                    table[0] += 1
            assert path.read_bytes() == b"1"


@pytest.mark.parametrize("is_tracked", [False, True])
def test_what_a_link_leads_to_is_guarded_under_its_real_path(files, tmp_path, is_tracked):
    files.commit({} if is_tracked else {".gitignore": "link"})
    guard = guard_for(Project(files.root, sys.executable), tmp_path / "scratch")
    with guard.trial():
        guard.before(Act.APPEND, str(path := tmp_path / "elsewhere/e.txt"))
        path.write_text("e and more")
    assert path.read_text() == "e"


def test_what_a_link_in_an_untracked_folder_leads_to_is_guarded(files, tmp_path):
    files.commit({".gitignore": "outputs\nlink"}).write({"outputs/runs/a": ""})
    (files.root / "link").unlink()
    (files.root / "outputs/runs/link").symlink_to(tmp_path / "elsewhere")
    guard = guard_for(Project(files.root, sys.executable), tmp_path / "scratch")
    with guard.trial():
        guard.before(Act.APPEND, str(path := tmp_path / "elsewhere/e.txt"))
        path.write_text("e and more")
    assert path.read_text() == "e"


@pytest.mark.parametrize("act", [Act.OVERWRITE, Act.APPEND])
def test_a_file_that_is_written_under_two_names_is_put_back(files, tmp_path, act):
    names = [files.root / "a.txt", files.root / "z.txt"]
    names[1].hardlink_to(names[0])
    guard = Guard.over([files.root], tmp_path / "scratch")
    for order in (names, names[::-1]):
        with guard.trial():
            for path in order:
                guard.before(act, str(path))
                path.write_text(f"written as {path.name}")
        assert [path.read_text() for path in names] == ["a", "a"]
    assert not undo.shared(tmp_path / "scratch")


@needs_seccomp
def test_a_database_that_other_jobs_share_is_left_as_it_is(files, guard, tmp_path):
    run(guard, files, "sh", "-c", "printf new 1<>../.nv/index")
    assert (tmp_path / ".nv/index").read_text() == "new"


@needs_seccomp
@pytest.mark.parametrize("keeps_it_open", [False, True])
def test_what_another_job_adds_to_the_same_log_is_not_lost(files, guard, keeps_it_open):
    log = files.root / "a.txt"
    with log.open("a") as other:
        if not keeps_it_open:
            time.sleep(0.02)
            other.write(" early")
            other.close()
        with guard.trial():
            run(guard, files, "sh", "-c", "printf ' trial' >>a.txt")
            with log.open("a") as again:
                again.write(" other")
    assert log.read_text().endswith(" other")


@needs_seccomp
def test_the_repository_is_sound_after_a_trial_has_added_a_file_to_it(files, tmp_path):
    guard = Guard.over([files.commit({}).root], tmp_path / "scratch")
    assert run(guard, files, "sh", "-ec", "echo new >a.txt; git add a.txt").code == 0
    restore.remove_created(tmp_path / "scratch")
    assert files.run("git", "status", "--porcelain").stdout == ""
    assert files.run("git", "fsck").returncode == 0


@needs_seccomp
def test_other_programs_are_guests_too(files, guard, tmp_path):
    before = state_of(tmp_path)
    script = "sed -i s/a/x/ a.txt; rm -r data link/*; mkdir -p made/here; echo new | tee b.txt made/here/f"
    assert run(guard, files, "sh", "-ec", script).code == 0
    restore.remove_created(tmp_path / "scratch")
    assert state_of(tmp_path) == before


def test_the_probe_keeps_the_files_where_the_kernel_does_not_tell(files, tmp_path, monkeypatch):
    monkeypatch.setattr(syscalls, "can_be_observed", lambda: False)
    folders = {f"case {number}/project": statement for number, statement in enumerate(IN_PYTHON.values())}
    for folder in folders:
        shutil.copytree(
            files.root, files.root / folder, symlinks=True, ignore=shutil.ignore_patterns("case *")
        )
        shutil.copytree(tmp_path / "elsewhere", files.root / folder / "../elsewhere")
    test = f"""
        import os, shutil, sqlite3, subprocess, sys
        from pathlib import Path

        def test_a(monkeypatch):
            for folder, statement in {folders!r}.items():
                monkeypatch.chdir(Path(__file__).parent / folder)
                exec(statement)
        """
    before = state_of(files.write({"test_a.py": test}).root)
    with runner_for(files) as runner:
        assert passes(runner)
    assert state_of(files.root) == before


def passes(runner, **fields):
    test = "test_a.py::test_a"
    outcome = runner.run(Trial((test,), **fields), Target(Run("", device="CPU")), 60)
    return [attempt.status for attempt in outcome.attempts] == ["passed"]


@pytest.mark.parametrize("path", ["runs.db", "../runs.db"])
@pytest.mark.parametrize("is_observed", [pytest.param(True, marks=needs_seccomp), False])
def test_a_trials_journal_does_not_replay_its_writes(project, monkeypatch, path, is_observed):
    monkeypatch.setattr(syscalls, "can_be_observed", lambda: is_observed)
    killed = f"""
import os, sqlite3
database = sqlite3.connect({path!r}, isolation_level=None)
assert database.execute('delete from t').rowcount == 1
os._exit(0)"""
    test = f"""
        import subprocess, sys
        def test_a():
            subprocess.run([sys.executable, "-c", {killed!r}], check=True)
        """
    project.write({"test_a.py": test})
    with contextlib.closing(sqlite3.connect(project.root / path)) as database:
        database.executescript("pragma journal_mode=wal; create table t (x); insert into t values (1)")
    time.sleep(0.02)
    with runner_for(project) as runner:
        assert passes(runner)
        assert passes(runner)
    assert not (project.root / f"{path}-wal").exists()


def test_pytest_leaves_the_log_and_the_temporary_folder_of_the_test_run_alone(project, tmp_path):
    settings = (
        f"[pytest]\naddopts = --basetemp='{tmp_path}/kept'\nlog_file = {tmp_path}/log\nlog_file_mode = a"
    )
    test = "import logging\ndef test_a(tmp_path):\n    logging.error('here')\n    (tmp_path / 'plot').touch()"
    project.write({"pytest.ini": settings, "test_a.py": test}).pytest()
    before = state_of(tmp_path)
    with runner_for(project) as runner:
        # The second is run by the command that would be printed.
        assert passes(runner, fresh=True)
        assert passes(runner, fresh=True)
    assert state_of(tmp_path) == before


def test_a_file_that_a_process_opened_while_it_waited_is_put_back(project):
    conftest = "log = open('log', 'w', buffering=1)\nopen('../started', 'a').write('.')"
    test = """
        import conftest, pathlib, time

        def test_a():
            while len(pathlib.Path("../started").read_text()) < 2:
                time.sleep(0.01)
            print("from a trial", file=conftest.log)
        """
    project.write({"conftest.py": conftest, "test_a.py": test, "log": "the user's"})
    with runner_for(project) as runner:
        assert passes(runner, fresh=True, followed_by=(Trial(("test_a.py::test_a",), hash_seed=1),))
        assert passes(runner, hash_seed=1)
    assert (project.root / "../started").read_text() == ".."
    assert (project.root / "log").read_text() == "the user's"


@needs_seccomp
def test_what_the_user_edits_during_a_trial_stays(files, guard):
    with guard.trial():
        run(guard, files, "sh", "-c", "cat a.txt; echo new >b.txt")
        files.write({"a.txt": "edited", "notes.txt": "mine"})
    restore.remove_created(files.root.with_name("scratch"))
    assert [(files.root / name).read_text() for name in ("a.txt", "b.txt", "notes.txt")] == [
        "edited",
        "b",
        "mine",
    ]


@needs_seccomp
def test_a_trials_own_temporary_files_do_not_come_back(files, guard, tmp_path):
    run(guard, files, "sh", "-ec", "mkdir ../own; cp -p a.txt ../own; rm -r ../own")
    assert not (tmp_path / "own").exists()


@needs_seccomp
def test_a_file_that_cannot_be_kept_is_not_written(files, guard, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert "No space left" in run(guard, files, "sh", "-c", "echo new >a.txt").output
    assert (files.root / "a.txt").read_text() == "a"


def test_nothing_is_put_back_under_another_devices_trial(files, guard):
    path = files.root / "a.txt"
    with guard.trial():
        guard.before(Act.OVERWRITE, str(path))
        path.write_text("in use")
        with guard.trial():
            pass
        assert path.read_text() == "in use"
    assert path.read_text() == "a"


def test_what_a_dead_run_changed_is_put_back_unless_its_owner_has_written_it_since(files, guard, tmp_path):
    for name in ("a.txt", "b.txt"):
        guard.before(Act.OVERWRITE, str(files.root / name))
        files.write({name: "later"})
    an_hour_later = undo.last_used(tmp_path / "scratch") + 3600
    os.utime(files.root / "b.txt", (an_hour_later, an_hour_later))
    leftovers.clear(tmp_path / "scratch", is_abandoned=True)
    assert [(files.root / name).read_text() for name in ("a.txt", "b.txt")] == ["a", "later"]


def test_a_file_that_cannot_be_put_back_stays_kept(files, guard, tmp_path, capsys):
    guard.before(Act.REMOVE, str(files.root / "data/c.txt"))
    shutil.rmtree(files.root / "data")
    files.write({"data": "in the way"})
    leftovers.clear(tmp_path / "scratch")
    assert Path(capsys.readouterr().err.rpartition("kept as ")[2].strip()).read_text() == "c"
