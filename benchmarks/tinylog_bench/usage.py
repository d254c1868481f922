"""Measures the CPU, memory and disk space of other processes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


class CpuMeter:
    """Counts user and system time from now."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._before = {process: _cpu_s(process) for process in map(psutil.Process, pids)}
        self._used = dict.fromkeys(self._before, 0.0)

    def read(self) -> list[float]:
        """Return the seconds that each process used. One that has ended keeps its last reading."""
        for process, before in self._before.items():
            with suppress(psutil.NoSuchProcess):
                self._used[process] = _cpu_s(process) - before
        return list(self._used.values())


def largest_resident_mib(pids: Iterable[int]) -> float:
    return max(psutil.Process(pid).memory_info().rss for pid in pids) / 2**20


def total_bytes(files: Iterable[Path]) -> int:
    total = 0
    for file in files:
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def directory_bytes(directory: Path) -> int:
    """Add up the sizes of the files under a directory, and skip any that is deleted meanwhile."""
    return total_bytes(Path(root, name) for root, _, names in os.walk(directory) for name in names)


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system
