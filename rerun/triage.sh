#!/usr/bin/env bash
# Turns the action's inputs into the command's arguments.
set -euo pipefail

arguments=("--json=$INPUT_REPORT")
for option in share base base-setup base-python budget trial-timeout python pytest-args launcher devices \
    runner command fail-on job; do
    variable=INPUT_$(tr 'a-z-' 'A-Z_' <<<"$option")
    [[ ${!variable} ]] && arguments+=("--$option=${!variable}")
done
while read -r arm; do
    [[ $arm ]] && arguments+=("--arm=$arm")
done <<<"${INPUT_ARMS//$'\r'/}"
arguments+=(--)
while read -r pattern; do
    [[ $pattern ]] && arguments+=("$pattern")
done <<<"${INPUT_FILES//$'\r'/}"

[[ $INPUT_REPORT == /* ]] && report=$INPUT_REPORT || report=$PWD/$INPUT_REPORT
echo "report=${report//$'\n'/}" >>"$GITHUB_OUTPUT"
exec "$RUNNER_TEMP/flaky-numeric/bin/python" -I -m flaky_numeric triage "${arguments[@]}"
