"""Tests the root action when GitHub fails, limits its rate, or serves a racing job."""

import socket

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import TransientError
from support.fake_github import FAULTS, TOKEN
from support.samples import flake


def each_request_of_a_run(hub, action, is_known):
    """Yields the number of each request, with the server as it was before the run."""

    def reset():
        hub.comments, hub.issues, hub.labels, hub.faults, hub.before = [], [], set(), {}, {}
        if is_known:
            action(flake())
        hub.traffic.clear()

    reset()
    action(flake())
    for number in range(len(hub.traffic)):
        reset()
        yield number


@pytest.mark.parametrize("is_known", [False, True], ids=["new", "known"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_request_ends_in_one_comment_and_one_issue(hub, action, fault, is_known):
    for number in each_request_of_a_run(hub, action, is_known):
        hub.faults = {number: fault}
        step = action(flake())
        assert (len(hub.comments), len(hub.issues)) == (1, 1), hub.traffic[number]
        assert f"Occurrences: {1 + is_known}." in hub.issues[0]["body"]
        assert "Known flake" in hub.comments[0]["body"] and "title=flaky-numeric" not in step.log


def test_another_job_that_runs_between_any_two_requests(hub, action):
    for number in each_request_of_a_run(hub, action, is_known=False):
        hub.before = {number + 1: lambda: action(flake())}
        action(flake())
        assert (len(hub.comments), len(hub.open_issues)) == (1, 1), hub.traffic[number]
        assert f"#{hub.open_issues[0]['number']}" in hub.comments[0]["body"]


def test_the_summary_and_report_precede_the_first_request(hub, action):
    seen = []
    hub.before = {0: lambda: seen.extend(path.read_text() for path in files)}
    files = action.folder / "summary-1", action.workspace / "flaky-numeric-merged.json"
    action(flake())
    assert len(seen) == 2 and all("test_running_mean" in text for text in seen)


def test_an_outage_costs_only_a_warning(hub, action):
    hub.faults = {"always": "5xx"}
    step = action(flake())
    assert not step.failed and "GitHub answered 502" in step.log and "Flaky" in step.summary


@pytest.mark.parametrize(("fault", "wait"), [("429", 3), ("secondary limit", 60)])
def test_it_waits_as_long_as_it_is_told(hub, action, fault, wait):
    hub.faults = {0: fault}
    assert action(flake()).waits[0] == wait


def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(TransientError, match="Timeout"):
            Api(url, "o/r", TOKEN, sleep=lambda _: None, timeout=1).get("pulls/1", dict)


def test_a_read_only_token_falls_back_to_the_summary(hub, action):
    hub.can_write = False
    step = action(flake(), payload=action.payload("pull_request", origin="fork/r"))
    assert not step.failed and "A fork's token is read-only" in step.log and "Flaky" in step.summary


def test_a_refused_token_is_named(action):
    with pytest.raises(UnusableInput, match=r"github_token was refused.*Bad credentials"):
        action(flake(), github_token="expired")
