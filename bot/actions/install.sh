# shellcheck shell=bash
# Installs the libraries of flaky-numeric beside the project's environment.

# Installs the libraries of the lock file $2 into the folder $1, and leaves the program $1/flaky-numeric there.
# Further arguments are interpreters to prefer. Nothing is built, and no environment is changed.
install_into() {
    local home=$1 lock=$OURS/bot/actions/locks/$2.txt python
    shift 2
    if ! python=$(find_python 10 "$@"); then
        warn "flaky-numeric needs Python 3.10 or later, and found none."
        return 1
    fi
    if ! install_packages "$python" "$home" --quiet --no-deps --require-hashes --only-binary :all: \
        --target "$home/packages" --requirement "$lock" >&2; then
        warn "The libraries of flaky-numeric could not be installed. That needs pip, venv or uv, and a package index or wheels in PIP_FIND_LINKS."
        return 1
    fi
    printf '#!/usr/bin/env bash\nexec %q -I -S -B %q %q flaky_numeric "$@"\n' \
        "$python" "$OURS/bot/actions/launch.py" "$home/packages" >"$home/flaky-numeric" &&
        chmod +x "$home/flaky-numeric"
}

# Installs with the interpreter $1, from the folder $2, by pip, a venv's pip or uv. The rest are pip's arguments.
install_packages() (
    python=$1 home=$2
    shift 2
    # An image's constraints are meant for its own environment, and may contradict the lock file.
    export PIP_CONSTRAINT=/dev/null PIP_REQUIRE_VIRTUALENV=false PIP_USER=false PIP_ROOT_USER_ACTION=ignore
    export PIP_DISABLE_PIP_VERSION_CHECK=true PIP_RETRIES=${PIP_RETRIES:-2}
    unset UV_CONSTRAINT UV_OVERRIDE
    cd "$home" || exit
    if "$python" -I -c "import pip" 2>/dev/null; then
        "$python" -I -m pip install "$@"
    elif "$python" -I -m venv "$home/pip" >/dev/null 2>&1; then
        "$home/pip/bin/python" -I -m pip install "$@"
    else
        uv pip install --python "$python" "$@"
    fi
)
