#!/usr/bin/env bash
# Removes all that the action made, and gives the step its result unless the reruns have given it one.
set -euo pipefail
# shellcheck source=bot/actions/processes.sh
source "$GITHUB_ACTION_PATH/../bot/actions/processes.sh"

# Without a code, the test step was killed. What a command leaves running when it ends is the user's.
if [[ $PRIVATE && ! $CODE ]]; then end_processes "$PRIVATE"; fi
for folder in "$PRIVATE" "$RESULTS" "$INSTALLATION"; do
    if [[ $folder ]]; then rm -rf "$folder"; fi
done

if [[ $NEXT == red && $FAIL_ON != nothing ]]; then
    exit $((CODE ? CODE : 1))
elif [[ $NEXT == unread ]]; then
    exit "$CODE"
elif [[ $NEXT == unsaved || ($NEXT == triage && ! $PROGRAM) ]]; then
    # A retry leaves the tests' own exit code at 0.
    [[ $FAIL_ON != nothing ]] || exit "$CODE"
    exit $((CODE ? CODE : 1))
fi
