# shellcheck shell=bash

# Copies the recorder into $1.
copy_recorder() {
    # Under a name of its own, so that it cannot collide with a version that the project has installed.
    mkdir -p "$1/_flaky_numeric_recorder" &&
        cp "$OURS"/bot/flaky_numeric/probe/*.py "$1/_flaky_numeric_recorder" &&
        cp "$OURS/bot/flaky_numeric/probe/loader.py" "$1/tabnanny.py"
}

# Sets the variables through which pytest loads the recorder in $1. `probe/loader.py` says how.
load_recorder() {
    export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$1
    export PYTEST_PLUGINS=${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}tabnanny
}
