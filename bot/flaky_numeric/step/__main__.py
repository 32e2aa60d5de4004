"""For the actions: `PRIVATE RESULTS CODE ENDED_BY FILES COMMAND...`. It prints what is to happen next."""

import sys
from pathlib import Path

from flaky_numeric.step.outline import Ran, write_outline

private, results, code, ended_by, files, *command = sys.argv[1:]
patterns = [line.strip() for line in files.splitlines() if line.strip()]
outline = write_outline(Ran(command, int(code), ended_by, patterns), Path(private), Path(results))
for gap in outline.gaps:
    message = gap.replace("`", "").replace("%", "%25").replace("##[", "## [")
    print(f"::error title=flaky-numeric::{message}", file=sys.stderr)
print("green" if outline.is_green else "triage" if outline.has_failures and not ended_by else "red")
