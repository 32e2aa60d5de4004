#!/usr/bin/env bash
# Runs the user's command with the recorder on, and leaves its results in a folder. It installs nothing.
# The output `next` is green, red, or triage where there are failures to explain.
set -euo pipefail
# shellcheck source=steps/common.sh
source "$GITHUB_ACTION_PATH/../steps/common.sh"
# shellcheck source=steps/recorder.sh
source "$OURS/steps/recorder.sh"

# A runner kills this step 10 s after its first signal. Interrupted, pytest prints where it was, and writes JUnit.
TENTHS_TO_UNWIND=30

refuse() {
    echo "::error title=flaky-numeric::$1"
    exit 2
}

begin_results() {
    mkdir -p "$results"
    echo '*' >"$results/.gitignore"
    write_missing_report "$results/flaky-numeric-report.json" "$job" "$1"
}

start_command() {
    # Job control gives each its own process group, and leaves SIGINT alone.
    set -m
    (
        unset "${!FLAKY_NUMERIC_INPUT_@}"
        add_recorder "$private/injected"
        export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:+$PYTEST_ADDOPTS }'--junitxml=$private/unrecorded.xml'"
        FLAKY_NUMERIC_RUN=$private FLAKY_NUMERIC_STEP=$private exec "${test_command[@]}"
    ) </dev/null &
    tests=$!
    if [[ $FLAKY_NUMERIC_INPUT_TIMEOUT ]]; then
        (sleep "$FLAKY_NUMERIC_INPUT_TIMEOUT" && kill -USR1 $$) >/dev/null 2>&1 &
        watchdog=$!
        disown "$watchdog"
    fi
    set +m
}

end_command() {
    local tenth
    signal_all INT
    for ((tenth = 0; tenth < TENTHS_TO_UNWIND; tenth++)); do
        kill -0 -- "-$tests" 2>/dev/null || [[ $(marked) ]] || return 0
        sleep 0.1
    done
    signal_all KILL
}

# Those of the command's processes that Linux shows. torchrun's workers are in sessions of their own.
marked() { grep -lszxF "FLAKY_NUMERIC_STEP=$private" /proc/[0-9]*/environ | cut -d/ -f3 || true; }

signal_all() {
    local process
    # Each only once: a second SIGINT would break off pytest's report.
    for process in $(marked); do kill "-$1" "$process" 2>/dev/null || true; done
    if [[ $1 == KILL || ! -d /proc ]]; then kill "-$1" -- "-$tests" 2>/dev/null || true; fi
}

[[ ${FLAKY_NUMERIC_INPUT_RUN//[[:space:]]/} ]] || refuse "The input run is empty. Give it the test command."
[[ $FLAKY_NUMERIC_INPUT_TIMEOUT =~ ^([1-9][0-9]*)?$ ]] || refuse "The input timeout must be a whole number of seconds."
[[ $FLAKY_NUMERIC_INPUT_SHELL == *'{0}'* ]] || refuse "The input shell needs {0}, as in: bash -el {0}"

private=$(new_folder)
job=$(job_name "$FLAKY_NUMERIC_INPUT_LEG" "$FLAKY_NUMERIC_INPUT_RUN")
# In the project if that can be written to, since a printed command may name these files.
[[ -w . ]] && results=$PWD/flaky-numeric-results-${private##*.} || results=$private/results
output private "$private"
output results "$results"
output job "$job"
# The random part is for two calls of one reusable workflow, which look alike from within.
output artifact "flaky-numeric-${job// /-}-${GITHUB_RUN_ATTEMPT:-1}-${private##*.}"
begin_results "The test step was killed before it gave its results."

printf '%s\n' "$FLAKY_NUMERIC_INPUT_RUN" >"$private/command.sh"
read -ra test_command <<<"$FLAKY_NUMERIC_INPUT_SHELL"
for index in "${!test_command[@]}"; do
    if [[ ${test_command[index]} == '{0}' ]]; then test_command[index]=$private/command.sh; fi
done

code=0 ended_by='' watchdog=''
trap 'ended_by=cancellation' INT TERM HUP
trap 'ended_by=timeout' USR1
start_command
wait "$tests" || code=$?
if [[ $watchdog ]]; then kill -- "-$watchdog" 2>/dev/null || true; fi
if [[ $ended_by ]]; then end_command; fi
output code "$code"

# Again, since the command may have cleaned the workspace.
begin_results "The results were not read, which takes Python 3.8 or later."
# A job that activates its environment in the command may have no other Python.
of_tests=$(sed -n 's/^{"python": "\([^"\\]*\)".*/\1/p' "$private"/sessions/*/handover.json 2>/dev/null | sed -n 1p) || true
output python "$of_tests"
if ! next=$(python=$(find_python 8 "$of_tests") && "$python" -I -S -B "$OURS/steps/launch.py" "" flaky_numeric.step \
    "$private" "$results" "$code" "$ended_by" "$FLAKY_NUMERIC_INPUT_FILES" "${test_command[@]}"); then
    warn "The results were not read, which takes Python 3.8 or later. The tests' own result stands."
    next=unread
fi
output next "$next"
[[ $next == triage ]] || rm -rf "$private/sessions"
