name: flaky-numeric rerun
description: >-
  Reruns the failures in JUnit files as controlled experiments, in the project's own interpreter, and
  writes a report. It installs nothing into the project's environment.

inputs:
  files:
    description: JUnit files, folders or globs, one to a line.
    required: true
  share:
    description: The share of the failures to take, from the root action's matrix. Empty takes all.
    default: ""
  base:
    description: The revision to compare with. auto takes it from the event, and none compares with nothing.
    default: auto
  base_setup:
    description: A command that builds the base, in its worktree.
    default: ""
  base_python:
    description: An interpreter in which the base is installed.
    default: ""
  budget:
    description: Seconds for all trials.
    default: "900"
  fix:
    description: Whether to write a patch for each proven flake, and verify it by rerun.
    default: "false"
  trial_timeout:
    description: Seconds for one trial. Empty derives it from the budget and the tests' times in CI.
    default: ""
  python:
    description: The project's interpreter. Empty takes the one that the record names, or else the one on the PATH.
    default: ""
  pytest_args:
    description: Options that the tests need.
    default: ""
  launcher:
    description: A prefix through which trials are run, such as srun -G1.
    default: ""
  devices:
    description: How many GPUs to use side by side.
    default: "1"
  arms:
    description: Variations to measure under, as NAME:VARIABLE=VALUE, one to a line.
    default: ""
  runner:
    description: What runs the tests, if not pytest. One of gtest, ctest, nextest, cargo and command.
    default: ""
  command:
    description: That runner's program, or the template for command.
    default: ""
  report:
    description: Where to write the JSON report.
    default: flaky-numeric-report.json
  fail_on:
    description: What fails the step. One of nothing, introduced, real and any. On the default branch, introduced is real.
    default: nothing
  working_directory:
    description: The project's root. The other paths are relative to it.
    default: .
  github_token:
    description: Only for finding and fetching the base. No test sees it.
    default: ${{ github.token }}

outputs:
  report:
    description: The report's absolute path.
    value: ${{ steps.triage.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install flaky-numeric apart from the project, and find the base
      id: prepare
      shell: bash
      working-directory: ${{ inputs.working_directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_FAIL_ON: ${{ inputs.fail_on }}
        INPUT_FIX: ${{ inputs.fix }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github_token }}
      run: bash "$GITHUB_ACTION_PATH/../bot/actions/prepare.sh"

    - name: Rerun the failures
      id: triage
      shell: bash
      working-directory: ${{ inputs.working_directory }}
      # The prefix INPUT_ keeps these out of the tests' environment.
      env:
        INPUT_PROGRAM: ${{ steps.prepare.outputs.program }}
        INPUT_HOME: ${{ steps.prepare.outputs.home }}
        INPUT_FILES: ${{ inputs.files }}
        INPUT_SHARE: ${{ inputs.share }}
        INPUT_BASE: ${{ steps.prepare.outputs.commit }}
        INPUT_BASE_SETUP: ${{ inputs.base_setup }}
        INPUT_BASE_PYTHON: ${{ inputs.base_python }}
        INPUT_BUDGET: ${{ inputs.budget }}
        INPUT_FIX: ${{ inputs.fix }}
        INPUT_TRIAL_TIMEOUT: ${{ inputs.trial_timeout }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_PYTEST_ARGS: ${{ inputs.pytest_args }}
        INPUT_LAUNCHER: ${{ inputs.launcher }}
        INPUT_DEVICES: ${{ inputs.devices }}
        INPUT_ARMS: ${{ inputs.arms }}
        INPUT_RUNNER: ${{ inputs.runner }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_REPORT: ${{ inputs.report }}
        INPUT_FAIL_ON: ${{ steps.prepare.outputs.fail_on || inputs.fail_on }}
        INPUT_JOB: ${{ github.job }} ${{ inputs.share || strategy.job-index }} ${{ inputs.working_directory }} ${{ inputs.report }}
      # exec, so that a cancelled job's signal arrives and the report is still written.
      run: exec bash "$GITHUB_ACTION_PATH/../bot/actions/rerun.sh"

    - name: Remove the installation
      if: ${{ always() && steps.prepare.outputs.home }}
      shell: bash
      env:
        INSTALLATION: ${{ steps.prepare.outputs.home }}
      run: rm -rf "$INSTALLATION"
