"""Reads the repository's own actions and documented workflows."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ACTIONS = ("action.yml", "report/action.yml", "run/action.yml", "record/action.yml", "rerun/action.yml")


def action(path):
    return yaml.safe_load((ROOT / path).read_text(encoding="utf-8"))


def workflows():
    """Return the text of each workflow in the README and the docs, by `page: name`."""
    return {
        f"{page.stem}: {text.splitlines()[0].removeprefix('name: ')}": text
        for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
        for text in re.findall(r"^```yaml\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    }
