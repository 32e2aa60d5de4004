"""Says how a request can fail, which failures are worth another try, and after how long."""

import time
from collections.abc import Callable, Mapping

import tenacity

TRIES = 4
# A job that waits for the hourly limit to reset holds a runner for nothing.
MAX_WAIT_SECONDS = 300
SECONDARY_LIMIT_WAIT = 60

Sleep = Callable[[float], None]


class GitHubError(Exception):
    """Says that a request failed for good. The message holds no secret and no signed URL."""

    def __init__(self, summary: str, status: int | None = None, reason: str = "") -> None:
        """Take our own `summary` of what failed, and the `reason` that GitHub gave for it."""
        super().__init__(f"{summary}: {reason[:200]}" if reason else summary)
        self.summary, self.status = summary, status


class TransientError(GitHubError):
    """Says that a request may work if it is sent again, and may have taken effect already."""

    def __init__(
        self, summary: str, status: int | None = None, reason: str = "", wait: float | None = None
    ) -> None:
        super().__init__(summary, status, reason)
        self.wait = wait


def error_for(request: str, status: int, headers: Mapping[str, str], reason: str = "") -> GitHubError:
    """Return the error for a refused request: a `TransientError` if another try may work."""
    refusal = f"GitHub answered {status} to {request}", status, reason
    after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if status not in (403, 429) and status < 500:
        return GitHubError(*refusal)
    if after.isdecimal():
        return TransientError(*refusal, wait=int(after))
    if status >= 500:
        return TransientError(*refusal)
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return TransientError(*refusal, wait=max(0, int(reset) - time.time()) + 1)
    if status == 429 or "rate limit" in reason.lower():
        return TransientError(*refusal, wait=SECONDARY_LIMIT_WAIT)
    return GitHubError(*refusal)


def retrying(sleep: Sleep) -> tenacity.Retrying:
    """Return a retry loop that waits as GitHub asks, for at most `TRIES` tries and `MAX_WAIT_SECONDS`."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        wait=_wait,
        stop=_should_give_up,
        sleep=sleep,
        reraise=True,
    )


def _wait(state: tenacity.RetryCallState) -> float:
    asked: float | None = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return max(asked or 0, 2.0 ** (state.attempt_number - 1))


def _should_give_up(state: tenacity.RetryCallState) -> bool:
    return state.attempt_number >= TRIES or state.idle_for + _wait(state) > MAX_WAIT_SECONDS
