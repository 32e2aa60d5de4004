# shellcheck shell=bash
# Holds the functions that the composite actions share. They need only bash 3.2 and the POSIX tools.

# shellcheck disable=SC2034  # For the scripts that source this one.
OURS=$(cd "$GITHUB_ACTION_PATH/.." && pwd)

warn() { echo "::warning title=flaky-numeric::$1" >&2; }

output() { echo "$1=${2//[$'\r\n']/}" >>"$GITHUB_OUTPUT"; }

# Makes a temporary folder and prints its path.
# The runner empties its own temporary folder after a job, but cannot remove what a container's root left there.
new_folder() {
    local parent=${TMPDIR:-/tmp}
    if [[ -O $RUNNER_TEMP ]]; then parent=$RUNNER_TEMP; fi
    mktemp -d "$parent/flaky-numeric.XXXXXXXX"
}

# Prints the first of the given interpreters, or else of those on the PATH, that is at least Python 3.$1.
find_python() {
    local minor=$1 python
    shift
    for python in "$@" python3 python python3.{14,13,12,11,10}; do
        if [[ $python ]] && "$python" -I -S -c "import sys; sys.exit(sys.version_info < (3, $minor))" 2>/dev/null; then
            command -v "$python"
            return
        fi
    done
    return 1
}

# Prints a name for this use of the action. It is the same in every attempt, and differs between a matrix's legs.
job_name() {
    local sum
    sum=$(printf '%s\n' "$@" | cksum)
    printf '%s %08x' "${GITHUB_JOB//[^A-Za-z0-9_-]/_}" "${sum%% *}"
}

# Prints the report that stands if nothing replaces it. $1 is the job's name, and $2 says what is missing.
missing_report() {
    local commit
    commit=$(git rev-parse HEAD 2>/dev/null || git --git-dir="$GITHUB_WORKSPACE/.git" rev-parse HEAD 2>/dev/null) &&
        commit="\"$commit\"" || commit=null
    printf '{"schema": 1, "job": "%s", "attempt": %d, "run": %d, "commit": %s, "unread": ["%s"], "warnings": ["%s"]}\n' \
        "$1" "${GITHUB_RUN_ATTEMPT:-1}" "${GITHUB_RUN_ID:-0}" "$commit" "$1" "$2"
}

wants_patches() { [[ ${INPUT_FIX:-} == [Tt]rue || ${INPUT_FIX:-} == TRUE ]]; }

# Sets `arguments` to the command's options for the given inputs, and for `arms` and `fix`.
collect_options() {
    local option variable arm
    arguments=()
    for option in "$@"; do
        variable=INPUT_$(tr 'a-z-' 'A-Z_' <<<"$option")
        if [[ ${!variable} ]]; then arguments+=("--$option=${!variable}"); fi
    done
    if wants_patches; then arguments+=(--fix); fi
    while read -r arm; do
        if [[ $arm ]]; then arguments+=("--arm=$arm"); fi
    done <<<"${INPUT_ARMS//$'\r'/}"
}
