"""Waits for a condition, in place of sleeping for a fixed time."""

import time
from collections.abc import Callable
from typing import TypeVar

from tinylog_raft.errors import TinylogError, UnavailableError, UnknownTopicError

T = TypeVar("T")

POLL_INTERVAL_S = 0.05


class WaitTimeoutError(TinylogError):
    pass


def wait_for(condition: Callable[[], T | None], what: str, timeout_s: float = 60.0) -> T:
    """Poll `condition`, and return its first true value. A retriable refusal counts as false."""
    deadline = time.monotonic() + timeout_s
    while True:
        detail = ""
        try:
            if value := condition():
                return value
        except (UnavailableError, UnknownTopicError) as error:
            detail = f": {error}"
        if time.monotonic() > deadline:
            raise WaitTimeoutError(f"waited {timeout_s:g}s for {what}{detail}")
        time.sleep(POLL_INTERVAL_S)
