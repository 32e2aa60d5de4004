#!/usr/bin/env bash
# Switches the recorder on for the job's later steps.
set -euo pipefail
# shellcheck source=bot/actions/common.sh
source "$GITHUB_ACTION_PATH/../bot/actions/common.sh"
# shellcheck source=bot/actions/recorder.sh
source "$OURS/bot/actions/recorder.sh"

if ! { folder=$(new_folder) && copy_recorder "$folder" 2>/dev/null; }; then
    rm -rf "$folder"
    warn "The tests will run unrecorded, because the temporary folder has no room."
    exit 0
fi
chmod a+rx "$folder"
load_recorder "$folder"

leg=${LEG:-null}
{
    echo "PYTHONPATH=$PYTHONPATH"
    echo "PYTEST_PLUGINS=$PYTEST_PLUGINS"
    echo "FLAKY_NUMERIC_RUNNER_LABELS=${RUNNER_LABELS//[$'\r\n']/,}"
    [[ $leg == null ]] || echo "FLAKY_NUMERIC_LEG=${leg//[$'\r\n']/}"
} >>"$GITHUB_ENV"
