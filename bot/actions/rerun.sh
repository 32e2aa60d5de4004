#!/usr/bin/env bash
# Turns the `rerun` action's inputs into the arguments of `flaky-numeric triage`.
set -euo pipefail
# shellcheck source=bot/actions/common.sh
source "$GITHUB_ACTION_PATH/../bot/actions/common.sh"

[[ $INPUT_REPORT == /* ]] && report=$INPUT_REPORT || report=$PWD/$INPUT_REPORT
output report "$report"
INPUT_JOB=$(job_name "$INPUT_JOB")
missing=$(missing_report "$INPUT_JOB" "The rerun step gave no results. Its log says why.")
if [[ $report != *.xml ]]; then
    mkdir -p "${report%/*}"
    echo "$missing" >"$report"
fi

# Without the program, a green job must stay green.
if [[ ! $INPUT_PROGRAM ]]; then
    python=$(find_python 8 "$INPUT_PYTHON") && [[ $report != *.xml ]] || exit 2
    # Where no folder could be made, nothing can be saved either.
    home=${INPUT_HOME:-/dev/null}
    said=$("$python" -I -S -B "$OURS/bot/actions/launch.py" "" flaky_numeric.step \
        "$home" "$home/results" "$missing" 0 "" "$INPUT_FILES")
    tests=${said%% *} results=${said#* }
    [[ $tests == green || ($tests != failed && $INPUT_FAIL_ON == nothing) ]] || exit 2
    if [[ $results ]]; then cp "$results/flaky-numeric-report.json" "$report"; fi
    exit 0
fi

collect_options share base base-setup base-python budget trial-timeout python pytest-args launcher devices \
    runner command fail-on job
arguments+=("--json=$INPUT_REPORT" --)
while read -r pattern; do
    if [[ $pattern ]]; then arguments+=("$pattern"); fi
done <<<"${INPUT_FILES//$'\r'/}"
exec "$INPUT_PROGRAM" triage "${arguments[@]}"
