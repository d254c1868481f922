"""Keeps what was loaded from some files up to date."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from tinylog_raft.errors import InvalidSettingError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_REREAD_S = 1.0


class Reloading(Generic[T]):
    """Calling it returns what `load` made of the files.

    It looks at them at most once a second, and loads them again if they have changed. If that
    fails, as when a certificate was replaced and its key not yet, it keeps the old value.
    """

    def __init__(self, what: str, paths: list[str], load: Callable[[], T]) -> None:
        self._what = what
        self._paths = [Path(path) for path in paths if path]
        self._load = load
        self._contents = self._read()
        self._value = load()
        self._reread_at = time.monotonic() + _REREAD_S

    def __call__(self) -> T:
        if (now := time.monotonic()) >= self._reread_at:
            self._reread_at = now + _REREAD_S
            if (contents := self._read()) != self._contents:
                self._contents = contents
                self._reload()
        return self._value

    def _read(self) -> list[bytes] | None:
        try:
            return [path.read_bytes() for path in self._paths]
        except OSError:
            return None  # `load` says what is wrong.

    def _reload(self) -> None:
        try:
            self._value = self._load()
        except InvalidSettingError as error:
            logger.warning("keeping the %s as they were: %s", self._what, error)
        else:
            logger.info("read the %s again from %s", self._what, self._paths[0])
