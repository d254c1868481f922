"""Runs a load until the system stops improving at it, or until a bound."""

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter

import msgspec

_GAIN_MAX = 1.03
_COMPARED_MIN = 2


class Window(msgspec.Struct, frozen=True):
    """A few seconds of one load, and the CPU time that they took."""

    elapsed_s: float
    records: int
    server_s: float
    client_s: float

    @property
    def rate(self) -> float:
        return self.records / self.elapsed_s

    @property
    def server_us(self) -> float:
        """The CPU time of all nodes for one record."""
        return 1e6 * self.server_s / self.records


class WarmUp(msgspec.Struct, frozen=True):
    system: str
    load: str
    windows: list[Window]
    is_level: bool


def until_level(
    run: Callable[[], Window], least_s: float, bound_s: float
) -> tuple[list[Window], bool]:
    """Return the windows that were run, and whether they levelled off.

    `least_s` counts only the time under load. `bound_s` counts all time, so that it bounds the run.
    """
    windows: list[Window] = []
    deadline = perf_counter() + bound_s
    while True:
        windows.append(run())
        is_long_enough = sum(window.elapsed_s for window in windows) >= least_s
        # The test must pass twice in a row, since one slow window could pass it by chance.
        is_level = is_long_enough and _has_no_gain(windows) and _has_no_gain(windows[:-1])
        if is_level or perf_counter() >= deadline:
            return windows, is_level


def _has_no_gain(windows: Sequence[Window]) -> bool:
    """Compare the last third of the windows with the third before it.

    A JVM improves ever more slowly, so the spans that are compared grow with the warm-up.
    """
    span = max(_COMPARED_MIN, len(windows) // 3)
    if len(windows) < 2 * span:
        return False
    earlier, later = _costs(windows[-2 * span : -span]), _costs(windows[-span:])
    return all(before <= after * _GAIN_MAX for before, after in zip(earlier, later, strict=True))


def _costs(windows: Sequence[Window]) -> list[float]:
    """Return the median time, server CPU and client CPU for one record."""
    costs = [[s / w.records for s in (w.elapsed_s, w.server_s, w.client_s)] for w in windows]
    return [median(each) for each in zip(*costs, strict=True)]
