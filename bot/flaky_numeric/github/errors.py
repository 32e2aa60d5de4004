"""Defines the ways in which a request to GitHub fails."""


class GitHubError(Exception):
    """A request failed for good. The message holds no secret and no signed URL."""

    def __init__(self, summary: str, status: int | None = None, reason: str = "") -> None:
        """Take our own `summary` of what failed, and the `reason` that GitHub gave for it."""
        super().__init__(f"{summary}: {reason[:200]}" if reason else summary)
        self.summary, self.status = summary, status


class TransientError(GitHubError):
    """The request may work if it is sent again, and may have taken effect already."""

    def __init__(
        self, summary: str, status: int | None = None, reason: str = "", wait: float | None = None
    ) -> None:
        super().__init__(summary, status, reason)
        self.wait = wait
