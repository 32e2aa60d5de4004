name: flaky-numeric report
description: >-
  The root action, for runners without Docker. It needs Python 3.10 or later, and a package index.

inputs:
  files:
    description: >-
      JUnit files, folders or globs, one to a line, relative to the workspace. If this and reports are
      empty, the artifacts that the run action uploaded in this run are downloaded.
    default: ""
  reports:
    description: Reports of the rerun action, as files, folders or globs, one to a line.
    default: ""
  tests_result:
    description: >-
      The results of the test jobs, such as needs.test.result, with commas or spaces between. A job that
      failed or was cancelled, with nothing to account for it, is a missing result.
    default: ""
  artifacts:
    description: Under workflow_run, with files or reports, a pattern for the artifacts to download.
    default: "*"
  pull_request:
    description: The number of the pull request that was tested, where the event does not show it.
    default: ""
  commit:
    description: The full hash of the commit that was tested, where it is not the event's.
    default: ""
  github_token:
    description: The token for the comment and the issues. If it is empty, no request is made.
    default: ${{ github.token }}
  comment_mode:
    description: >-
      When a comment is posted: auto (for any failure or loosened bound), real (not for proven
      flakes alone) or off.
    default: auto
  comment_tag:
    description: Gives this step a comment of its own, apart from other workflows'.
    default: ""
  template_path:
    description: A Jinja template in the workspace that overrides blocks of the comment.
    default: ""
  issues:
    description: Whether to keep a labelled issue for each flaky numeric test.
    default: "true"
  fix_pull_requests:
    description: >-
      Whether to open a pull request with the verified patch of each flake of the default branch. The
      test job needs the input fix, and this job the permissions contents and pull-requests, to write.
    default: "false"
  quiet_days:
    description: An issue is closed when its test is seen passing this many days after it last failed.
    default: "14"
  fail_on:
    description: >-
      What fails the step: nothing, real (whatever is not shown to be flaky, whatever the change
      introduced, and missing results), introduced (real, less the failures that the base has too and
      no worse) or any. On the default branch, introduced is real.
    default: nothing
  quiet:
    description: Only set the outputs. There is no summary, annotation, comment or issue.
    default: "false"
  dry_run:
    description: Read from GitHub, and only log what would be written.
    default: "false"
  runner_labels:
    description: For the matrix output, the labels for results whose record names none, with commas between.
    default: self-hosted
  jobs_per_runner:
    description: For the matrix output, the most rerun jobs for each kind of runner.
    default: "2"

outputs:
  conclusion:
    description: clean, flaky or real.
    value: ${{ steps.report.outputs.conclusion }}
  failures:
    description: How many tests failed or passed only on a retry, counted once for each device.
    value: ${{ steps.report.outputs.failures }}
  real:
    description: How many of them are not shown to be flaky, or were introduced by the change.
    value: ${{ steps.report.outputs.real }}
  flaky:
    description: How many of them are flaky, and not introduced by the change.
    value: ${{ steps.report.outputs.flaky }}
  loosened:
    description: How many bounds the change loosens.
    value: ${{ steps.report.outputs.loosened }}
  near_misses:
    description: How many passing tests used 90% or more of a bound.
    value: ${{ steps.report.outputs.near_misses }}
  report:
    description: The path of the merged JSON report, relative to the workspace.
    value: ${{ steps.report.outputs.report }}
  matrix:
    description: A JSON list of rerun jobs, each with id, share, runs_on and leg. It is [] if nothing failed.
    value: ${{ steps.report.outputs.matrix }}

runs:
  using: composite
  steps:
    - name: Report
      id: report
      shell: bash
      env:
        INPUT_FILES: ${{ inputs.files }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_TESTS_RESULT: ${{ inputs.tests_result }}
        INPUT_ARTIFACTS: ${{ inputs.artifacts }}
        INPUT_PULL_REQUEST: ${{ inputs.pull_request }}
        INPUT_COMMIT: ${{ inputs.commit }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github_token }}
        INPUT_COMMENT_MODE: ${{ inputs.comment_mode }}
        INPUT_COMMENT_TAG: ${{ inputs.comment_tag }}
        INPUT_TEMPLATE_PATH: ${{ inputs.template_path }}
        INPUT_ISSUES: ${{ inputs.issues }}
        INPUT_FIX_PULL_REQUESTS: ${{ inputs.fix_pull_requests }}
        INPUT_QUIET_DAYS: ${{ inputs.quiet_days }}
        INPUT_FAIL_ON: ${{ inputs.fail_on }}
        INPUT_QUIET: ${{ inputs.quiet }}
        INPUT_DRY_RUN: ${{ inputs.dry_run }}
        INPUT_RUNNER_LABELS: ${{ inputs.runner_labels }}
        INPUT_JOBS_PER_RUNNER: ${{ inputs.jobs_per_runner }}
      run: bash "$GITHUB_ACTION_PATH/../bot/actions/report.sh"
