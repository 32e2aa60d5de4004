# shellcheck shell=bash
# Ends what the test command started. `runners/process/kill.py` does more for trials, but needs psutil.

# A runner kills a step 10 s after its first signal. Interrupted, pytest prints where it was, and writes JUnit.
TENTHS_TO_UNWIND=30

# Prints the processes whose FLAKY_NUMERIC_STEP is $1, on Linux. torchrun's workers are in sessions of their own.
marked() { grep -lszxF "FLAKY_NUMERIC_STEP=$1" /proc/[0-9]*/environ | cut -d/ -f3 || true; }

# Interrupts the command's processes, kills those that stay, and removes their build locks.
# $1 is their FLAKY_NUMERIC_STEP, and $2 the command's process group if it may still run.
end_processes() {
    local group=${2:+-$2} processes tenth locks still_held lock
    # The group is signalled only if no process is marked: a second SIGINT would break off pytest's report.
    processes=$(marked "$1")
    # shellcheck disable=SC2086
    kill -INT -- ${processes:-$group} 2>/dev/null || true
    for ((tenth = 0; tenth < TENTHS_TO_UNWIND; tenth++)); do
        processes=$(marked "$1")
        [[ $processes ]] || { [[ $group ]] && kill -0 -- "$group" 2>/dev/null; } || return 0
        sleep 0.1
    done
    # A stopped process cannot take a lock between the search for locks and its death.
    # shellcheck disable=SC2086
    kill -STOP -- $processes 2>/dev/null || true
    # shellcheck disable=SC2086
    locks=$(locks_held_by $processes)
    # shellcheck disable=SC2086
    kill -KILL -- $processes $group 2>/dev/null || true
    sleep 0.1
    # shellcheck disable=SC2046
    still_held=$(locks_held_by $(marked "$1"))
    while IFS= read -r lock; do
        if [[ $lock ]] && ! grep -qxF -- "$lock" <<<"$still_held"; then remove_lock "$lock"; fi
    done <<<"$locks"
}

# Every later build of `cpp_extension` would wait for a killed build's lock. The rules for removing one are
# those of `runners/process/build_locks.py`.

# Prints "IDENTITY PATH" for each empty lock that one of the given processes has open, and is older than.
locks_held_by() {
    local process started descriptor path
    for process; do
        started=$(start_of "$process") || continue
        for descriptor in /proc/"$process"/fd/*; do
            path=$(readlink "$descriptor") || continue
            [[ $path =~ /lock(_[^/]+)?$ && -f $descriptor && ! -s $descriptor ]] || continue
            # A process's start is known only to the second.
            if [[ $(stat -L -c %Y "$descriptor") -ge $((started - 1)) ]]; then
                printf '%s %s\n' "$(identity_of "$descriptor")" "$path"
            fi
        done
    done 2>/dev/null
}

# Prints when process $1 started, in seconds since the epoch.
start_of() {
    local status fields booted ticks
    status=$(cat /proc/"$1"/stat) && booted=$(grep '^btime ' /proc/stat) && ticks=$(getconf CLK_TCK) || return
    # The process's name, in brackets, may have spaces.
    read -ra fields <<<"${status##*) }"
    echo $((${booted#btime } + fields[19] / ticks))
}

# Prints one word that tells file $1 from a later one at its path.
identity_of() { stat -L -c %i:%y "$1" | tr -d ' '; }

# Removes the lock "IDENTITY PATH" in $1, if it is still that file and nobody has an `flock` on it.
remove_lock() {
    local path=${1#* }
    [[ -f $path ]] || return 0
    # The lock is given by its descriptor, since `flock` would create a path that is gone.
    # shellcheck disable=SC2094
    { flock -n 9 && [[ $(identity_of "$path") == "${1%% *}" ]] && rm -f -- "$path"; } 2>/dev/null 9<"$path" || true
}
