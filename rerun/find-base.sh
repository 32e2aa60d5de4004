#!/usr/bin/env bash
# Sets the output `commit` to the base, and fetches it if the checkout lacks it.
set -euo pipefail

from_event() {
    if [[ $PULL_BASE ]]; then
        # GitHub tests a merge commit. Its first parent can be newer than the event's base.
        local parents
        parents=$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')
        if [[ ${parents#*$'\n'} == "$PULL_HEAD" ]]; then echo "${parents%%$'\n'*}"; else echo "$PULL_BASE"; fi
    elif [[ $QUEUE_BASE ]]; then
        echo "$QUEUE_BASE"
    elif [[ $BEFORE_PUSH =~ [1-9a-f] ]]; then
        echo "$BEFORE_PUSH"
    fi
}

fetch() {
    local depth=()
    [[ $(git rev-parse --is-shallow-repository) == true ]] && depth=(--depth=1)
    GIT_TERMINAL_PROMPT=0 git fetch --quiet --no-tags ${depth[@]+"${depth[@]}"} -- origin "$1"
}

# Through the environment, so that the token is left in no file and no command line.
fetch_with_token() {
    GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="http.$GITHUB_SERVER_URL/.extraheader" \
        GIT_CONFIG_VALUE_0="Authorization: Basic $(printf 'x-access-token:%s' "$FETCH_TOKEN" | base64 | tr -d '\n')" \
        fetch "$1"
}

case $BASE in
    none | "") exit ;;
    auto) revision=$(from_event) ;;
    *) revision=$BASE ;;
esac
[[ $revision ]] || exit 0

if commit=$(git rev-parse --quiet --verify --end-of-options "$revision^{commit}"); then
    echo "commit=$commit" >>"$GITHUB_OUTPUT"
elif fetch "$revision" 2>/dev/null || fetch_with_token "$revision"; then
    echo "commit=$(git rev-parse FETCH_HEAD)" >>"$GITHUB_OUTPUT"
elif [[ $BASE == auto && $GITHUB_EVENT_NAME == push ]]; then
    echo "::warning title=flaky-numeric::The commit before this push cannot be fetched, so no base is compared."
else
    # Going on would judge a change by the laxer rules for a run with no base.
    echo "::error title=flaky-numeric::The base cannot be fetched. Check out with fetch-depth: 0, or set base: none."
    exit 2
fi
