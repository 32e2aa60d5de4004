name: flaky-numeric record
description: >-
  Switches the recorder on for the job's later pytest runs that write a JUnit file. It installs nothing.

inputs:
  runner_labels:
    description: This job's runner labels, with commas between. Its failures are rerun on such a runner.
    default: ""

runs:
  using: composite
  steps:
    - name: Switch the recorder on
      shell: bash
      env:
        RUNNER_LABELS: ${{ inputs.runner_labels }}
        LEG: ${{ toJSON(matrix) }}
      run: bash "$GITHUB_ACTION_PATH/../bot/actions/record.sh"
