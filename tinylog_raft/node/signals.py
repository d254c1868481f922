"""Catches SIGTERM and Ctrl-C, from before the slow imports until the process ends."""

import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class StopSignals:
    def __init__(self) -> None:
        self._was_received = False
        self._listener: Callable[[], object] | None = None

    def catch(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)

    def listen(self, listener: Callable[[], object]) -> None:
        """Call `listener` from the signal handler, or now if a signal was already received."""
        self._listener = listener
        if self._was_received:
            listener()

    def ignore(self) -> None:
        self._listener = None
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _on_signal(self, *_: object) -> None:
        self._was_received = True
        if self._listener:
            self._listener()


stop_signals = StopSignals()
