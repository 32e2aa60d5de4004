#!/usr/bin/env bash
# Installs flaky-numeric from its lock file, and runs the root action's entry point.
set -euo pipefail
# shellcheck source=steps/common.sh
source "$GITHUB_ACTION_PATH/../steps/common.sh"
# shellcheck source=steps/install.sh
source "$OURS/steps/install.sh"

home=$(new_folder)
trap 'rm -rf "$home"' EXIT
INPUT_GITHUB_TOKEN='' install_into "$home" action || exit 2
"$home/flaky-numeric" action
