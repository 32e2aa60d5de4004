#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=steps/common.sh
source "$GITHUB_ACTION_PATH/../steps/common.sh"
# shellcheck source=steps/recorder.sh
source "$OURS/steps/recorder.sh"

folder=$(new_folder)
chmod a+rx "$folder"
add_recorder "$folder"

leg=${LEG:-null}
{
    echo "PYTHONPATH=$PYTHONPATH"
    echo "PYTEST_PLUGINS=$PYTEST_PLUGINS"
    echo "FLAKY_NUMERIC_RUNNER_LABELS=${RUNNER_LABELS//[$'\r\n']/,}"
    [[ $leg == null ]] || echo "FLAKY_NUMERIC_LEG=${leg//[$'\r\n']/}"
} >>"$GITHUB_ENV"
