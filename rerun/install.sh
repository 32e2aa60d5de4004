#!/usr/bin/env bash
set -euo pipefail

home="$RUNNER_TEMP/flaky-numeric"
[[ -x $home/bin/flaky-numeric ]] && exit

# -I: the project's PYTHONPATH must not stand in for our dependencies.
if ! python3 -I -m venv "$home"; then
    echo "::error title=flaky-numeric::The rerun action needs python3, 3.10 or later, with its venv module."
    exit 2
fi
# pip builds in the source folder, which may be the user's checkout.
mkdir -p "$home/source"
cp -RL "$GITHUB_ACTION_PATH"/../{bot,pyproject.toml,README.md,LICENSE} "$home/source"
"$home/bin/python" -I -m pip install --quiet --disable-pip-version-check "$home/source"
