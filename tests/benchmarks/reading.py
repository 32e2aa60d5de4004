"""Times the reading of a huge JUnit file, and the root action on a green run."""

import json
import sys
import tempfile
from pathlib import Path

from measuring import OURS, fastest, heading, show

from support.fake_github import HEAD, PULL, TOKEN, FakeGitHub
from support.samples import NEAR_MISS, junit, testcase

BARE = (
    "import xml.etree.ElementTree as tree\nfor _, element in tree.iterparse('results.xml'): element.clear()"
)
TRIAGE = (*OURS, "triage", "results.xml", "--no-rerun")


def write_results(root, count, failure=None):
    names = (
        (f"test_matmul[float16-{number}]", f"tests.kernels.test_gemm_{number // 500}")
        for number in range(count)
    )
    with (root / "results.xml").open("w") as file:
        opening, _, closing = junit("CASES").replace('tests="1"', f'tests="{count}"').partition("CASES")
        file.write(opening)
        file.writelines(testcase(name, failure, classname) for name, classname in names)
        file.write(closing)


def huge_file(root):
    write_results(root, 500_000)
    bare, ours = fastest(3, sys.executable, "-c", BARE, cwd=root), fastest(3, *TRIAGE, cwd=root)
    assert "No failures" in ours.output, ours.output
    case = f"500,000 cases, {(root / 'results.xml').stat().st_size / 1e6:.0f} MB"
    show(
        case,
        f"{ours.seconds:.2f}",
        f"{ours.megabytes:.0f}",
        f"{ours.seconds / bare.seconds:.1f}× a bare `iterparse`",
    )


def many_failures(root):
    write_results(root, 5_000, NEAR_MISS)
    ours = fastest(3, *TRIAGE, cwd=root)
    assert "(5,000 not rerun)" in ours.output, ours.output
    show("5,000 failures", f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}", "")


def green_run(root, event):
    write_results(root, 10_000)
    pull = {"pull_request": {"number": PULL, "head": {"sha": HEAD}}}
    (root / "event.json").write_text(json.dumps(pull if event == "pull_request" else {}))
    with FakeGitHub() as hub:
        github = {"API_URL": hub.url, "REPOSITORY": "o/r", "EVENT_NAME": event, "EVENT_PATH": "event.json"}
        environment = {f"GITHUB_{name}": value for name, value in github.items()}
        ours = fastest(
            5, *OURS, "action", cwd=root, INPUT_FILES="results.xml", INPUT_GITHUB_TOKEN=TOKEN, **environment
        )
    assert ours.output.strip() == "No failures" or "commit" in ours.output, ours.output
    case = f"The root action on a green `{event}`, 10,000 tests"
    show(case, f"{ours.seconds:.2f}", f"{ours.megabytes:.0f}", f"Requests: {len(hub.traffic) // 5}")


if __name__ == "__main__":
    heading("Case", "Seconds", "Peak MB", "")
    with tempfile.TemporaryDirectory() as scratch:
        huge_file(Path(scratch))
        many_failures(Path(scratch))
        green_run(Path(scratch), "pull_request")
        green_run(Path(scratch), "push")
