"""Reads the inputs of `action.yml`. A test keeps the names and defaults here equal to that file's."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, get_args, get_origin

import msgspec

from flaky_numeric.action.validate import RESULTS
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.events import COMMIT
from flaky_numeric.report.gate import FailOn


class Inputs(msgspec.Struct, frozen=True):
    files: str = ""
    reports: str = ""
    tests_result: str = ""
    artifacts: str = "*"
    pull_request: Annotated[int, msgspec.Meta(ge=1)] | None = None
    commit: Annotated[str, msgspec.Meta(pattern=f"^{COMMIT.pattern}$")] = ""
    github_token: str = ""
    comment_mode: Literal["auto", "real", "off"] = "auto"
    comment_tag: Annotated[str, msgspec.Meta(max_length=100)] = ""
    template_path: str = ""
    issues: bool = True
    fix_pull_requests: bool = False
    quiet_days: Annotated[int, msgspec.Meta(ge=1)] = 14
    fail_on: FailOn = "nothing"
    quiet: bool = False
    dry_run: bool = False
    runner_labels: str = "self-hosted"
    jobs_per_runner: Annotated[int, msgspec.Meta(ge=1)] = 2

    @property
    def job_results(self) -> list[str]:
        return self.tests_result.replace(",", " ").split()


def read_inputs(environment: Mapping[str, str]) -> Inputs:
    """Read and validate the `INPUT_` variables. An empty input has its default."""
    given = {}
    for field in msgspec.structs.fields(Inputs):
        if not (value := environment.get(f"INPUT_{field.name.upper()}", "").strip()):
            continue
        try:
            given[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            is_choice = get_origin(field.type) is Literal
            expected = f"expected one of {', '.join(get_args(field.type))}" if is_choice else error
            raise UnusableInput(f"the input {field.name} cannot be {value[:100]!r}: {expected}") from error
    if re.search(r"[^!-~]", given.get("github_token", "")):
        raise UnusableInput("the input github_token is no token: it holds spaces or other such characters")
    inputs = Inputs(**given)
    if unknown := [result for result in inputs.job_results if result not in RESULTS]:
        raise UnusableInput(
            f"the input tests_result cannot hold {unknown[0][:100]!r}: expected {', '.join(RESULTS[:4])}"
        )
    return inputs


def lines_of(text: str) -> list[str]:
    """Return the stripped lines of a multi-line input, without the empty ones."""
    return [line.strip() for line in text.splitlines() if line.strip()]
