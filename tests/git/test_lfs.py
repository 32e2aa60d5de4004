"""Tests that the base gets its Git LFS files without a download. Shell commands stand in for the filter."""

import hashlib

from flaky_numeric.git.history import GitHistory
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.process.scratch import scratch_folder
from flaky_numeric.runners.trees.base_worktree import Base, BaseWorktree
from flaky_numeric.runners.trees.tested_change import TestedChange

CLEAN = """f=$(cat); case $f in version*) echo "$f";; *)
echo version https://git-lfs.github.com/spec/v1
echo oid sha256:$(printf %s "$f" | sha256sum | cut -c-64);; esac"""


def test_the_base_has_the_files_that_the_checkout_can_give(project, monkeypatch):
    root, names = project.root, ("same.bin", "stored.bin", "absent.bin", "unfetched.bin")
    project.commit({".gitattributes": "*.bin filter=lfs", "a.txt": "a"})
    project.run("git", "config", "filter.lfs.clean", CLEAN)
    project.commit({name: f"old {name}" for name in names}).commit({"stored.bin": "new", "absent.bin": "new"})
    pointer = project.run("git", "show", "HEAD:unfetched.bin").stdout
    project.write({"unfetched.bin": pointer})
    for name in ("stored.bin", "unfetched.bin"):
        oid = hashlib.sha256(f"old {name}".encode()).hexdigest()
        project.write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": f"old {name}"})
    project.run("git", "config", "filter.lfs.smudge", f"touch '{root}/downloaded'; false")
    project.run("git", "config", "filter.lfs.required", "true")
    project.write({".git/info/attributes": "a.txt filter=spy"})
    project.run("git", "config", "filter.spy.smudge", 'echo "token: $GITHUB_TOKEN"')
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    with scratch_folder() as scratch:
        worktree = BaseWorktree(TestedChange(GitHistory(root, "HEAD~1")), Base("HEAD~1"), scratch)
        worktree.create(ProcessLauncher(scratch))
        found = {path.name: path.read_text() for path in worktree.tree.top.glob("[!.]*")}
    assert not (root / "downloaded").exists() and found == {
        "a.txt": "token: \n",
        "same.bin": "old same.bin",
        "stored.bin": "old stored.bin",
        "unfetched.bin": pointer,
    }
