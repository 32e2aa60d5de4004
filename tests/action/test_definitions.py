"""The `action.yml` files agree with the code and the docs."""

import re

import msgspec
import pytest

from flaky_numeric.action.inputs import Inputs, read_inputs
from support import manual
from support.samples import flake


def test_the_root_actions_inputs_and_defaults_are_the_codes():
    inputs = manual.action("action.yml")["inputs"]
    assert set(inputs) == {field.name for field in msgspec.structs.fields(Inputs)}
    del inputs["github_token"]
    assert (
        read_inputs({f"INPUT_{name.upper()}": each["default"] for name, each in inputs.items()}) == Inputs()
    )


def test_its_outputs_are_those_that_are_set(action):
    assert set(action(flake()).outputs) == set(manual.action("action.yml")["outputs"])


@pytest.mark.parametrize("path", manual.ACTIONS[1:])
def test_a_composites_inputs_arrive_through_the_environment(path):
    """A real runner gives a composite no INPUT_ variables, though act does."""
    definition = manual.action(path)
    steps = definition["runs"]["steps"]
    mapped = str([(step.get("env"), step.get("working-directory")) for step in steps])
    assert set(re.findall(r"inputs\.(\w+)", mapped)) == set(definition["inputs"])
    assert not any("${{" in step["run"] for step in steps)


@pytest.mark.parametrize("path", manual.ACTIONS)
def test_every_input_and_output_is_documented(path):
    definition, page = manual.action(path), (manual.ROOT / "docs/actions.md").read_text(encoding="utf-8")
    assert not [
        name for name in (*definition["inputs"], *definition.get("outputs", ())) if f"`{name}`" not in page
    ]
