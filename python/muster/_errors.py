"""The exceptions of the package."""

from __future__ import annotations


class ExchangeError(RuntimeError):
    """An exchange failed, as when another worker has died, left or made a different call."""

    __module__ = "muster"


class JobError(RuntimeError):
    """The job that `spawn` ran did not succeed.

    Attributes:
        status: The status with which `muster run` would have exited.
        rank: The worker that failed first, or None if no worker is to blame.
        traceback: That worker's traceback, or else its last lines.
    """

    __module__ = "muster"

    def __init__(
        self, message: str, status: int = 125, rank: int | None = None, traceback: str = ""
    ) -> None:
        super().__init__(message)
        self.status = status
        self.rank = rank
        self.traceback = traceback
