#!/usr/bin/env bash
# Runs the user's command with the recorder on, and leaves its results in a folder. It installs nothing.
# The output `next` is green, red, triage where there are failures to explain, or scan for green tests to scan.
set -euo pipefail
# shellcheck source=steps/common.sh
source "$GITHUB_ACTION_PATH/../steps/common.sh"
# shellcheck source=steps/recorder.sh
source "$OURS/steps/recorder.sh"
# shellcheck source=steps/processes.sh
source "$OURS/steps/processes.sh"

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
        # For a pytest that cannot load the recorder. It must not override what the project says of JUnit.
        if ! grep -qsE '(--|no:)junit-?xml' "$private/command.sh" pytest.{ini,toml} pyproject.toml setup.cfg tox.ini - \
            <<<"${PYTEST_ADDOPTS:-}"; then
            export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:+$PYTEST_ADDOPTS }'--junitxml=$private/unrecorded.xml'"
        fi
        # Its outputs must not replace ours, which say what is uploaded and removed.
        export GITHUB_OUTPUT=$private/outputs FLAKY_NUMERIC_RUN=$private FLAKY_NUMERIC_STEP=$private
        exec "${test_command[@]}"
    ) </dev/null &
    tests=$!
    keep_watch >/dev/null 2>&1 &
    watcher=$!
    disown "$watcher"
    set +m
}

# Keeps the time, and clears up if this script is killed.
keep_watch() {
    local deadline=$((SECONDS + ${FLAKY_NUMERIC_INPUT_TIMEOUT:-10 ** 9}))
    while kill -0 $$; do
        if ((SECONDS > deadline)); then
            kill -USR1 $$
            deadline=$((10 ** 9))
        fi
        sleep 0.5
    done
    end_processes "$private" "$tests"
    rm -rf "$private/sessions"
}

case $FLAKY_NUMERIC_INPUT_SHELL in
    bash) shell='bash --noprofile --norc -eo pipefail {0}' ;;
    sh) shell='sh -e {0}' ;;
    *'{0}'*) shell=$FLAKY_NUMERIC_INPUT_SHELL ;;
    *) refuse "The input shell must be bash, sh, or a command with {0}, such as: bash -el {0}" ;;
esac
[[ ${FLAKY_NUMERIC_INPUT_RUN//[[:space:]]/} ]] || refuse "The input run is empty. Give it the test command."
[[ $FLAKY_NUMERIC_INPUT_TIMEOUT =~ ^([1-9][0-9]*)?$ ]] || refuse "The input timeout must be a whole number of seconds."
[[ $FLAKY_NUMERIC_INPUT_SCAN =~ ^[0-9]{0,6}$ ]] || refuse "The input scan must be a whole number of seconds."
[[ ${FLAKY_NUMERIC_INPUT_SCAN_SHARD:-1/1} =~ ^([1-9][0-9]{0,3})/([1-9][0-9]{0,3})$ && ${BASH_REMATCH[1]} -le ${BASH_REMATCH[2]} ]] ||
    refuse "The input scan_shard must be a shard's number, from 1, and how many there are, such as 2/4."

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
test_command=()
eval "test_command=($shell)"
for index in "${!test_command[@]}"; do
    test_command[index]=${test_command[index]//'{0}'/$private/command.sh}
done

code=0 ended_by=''
trap 'ended_by=cancellation' INT TERM HUP
trap 'ended_by=timeout' USR1
start_command
wait "$tests" || code=$?
# After a crash too, whose workers would keep their hold on the GPU through the reruns.
if [[ $ended_by ]] || ((code > 128)); then end_processes "$private" "$tests"; fi
kill -KILL -- "-$watcher" 2>/dev/null || true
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
if [[ $next == green && ${FLAKY_NUMERIC_INPUT_SCAN//0/} ]]; then next=scan; fi
output next "$next"
[[ $next == triage || $next == scan ]] || rm -rf "$private/sessions"
