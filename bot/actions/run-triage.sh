#!/usr/bin/env bash
# Turns the action's inputs into the arguments of the second half of `flaky-numeric run`.
set -euo pipefail
# shellcheck source=bot/actions/common.sh
source "$GITHUB_ACTION_PATH/../bot/actions/common.sh"

collect_options base base-setup base-python budget trial-timeout devices fail-on job scan scan-shard
arguments+=("--json=$INPUT_RESULTS/flaky-numeric-report.json" -- "$INPUT_PRIVATE" "$INPUT_RESULTS")
if [[ $INPUT_NEXT == triage ]]; then exec "$INPUT_PROGRAM" conclude "${arguments[@]}"; fi
exec "$INPUT_PROGRAM" conclude --only-scan "${arguments[@]}"
