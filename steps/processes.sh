# shellcheck shell=bash
# Ends what the test command started. `trials/family.py` does more for trials, but needs psutil.

# A runner kills a step 10 s after its first signal. Interrupted, pytest prints where it was, and writes JUnit.
TENTHS_TO_UNWIND=30

# The processes whose FLAKY_NUMERIC_STEP is $1, on Linux. torchrun's workers are in sessions of their own.
marked() { grep -lszxF "FLAKY_NUMERIC_STEP=$1" /proc/[0-9]*/environ | cut -d/ -f3 || true; }

# $1 is the mark, and $2 the command's process group if it may still run.
end_processes() {
    local group=${2:+-$2} processes tenth locks lock
    # Not the group as well: a second SIGINT would break off pytest's report.
    processes=$(marked "$1")
    # shellcheck disable=SC2086
    kill -INT -- ${processes:-$group} 2>/dev/null || true
    for ((tenth = 0; tenth < TENTHS_TO_UNWIND; tenth++)); do
        processes=$(marked "$1")
        [[ $processes ]] || { [[ $group ]] && kill -0 -- "$group" 2>/dev/null; } || return 0
        sleep 0.1
    done
    locks=$(for process in $processes; do readlink /proc/"$process"/fd/* || true; done | grep -E '/lock(_[^/]+)?$') || true
    # shellcheck disable=SC2086
    kill -KILL -- $processes $group 2>/dev/null || true
    # Every later build of `cpp_extension` would wait for such a file. It is empty, and not held by `flock`.
    sleep 0.1
    while read -r lock; do
        if [[ -f $lock && ! -s $lock ]]; then flock --nonblock "$lock" rm -f "$lock" || true; fi
    done <<<"$locks"
}
