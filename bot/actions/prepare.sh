#!/usr/bin/env bash
# Installs flaky-numeric and finds the base. If both work, the outputs `program` and `commit` name them,
# and `fail_on` is that input as it holds for this event.
# It never fails: the tests' own result must stand.
set -euo pipefail
# shellcheck source=bot/actions/common.sh
source "$GITHUB_ACTION_PATH/../bot/actions/common.sh"
# shellcheck source=bot/actions/install.sh
source "$OURS/bot/actions/install.sh"

if ! { home=$(new_folder) && output home "$home"; }; then
    rm -rf "$home"
    warn "Nothing is rerun or scanned, because the temporary folder has no room."
    exit 0
fi
lock=triage
if wants_patches; then lock=fix; fi
INPUT_GITHUB_TOKEN='' install_into "$home" "$lock" "$INPUT_PYTHON" || exit 0
if "$home/flaky-numeric" find-base; then
    output program "$home/flaky-numeric" || true
else
    # Going on would judge a change by the laxer rules for a run with no base.
    warn "Nothing is rerun or scanned, because the base was not found. The line above says why."
fi
