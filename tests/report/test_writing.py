"""Tests that a report's file is whole at every moment, and stays the kind of file that it was."""

import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Report
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import from_json, read_report
from flaky_numeric.report.writing import ReportWriter

FIRST, SECOND = Report(tests=1), Report(tests=2)
# The kernel kills a process that writes past its limit on the size of files.
KILLED_WHILE_WRITING = """
import resource, signal, sys
from pathlib import Path
from flaky_numeric.model.report import Report
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.writing import ReportWriter

writer = ReportWriter(Path(sys.argv[1]), None, Secrets([]))
writer.write(Report(tests=1))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
writer.write(Report(tests=2))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.json"


def writer_to(path):
    return ReportWriter(path, None, Secrets([]))


def fail_with(number):
    def fail(*arguments, **keywords):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_kill_during_a_write_leaves_the_last_report_whole(path):
    done = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path], check=False)
    assert done.returncode == -signal.SIGXFSZ
    assert read_report(path) == FIRST


def test_a_new_file_gets_the_usual_mode_and_an_old_one_keeps_its_own(path):
    (usual := path.with_name("usual")).write_text("")
    writer_to(path).write(FIRST)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    writer_to(path).write(SECOND)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write as another user")
def test_a_file_keeps_its_owner(path):
    path.write_text("")
    os.chown(path, 1234, 1234)
    writer_to(path).write(FIRST)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 1234)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_stays_and_leads_to_the_report(path, link):
    (target := path.with_name("target.json")).write_text("")
    link(target, path)
    writer_to(path).write(FIRST)
    assert path.samefile(target)
    assert read_report(target) == FIRST


def test_a_descriptor_that_leads_to_a_file_is_written_through(path):
    """This is how `/dev/stdout` stands when the output is redirected."""
    with path.open("w+") as redirected:
        (stdout := path.with_name("stdout")).symlink_to(f"/dev/fd/{redirected.fileno()}")
        writer_to(stdout).write(FIRST)
        redirected.seek(0)
        assert from_json(redirected.read()) == FIRST


def test_a_named_pipe_is_written_to(path):
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        writer_to(path).write(FIRST)
        assert from_json(pipe.read()) == FIRST


def test_a_file_that_cannot_be_replaced_is_written_in_place(path, monkeypatch):
    path.write_text("")
    monkeypatch.setattr(Path, "replace", fail_with(errno.EBUSY))
    writer_to(path).write(FIRST)
    assert read_report(path) == FIRST
    assert list(path.parent.iterdir()) == [path]


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_text("")
    before = path.stat().st_ino
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write to any file.
    writer_to(path).write(FIRST)
    assert path.stat().st_ino == before


@pytest.mark.parametrize("is_own", [True, False], ids=["own checkpoint", "another run's report"])
def test_a_full_disk_leaves_only_a_checkpoint_of_this_run(path, monkeypatch, is_own):
    (earlier := writer_to(path)).write(FIRST)
    monkeypatch.setattr(Path, "write_text", fail_with(errno.ENOSPC))
    with pytest.raises(UnusableInput, match="cannot be written: No space left"):
        (earlier if is_own else writer_to(path)).write(SECOND)
    assert list(map(read_report, path.parent.iterdir())) == ([FIRST] if is_own else [])


def test_a_junit_file_is_never_overwritten(path):
    path.write_text("<testsuite/>")
    with pytest.raises(UnusableInput, match="one of the JUnit files"):
        ReportWriter(path, None, Secrets([]), [path]).write(FIRST)
    assert path.read_text() == "<testsuite/>"


def test_a_full_disk_leaves_the_report_that_a_scan_has_taken_over(path, monkeypatch):
    writer_to(path).write(FIRST)
    later = writer_to(path)
    assert later.take_over(path) == FIRST
    monkeypatch.setattr(Path, "write_text", fail_with(errno.ENOSPC))
    with pytest.raises(UnusableInput):
        later.write(SECOND)
    assert read_report(path) == FIRST


def test_giving_up_in_a_write_leaves_the_last_report_and_no_draft(tmp_path, monkeypatch):
    writer, left = ReportWriter(path := tmp_path / "report.json", None, Secrets()), []
    writer.write(Report())
    last = path.read_text()
    monkeypatch.setattr(os, "chown", lambda *_: writer.give_up() or left.extend(tmp_path.iterdir()))
    writer.write(Report(tests=1))
    assert left == [path] and path.read_text() == last
