# shellcheck shell=bash
# Makes a later pytest load the recorder, without installing anything.

# Copies the recorder into $1.
copy_recorder() {
    # The copy has a name of its own, so that it cannot collide with a version that the project has installed.
    mkdir -p "$1/_flaky_numeric_recorder" &&
        cp -R "$OURS/bot/flaky_numeric/probe/." "$1/_flaky_numeric_recorder" &&
        chmod -R u+w "$1/_flaky_numeric_recorder" &&
        cp "$OURS/bot/flaky_numeric/probe/startup/loader.py" "$1/tabnanny.py"
}

# Sets the variables through which pytest loads the recorder in $1. `probe/startup/loader.py` says how.
load_recorder() {
    export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$1
    export PYTEST_PLUGINS=${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}tabnanny
}
