"""How the rerun action finds its base in a shallow checkout."""

import pytest

from support import manual
from support.projects import Project

UNSET = dict.fromkeys(
    ("PULL_BASE", "PULL_HEAD", "QUEUE_BASE", "BEFORE_PUSH", "FETCH_TOKEN", "GITHUB_SERVER_URL"), ""
)


@pytest.fixture
def find_base(project, tmp_path):
    def git(*arguments):
        return project.run(
            "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments
        ).stdout.strip()

    project.commit({"a": "first"}).run("git", "checkout", "-qb", "change")
    project.commit({"b": "change"}).run("git", "checkout", "-q", "-")
    project.commit({"a": "second"})
    git("merge", "change")
    commits = {
        name: git("rev-parse", ref)
        for name, ref in {"first": "HEAD~2", "second": "HEAD~1", "change": "change"}.items()
    }
    clone = Project(tmp_path / "clone")
    clone.run("git", "clone", "-q", "--depth=1", project.root.as_uri(), ".").check_returncode()

    def find(event, **given):
        (output := tmp_path / "output").write_text("")
        clone.environment |= UNSET | {
            "BASE": "auto",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_OUTPUT": str(output),
        }
        clone.environment |= {name: commits.get(value, value) for name, value in given.items()}
        code = clone.run("bash", str(manual.ROOT / "rerun/find-base.sh")).returncode
        commit = output.read_text().strip().removeprefix("commit=")
        assert not commit or clone.run("git", "cat-file", "-e", commit).returncode == 0
        return code, next((name for name in commits if commits[name] == commit), None)

    return find


@pytest.mark.parametrize(
    ("event", "given", "expected"),
    [
        ("pull_request", {"PULL_BASE": "first", "PULL_HEAD": "change"}, (0, "second")),
        ("pull_request", {"PULL_BASE": "first", "PULL_HEAD": "e" * 40}, (0, "first")),
        ("pull_request", {"PULL_BASE": "e" * 40, "PULL_HEAD": "f" * 40}, (2, None)),
        ("pull_request", {"PULL_BASE": "first", "BASE": "none"}, (0, None)),
        ("merge_group", {"QUEUE_BASE": "second"}, (0, "second")),
        ("push", {"BEFORE_PUSH": "second"}, (0, "second")),
        ("push", {"BEFORE_PUSH": "0" * 40}, (0, None)),
        ("push", {"BEFORE_PUSH": "e" * 40}, (0, None)),
        ("schedule", {}, (0, None)),
    ],
)
def test_the_base(find_base, event, given, expected):
    assert find_base(event, **given) == expected
