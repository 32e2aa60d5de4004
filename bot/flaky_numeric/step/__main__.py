"""Saves the test command's results for the actions, and prints how the command ended.

The arguments are `PRIVATE RESULTS IDENTITY CODE ENDED_BY FILES COMMAND...`, where IDENTITY is a report as
JSON. The output is `green`, `red`, `failed` or `retried`, then a space, and the folder that has the results
if they could be saved.
"""

import json
import sys
from pathlib import Path

from flaky_numeric.step.outline import NOT_SAVED, Ran, read_outline


def _annotate(level: str, text: str) -> None:
    message = text.replace("`", "").replace("%", "%25").replace("##[", "## [")
    print(f"::{level} title=flaky-numeric::{message}", file=sys.stderr)


private, results, identity, code, ended_by, files, *command = sys.argv[1:]
patterns = [line.strip() for line in files.splitlines() if line.strip()]
outline = read_outline(Ran(command, int(code), ended_by, patterns), Path(private))
places = (results, f"{private}/results")
saved = next((place for place in places if outline.save(Path(place), json.loads(identity))), "")
for gap in outline.gaps:
    _annotate("error", gap)
for notice in outline.notices if saved else [NOT_SAVED]:
    _annotate("warning", notice)
if outline.has_failures and not ended_by:
    print("failed" if any(session.failed for session in outline.sessions) else "retried", saved)
else:
    print("green" if outline.is_green else "red", saved)
