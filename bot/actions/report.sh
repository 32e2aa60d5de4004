#!/usr/bin/env bash
# Installs flaky-numeric from its lock file, and runs the root action's entry point.
set -euo pipefail
# shellcheck source=bot/actions/common.sh
source "$GITHUB_ACTION_PATH/../bot/actions/common.sh"
# shellcheck source=bot/actions/install.sh
source "$OURS/bot/actions/install.sh"

home=$(new_folder)
trap 'rm -rf "$home"' EXIT
INPUT_GITHUB_TOKEN='' install_into "$home" action || exit 2
"$home/flaky-numeric" action
