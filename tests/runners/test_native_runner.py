"""Tests a runner other than pytest on the base."""

from support.samples import junit, testcase


def test_a_command_runs_in_the_bases_tree_with_the_bases_build(project):
    message = "max_abs=0.003 tol=0.001"
    project.commit({"run.sh": "test -e built"}).commit({"run.sh": f'echo "{message}"; false'})
    project.write({"results.xml": junit(testcase("big", message, "gemm")).replace("pytest", "make")})
    options = ("--runner=command", "--command=sh run.sh {name}", "--base=HEAD~1", "--base-setup=touch built")
    assert project.only_finding(*options)["verdict"] == "regression"
