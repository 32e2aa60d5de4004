name: flaky-numeric run
description: >-
  Runs your tests, reruns their failures as controlled experiments, and uploads the results for the report
  job. It is green if the tests are, or if every failure is a proven flake that the change did not bring.

inputs:
  run:
    description: The test command, as in a run step. pytest must be the last thing that it runs.
    required: true
  shell:
    description: bash, sh, or a command with {0} for the script's file. conda needs bash -el {0}.
    default: bash
  working_directory:
    description: The project's root, in which the command starts.
    default: .
  timeout:
    description: Seconds after which the command is ended, and the test that hung is named.
    default: ""
  files:
    description: JUnit files of tests that are out of the recorder's reach. One file, folder or glob to a line.
    default: ""
  fail_on:
    description: What fails the step. One of nothing, introduced, real and any. On the default branch, introduced is real.
    default: real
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
    description: Seconds for all that follows the tests, other than installing and scanning.
    default: "900"
  scan:
    description: Seconds for a scan of the tests that passed. Nothing that it finds fails the step. Empty means no scan.
    default: ""
  scan_shard:
    description: The part of those tests that this job scans, such as 2/4, where a matrix's jobs run the same ones.
    default: ""
  fix:
    description: Whether to write a patch for each proven flake, and verify it by rerun.
    default: "false"
  trial_timeout:
    description: Seconds for one trial. Empty derives it from the budget and the tests' times.
    default: ""
  devices:
    description: How many GPUs to use side by side.
    default: "1"
  arms:
    description: Variations to measure under, as NAME:VARIABLE=VALUE, one to a line.
    default: ""
  job:
    description: Tells apart two calls of one reusable workflow, so that one can be re-run without the other.
    default: ""
  github_token:
    description: Only for finding and fetching the base. No test sees it.
    default: ${{ github.token }}

outputs:
  artifact:
    description: The name of the artifact that holds the report, the JUnit files and the records.
    value: ${{ steps.tests.outputs.artifact }}

runs:
  using: composite
  steps:
    - name: Run the tests
      id: tests
      shell: bash
      working-directory: ${{ inputs.working_directory }}
      # The script takes these out of the environment before the command starts.
      env:
        FLAKY_NUMERIC_INPUT_RUN: ${{ inputs.run }}
        FLAKY_NUMERIC_INPUT_SHELL: ${{ inputs.shell }}
        FLAKY_NUMERIC_INPUT_TIMEOUT: ${{ inputs.timeout }}
        FLAKY_NUMERIC_INPUT_FILES: ${{ inputs.files }}
        FLAKY_NUMERIC_INPUT_FAIL_ON: ${{ inputs.fail_on }}
        FLAKY_NUMERIC_INPUT_SCAN: ${{ inputs.scan }}
        FLAKY_NUMERIC_INPUT_SCAN_SHARD: ${{ inputs.scan_shard }}
        FLAKY_NUMERIC_INPUT_LEG: ${{ toJSON(matrix) }} ${{ strategy.job-index }} ${{ inputs.working_directory }} ${{ inputs.job }}
      # exec, so that a cancelled job's signal arrives.
      run: exec bash "$GITHUB_ACTION_PATH/../bot/actions/run-tests.sh"

    - name: Install flaky-numeric apart from the project, and find the base
      id: prepare
      if: ${{ steps.tests.outputs.next == 'triage' || steps.tests.outputs.next == 'scan' }}
      shell: bash
      working-directory: ${{ inputs.working_directory }}
      env:
        INPUT_PYTHON: ${{ steps.tests.outputs.python }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_FAIL_ON: ${{ inputs.fail_on }}
        INPUT_FIX: ${{ inputs.fix }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github_token }}
      run: bash "$GITHUB_ACTION_PATH/../bot/actions/prepare.sh"

    - name: Rerun the failures, and scan
      if: ${{ steps.prepare.outputs.program }}
      # Green tests stay green, even if their scan is killed. With `nothing`, so do those that a retry passed.
      continue-on-error: ${{ steps.tests.outputs.next == 'scan' || (inputs.fail_on == 'nothing' && steps.tests.outputs.code == '0') }}
      shell: bash
      working-directory: ${{ inputs.working_directory }}
      env:
        INPUT_PROGRAM: ${{ steps.prepare.outputs.program }}
        INPUT_PRIVATE: ${{ steps.tests.outputs.private }}
        INPUT_RESULTS: ${{ steps.tests.outputs.results }}
        INPUT_JOB: ${{ steps.tests.outputs.job }}
        INPUT_BASE: ${{ steps.prepare.outputs.commit }}
        INPUT_BASE_SETUP: ${{ inputs.base_setup }}
        INPUT_BASE_PYTHON: ${{ inputs.base_python }}
        INPUT_BUDGET: ${{ inputs.budget }}
        INPUT_FIX: ${{ inputs.fix }}
        INPUT_TRIAL_TIMEOUT: ${{ inputs.trial_timeout }}
        INPUT_DEVICES: ${{ inputs.devices }}
        INPUT_ARMS: ${{ inputs.arms }}
        INPUT_SCAN: ${{ inputs.scan }}
        INPUT_SCAN_SHARD: ${{ inputs.scan_shard }}
        INPUT_NEXT: ${{ steps.tests.outputs.next }}
        INPUT_FAIL_ON: ${{ steps.prepare.outputs.fail_on }}
      run: exec bash "$GITHUB_ACTION_PATH/../bot/actions/run-triage.sh"

    - name: Upload the results
      if: ${{ always() && steps.tests.outputs.results }}
      # The report job says that they are missing. That is no reason to fail tests that passed.
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.tests.outputs.artifact }}
        path: ${{ steps.tests.outputs.results }}

    - name: Clean up, and give the result
      if: ${{ always() }}
      shell: bash
      env:
        PRIVATE: ${{ steps.tests.outputs.private }}
        RESULTS: ${{ steps.tests.outputs.results }}
        INSTALLATION: ${{ steps.prepare.outputs.home }}
        NEXT: ${{ steps.tests.outputs.next }}
        CODE: ${{ steps.tests.outputs.code }}
        PROGRAM: ${{ steps.prepare.outputs.program }}
        FAIL_ON: ${{ inputs.fail_on }}
      run: bash "$GITHUB_ACTION_PATH/../bot/actions/run-finish.sh"
