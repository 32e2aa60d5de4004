"""How a request fails. Apart from `api`, so that catching these does not import PyGithub."""


class GitHubError(Exception):
    """A request failed for good. The message holds no secret and no signed URL."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transient(GitHubError):
    """The request may work if it is sent again, and may have taken effect already."""

    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message, status)
        self.wait = wait
