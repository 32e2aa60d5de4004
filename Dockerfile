ARG BASE=python:3.12-slim
FROM ${BASE}

# Only what the lock file names is installed, and nothing is built.
COPY bot/actions/locks/action.txt /opt/flaky-numeric/
RUN python3 -m venv /opt/flaky-numeric/python \
    && /opt/flaky-numeric/python/bin/pip install --quiet --no-cache-dir --disable-pip-version-check \
        --no-deps --require-hashes --only-binary :all: --requirement /opt/flaky-numeric/action.txt
COPY bot /opt/flaky-numeric/bot
COPY templates /opt/flaky-numeric/templates

# -I: the working directory is the user's checkout, and must not be imported from.
ENTRYPOINT ["/opt/flaky-numeric/python/bin/python", "-I", "/opt/flaky-numeric/bot/actions/launch.py", "", "flaky_numeric", "action"]
