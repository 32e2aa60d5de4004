"""Tests the way from a red run to the line that caused it, in real processes."""

import json

import pytest

LAYERS = """
    def norm(x):
        return x / (abs(x) + {eps})

    def scale(x):
        doubled = x * {two}
        return doubled / {half}

    def name():
        return {name}
    """
TEST = """
    from layers import norm, scale

    def test_block():
        error = abs(scale(norm(1.0)) - 1)
        assert error < 1e-5
    """


@pytest.fixture
def project(project):
    return project.with_simulated_repeats()


def layers(eps="1e-9", two="2", half="2", name="'layers'"):
    return {"layers.py": LAYERS.format(eps=eps, two=two, half=half, name=name)}


def test_a_nightly_is_bisected_to_the_commit_and_the_line(project):
    project.commit({**layers(), "test_a.py": TEST}).commit(layers(name="'Layers'"))
    project.commit(layers(name="(")).commit(layers(eps="2e-9")).commit(layers("1e-9", "2.0", "2.1"))
    culprit = project.run("git", "rev-parse", "HEAD").stdout.strip()
    project.commit(
        {"layers.py": "\n    # A first line.\n" + layers("1e-9", "2.0", "2.1")["layers.py"]}
    ).pytest()
    finding = project.only_finding("--base=HEAD~5")
    assert finding["origin"] == {"path": "layers.py", "line": 8, "commit": culprit}
    assert not project.run("git", "status", "--porcelain").stdout


def test_an_unlisted_variable_is_named_and_its_value_is_in_no_report(project):
    tests = """
        import os

        def test_sets():
            os.environ["MY_MODE"] = "-".join(["very", "private"])

        def test_error():
            error = 0.3 if os.environ.get("MY_MODE", "").startswith("very") else 0.01
            assert error < 0.1
        """
    project.write({"test_a.py": tests}).pytest()
    finding = project.only_finding()
    assert (finding["mechanism"], finding["flaky"], finding["origin"]["line"]) == ("variable", True, 4)
    assert finding["leaked"][0]["name"] == "env.MY_MODE" and "very-private" not in json.dumps(project.report)


def test_a_cache_on_disk_is_traced_to_the_librarys_line_even_without_a_base(project):
    library = """
        from pathlib import Path

        def step(wanted):
            if not Path("step.txt").exists():
                Path("step.txt").write_text(str(wanted))
            return float(Path("step.txt").read_text())
        """
    tests = """
        from steps import step

        def test_coarse():
            assert step(0.3)

        def test_error():
            error = step(0.01)
            assert error < 0.1
        """
    project.with_real_repeats().commit({"steps.py": library, "test_a.py": tests}).pytest()
    finding = project.only_finding()
    assert (finding["verdict"], finding["mechanism"], finding["flaky"]) == ("leaked-state", "files", False)
    assert (finding["predecessors"], finding["origin"]["line"]) == (["test_a.py::test_coarse"], 5)
    assert project.reproduces(finding) and (project.root / "step.txt").exists()


def test_a_tightened_bound_is_the_origin_where_the_library_is_no_worse(project):
    project.commit({**layers("1e-6"), "test_a.py": TEST})
    project.commit({**layers("1e-6", name="'Layers'"), "test_a.py": TEST.replace("1e-5", "1e-7")}).pytest()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["origin"]["path"], finding["origin"]["line"]) == (
        "reproducible",
        "test_a.py",
        5,
    )


def test_a_variable_that_the_library_reads_on_import_is_proven_by_a_command_that_fails(project):
    files = {
        "lib.py": "import os\nERROR = 0.3 if 'FAST' in os.environ else 0.01\n",
        "test_a.py": "import os\nos.environ['FAST'] = '1'\nimport lib\ndef test_a(): pass\n",
        "test_b.py": "import lib\ndef test_b():\n    error = lib.ERROR\n    assert error < 0.1\n",
    }
    project.write(files).pytest()
    finding = project.only_finding()
    assert (finding["mechanism"], finding["origin"]["line"]) == ("variable", 2) and project.reproduces(
        finding
    )


def test_code_that_a_later_commit_has_moved_is_not_sought_where_it_was(project):
    kept, scale = "def norm(x):\n    return x\n\n\n", "def scale(x):\n    return x * {}\n"
    project.commit({"layers.py": kept + scale.format(1), "test_a.py": TEST})
    culprit = (
        project.commit({"layers.py": kept + scale.format(1.1)}).run("git", "rev-parse", "HEAD").stdout.strip()
    )
    project.commit({"layers.py": "from moved import scale\n" + kept, "moved.py": scale.format(1.1)}).pytest()
    finding = project.only_finding("--base=HEAD~2")
    assert (finding["origin"], finding["edit"]["commit"]) == (None, culprit)
    assert "moved.py" in [suspect["path"] for suspect in finding["edit"]["suspects"]]
