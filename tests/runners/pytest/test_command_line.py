"""Tests which of CI's options a trial keeps."""

from flaky_numeric.runners.pytest.command_line import kept_options


def test_a_projects_option_that_begins_like_coverages_is_kept(tmp_path):
    assert kept_options(["--cov=pkg", "--cov-branch", "--covariance=full"], tmp_path) == ["--covariance=full"]
