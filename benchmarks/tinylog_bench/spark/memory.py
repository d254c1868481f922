"""Measures the most memory that Spark's processes hold while a job runs."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psutil

_SAMPLE_S = 0.2


def peaks_mib(spark: Any, job: Callable[[], None]) -> dict[str, float]:
    peaks: dict[str, float] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_SAMPLE_S):
            for name, size in _sample(spark).items():
                peaks[name] = max(peaks.get(name, 0), size / 2**20)

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            job()
        finally:
            done.set()
        watching.result()
    return peaks


def _sample(spark: Any) -> dict[str, int]:
    java = spark.sparkContext._jvm.java.lang
    jvm = psutil.Process(java.ProcessHandle.current().pid())
    workers = [0]
    for worker in jvm.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            workers.append(worker.memory_info().rss)
    java.System.gc()  # Collect first, or the figure would show only how long garbage had been left.
    # Read the heap as the collector left it. Its present size includes the garbage made since.
    pools = java.management.ManagementFactory.getMemoryPoolMXBeans()
    heap = [pool.getCollectionUsage() for pool in pools if pool.getType().name() == "HEAP"]
    return {
        "driver, Python": psutil.Process().memory_info().rss,
        "driver, JVM": jvm.memory_info().rss,
        "driver, JVM's live heap": sum(usage.getUsed() for usage in heap),
        "largest Python worker": max(workers),
    }
