"""Limits the rate of warnings that a client or a peer could otherwise cause without end."""

import logging
import time

_PAUSE_S = 10.0
_KINDS_MAX = 1000
_quiet_until: dict[tuple[str, str], float] = {}


def warn_rate_limited(logger: logging.Logger, text: str, *values: object, about: str = "") -> None:
    """Log a warning, at most once in ten seconds for each `text` and `about`."""
    if (now := time.monotonic()) >= _quiet_until.get((text, about), 0.0):
        if len(_quiet_until) >= _KINDS_MAX:
            _quiet_until.clear()
        _quiet_until[text, about] = now + _PAUSE_S
        logger.warning(text, *values)
