"""Tests what the budget covers, and what a killed triage leaves."""

import re
import subprocess

from support.projects import TRIAGE

TESTS = """
    import kernel

    def test_a():
        assert kernel.ERROR < 1e-3

    def test_b():
        assert kernel.ERROR < 1e-2

    def test_old():
        raise ValueError
    """


def test_a_kill_after_the_first_round_loses_none_of_its_verdicts(project):
    project.commit({"test_a.py": TESTS, "kernel.py": "ERROR = 1e-4"})
    project.commit({"kernel.py": "ERROR = 0.5"}).pytest()
    command = [*TRIAGE, "results.xml", "--base=HEAD~1", "--json=report.json"]
    environment = project.environment | {"TMPDIR": str(project.root.parent)}
    with subprocess.Popen(
        command, cwd=project.root, env=environment, stderr=subprocess.PIPE, text=True
    ) as triage:
        line = next(line for line in triage.stderr if "test_old alone" in line)
        triage.kill()
    assert re.match(r"\[2 of 3 settled, 8\d\d s left\]", line)
    first, second, unfinished = project.report["findings"]
    assert [first["verdict"], second["verdict"], unfinished["verdict"]] == ["regression"] * 2 + [
        "inconclusive"
    ]
    assert [row["failed"] for row in unfinished["trials"]] == [1, 1] and project.reproduces(second)


def test_the_budget_ends_a_slow_checkout_of_the_base(project):
    project.commit(
        {"test_a.py": "def test_a():\n    assert 0", ".gitattributes": "*.bin filter=slow", "a.bin": "a"}
    )
    project.commit({"README.md": "Unrelated."}).pytest()
    project.run("git", "config", "filter.slow.smudge", f"sleep 60 && touch '{project.root}/downloaded'; cat")
    finding = project.only_finding("--base=HEAD~1", "--budget=3")
    assert "The budget ran out" in finding["notes"][0] and not (project.root / "downloaded").exists()
    assert len(project.run("git", "worktree", "list").stdout.splitlines()) == 1
