#!/usr/bin/env bash
set -euo pipefail

# Under a name of its own, so that it cannot collide with a version that the project has installed.
package=_flaky_numeric_recorder
folder="$RUNNER_TEMP/flaky-numeric-recorder"
mkdir -p "$folder/$package"
cp "$GITHUB_ACTION_PATH"/../bot/flaky_numeric/probe/*.py "$folder/$package"

{
    echo "PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$folder"
    echo "PYTEST_PLUGINS=${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}$package.autorecord"
    echo "FLAKY_NUMERIC_RUNNER_LABELS=${RUNNER_LABELS//[$'\r\n']/,}"
} >>"$GITHUB_ENV"
