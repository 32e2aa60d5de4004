#!/usr/bin/env bash
# Runs the user's command with the recorder on, and leaves its results in a folder. It installs nothing.
# The output `next` is green, red, triage where there are failures to explain, or scan for green tests to scan.
# It is unsaved for failures whose files found no room, and unread where only the exit code is known.
set -euo pipefail
# shellcheck source=bot/actions/common.sh
source "$GITHUB_ACTION_PATH/../bot/actions/common.sh"
# shellcheck source=bot/actions/recorder.sh
source "$OURS/bot/actions/recorder.sh"
# shellcheck source=bot/actions/processes.sh
source "$OURS/bot/actions/processes.sh"

OWN_JUNIT='(--|no:)junit-?xml'

refuse() {
    echo "::error title=flaky-numeric::$1"
    exit 2
}

# Sets `private` to a new folder with the command and the recorder. Fails where the temporary folder has no room.
make_private() {
    private=$(new_folder) &&
        printf '%s\n' "$FLAKY_NUMERIC_INPUT_RUN" >"$private/command.sh" &&
        copy_recorder "$private/injected" &&
        touch "$private/nothing-lost" "$private/nothing-failed"
}

# Sets `results` to a folder with the report that says $1, or to nothing where no disk has room for that.
begin_results() {
    # The folder lies in the project if that can be written to, since a printed command may name these files.
    for results in "$PWD/flaky-numeric-results-${private##*.}" "$private/results"; do
        mkdir -p "$results" && echo '*' >"$results/.gitignore" &&
            missing_report "$job" "$1" >"$results/flaky-numeric-report.json" && return
        rm -rf "$results"
    done 2>/dev/null
    results=''
}

# Sets `test_command` to the shell's words, for the script $1.
name_script() {
    local index
    eval "test_command=($shell)"
    for index in "${!test_command[@]}"; do
        test_command[index]=${test_command[index]//'{0}'/$1}
    done
}

switch_recorder_on() {
    load_recorder "$private/injected"
    # A pytest that cannot load the recorder is asked for JUnit, unless the project has its own setting for that.
    if ! [[ ${PYTEST_ADDOPTS:-} =~ $OWN_JUNIT ]] &&
        ! grep -qsE "$OWN_JUNIT" "$private/command.sh" pytest.{ini,toml} pyproject.toml setup.cfg tox.ini; then
        export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:+$PYTEST_ADDOPTS }'--junitxml=$private/unrecorded.xml'"
    fi
    export FLAKY_NUMERIC_RUN=$private
}

start_command() {
    # Job control gives the command and the watcher a process group each, and leaves SIGINT alone.
    set -m
    (
        # The command's outputs must not replace the action's, which say what is uploaded and removed.
        export GITHUB_OUTPUT=/dev/null FLAKY_NUMERIC_STEP=$mark
        if [[ $private ]]; then
            switch_recorder_on
        else
            # A pipe needs no room.
            exec 9< <(printf '%s\n' "$FLAKY_NUMERIC_INPUT_RUN")
        fi
        unset "${!FLAKY_NUMERIC_INPUT_@}"
        exec "${test_command[@]}"
    ) </dev/null &
    tests=$!
    keep_watch >/dev/null 2>&1 &
    watcher=$!
    disown "$watcher"
    set +m
}

# Signals this script when the timeout is up, and clears up if this script is killed.
keep_watch() {
    local deadline=$((SECONDS + ${FLAKY_NUMERIC_INPUT_TIMEOUT:-10 ** 9}))
    while kill -0 $$; do
        if ((SECONDS > deadline)); then
            kill -USR1 $$
            deadline=$((10 ** 9))
        fi
        sleep 0.5
    done
    end_processes "$mark" "$tests"
    if [[ $private ]]; then rm -rf "$private/sessions"; fi
}

# Finishes the action at once, when the later steps cannot be told what to do. $1 stands for the output `next`.
finish_now() {
    PRIVATE=$private RESULTS=$results INSTALLATION='' NEXT=$1 CODE=$code PROGRAM='' \
        FAIL_ON=$FLAKY_NUMERIC_INPUT_FAIL_ON exec bash "$OURS/bot/actions/run-finish.sh"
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

private='' results='' test_command=()
job=$(job_name "$FLAKY_NUMERIC_INPUT_LEG" "$FLAKY_NUMERIC_INPUT_RUN")
# The artifact's random part is for two calls of one reusable workflow, which look alike from within.
if make_private 2>/dev/null && output private "$private" && output job "$job" &&
    output artifact "flaky-numeric-${job// /-}-${GITHUB_RUN_ATTEMPT:-1}-${private##*.}"; then
    begin_results "The test step was killed before it gave its results."
    output results "$results" || true
    name_script "$private/command.sh"
else
    rm -rf "$private"
    private=''
    warn "The tests run unrecorded, and their own result stands: the temporary folder has no room."
    name_script /dev/fd/9
fi

code=0 ended_by='' mark=${private:-flaky-numeric.$$.$RANDOM$RANDOM}
trap 'ended_by=cancellation' INT TERM HUP
trap 'ended_by=timeout' USR1
start_command
wait "$tests" || code=$?
# The processes are ended after a crash too, since its workers would keep their hold on the GPU through the reruns.
if [[ $ended_by ]] || ((code > 128)); then end_processes "$mark" "$tests"; fi
kill -KILL -- "-$watcher" 2>/dev/null || true
[[ $private ]] || finish_now unread

# The folder is made again, since the command may have cleaned the workspace, or filled its disk.
begin_results "The results were not read, which takes Python 3.8 or later."
# A job that activates its environment in the command may have no other Python.
of_tests=$(sed -n 's/^{"python": "\([^"\\]*\)".*/\1/p' "$private"/sessions/*/handover.json 2>/dev/null | sed -n 1p) || true
if said=$(python=$(find_python 8 "$of_tests") && "$python" -I -S -B "$OURS/bot/actions/launch.py" "" flaky_numeric.step \
    "$private" "${results:-$private/results}" "$(missing_report "$job" "")" "$code" "$ended_by" \
    "$FLAKY_NUMERIC_INPUT_FILES" "${test_command[@]}"); then
    next=${said%% *} results=${said#* }
else
    warn "The results were not read, which takes Python 3.8 or later. The tests' own result stands."
    next=unread
fi
case $next in
    failed | retried) [[ $results ]] && next=triage || next=unsaved ;;
    green) if [[ $results && ${FLAKY_NUMERIC_INPUT_SCAN//0/} ]]; then next=scan; fi ;;
esac
[[ $next == triage || $next == scan ]] || rm -rf "$private/sessions"
# The runner has to write each later step's script.
rm -rf "$private/injected/_flaky_numeric_recorder"
if ! { output results "$results" && output code "$code" && output python "$of_tests" && output next "$next"; }; then
    warn "Nothing is rerun or uploaded, because the runner's temporary folder has no room."
    finish_now "$next"
fi
