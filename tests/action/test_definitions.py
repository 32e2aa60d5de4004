"""Tests that the `action.yml` files agree with the code and the docs."""

import re

import msgspec
import pytest
import tomli
from packaging.requirements import Requirement

from flaky_numeric.action.inputs import Inputs, read_inputs
from support import manual
from support.samples import flake


def test_the_root_actions_inputs_and_defaults_are_the_codes():
    inputs = manual.action("action.yml")["inputs"]
    assert set(inputs) == {field.name for field in msgspec.structs.fields(Inputs)}
    del inputs["github_token"]
    assert (
        read_inputs({f"INPUT_{name.upper()}": spec["default"] for name, spec in inputs.items()}) == Inputs()
    )


def test_its_twin_has_the_same_inputs_and_outputs():
    root, twin = manual.action("action.yml"), manual.action("report/action.yml")
    assert twin["inputs"] == root["inputs"] and list(twin["outputs"]) == list(root["outputs"])


@pytest.mark.parametrize(
    ("lock", "left_out"),
    [("action", {"libcst"}), ("fix", {"certifi"}), ("triage", {"certifi", "libcst"})],
)
def test_a_lock_file_has_the_projects_dependencies(lock, left_out):
    text = (manual.ROOT / f"bot/actions/locks/{lock}.txt").read_text()
    pinned = dict(re.findall(r"^([\w-]+)==(\S+)", text, re.M))
    declared = tomli.loads((manual.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needs = {need.name.lower(): need.specifier for need in map(Requirement, declared)}
    assert {name for name in needs if name not in pinned or pinned[name] not in needs[name]} == left_out


def test_its_outputs_are_those_that_are_set(action):
    assert set(action(flake()).outputs) == set(manual.action("action.yml")["outputs"])


@pytest.mark.parametrize("path", manual.ACTIONS[1:])
def test_a_composites_inputs_arrive_through_the_environment(path):
    """A real runner gives a composite no INPUT_ variables, though act does."""
    definition = manual.action(path)
    steps = definition["runs"]["steps"]
    mapped = str([(step.get("env"), step.get("working-directory")) for step in steps])
    assert set(re.findall(r"inputs\.(\w+)", mapped)) == set(definition["inputs"])
    assert not any("${{" in step.get("run", "") for step in steps)


@pytest.mark.parametrize("path", manual.ACTIONS)
def test_every_input_and_output_is_documented(path):
    definition, name = manual.action(path), "run" if path == "run/action.yml" else "actions"
    page = (manual.ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    assert not [
        name for name in (*definition["inputs"], *definition.get("outputs", ())) if f"`{name}`" not in page
    ]
