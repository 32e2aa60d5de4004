#!/usr/bin/env bash
# Turns the action's inputs into the command's arguments.
set -euo pipefail
# shellcheck source=steps/common.sh
source "$GITHUB_ACTION_PATH/../steps/common.sh"

[[ $INPUT_REPORT == /* ]] && report=$INPUT_REPORT || report=$PWD/$INPUT_REPORT
output report "$report"
INPUT_JOB=$(job_name "$INPUT_JOB")
if [[ $report != *.xml ]]; then
    mkdir -p "${report%/*}"
    write_missing_report "$report" "$INPUT_JOB" "The rerun step gave no results. Its log says why."
fi

# Without the program, a green job must stay green.
if [[ ! $INPUT_PROGRAM ]]; then
    outline=$INPUT_HOME/flaky-numeric-report.json
    cp "$report" "$outline"
    python=$(find_python 8 "$INPUT_PYTHON") || exit 2
    next=$("$python" -I -S -B "$OURS/steps/launch.py" "" flaky_numeric.step "$INPUT_HOME" "$INPUT_HOME" 0 "" "$INPUT_FILES")
    [[ $next == green || ($next == red && $INPUT_FAIL_ON == nothing) ]] || exit 2
    exec cp "$outline" "$report"
fi

collect_options share base base-setup base-python budget trial-timeout python pytest-args launcher devices \
    runner command fail-on job
arguments+=("--json=$INPUT_REPORT" --)
while read -r pattern; do
    if [[ $pattern ]]; then arguments+=("$pattern"); fi
done <<<"${INPUT_FILES//$'\r'/}"
exec "$INPUT_PROGRAM" triage "${arguments[@]}"
