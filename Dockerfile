ARG BASE=python:3.12-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE /source/
COPY bot /source/bot
COPY templates /source/templates
RUN python3 -m venv /opt/flaky-numeric \
    && /opt/flaky-numeric/bin/pip install --quiet --no-cache-dir --disable-pip-version-check /source \
    && rm -r /source

# -I: the working directory is the user's checkout, and must not be imported from.
ENTRYPOINT ["/opt/flaky-numeric/bin/python", "-I", "-m", "flaky_numeric", "action"]
