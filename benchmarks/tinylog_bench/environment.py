"""Describes the machine and the software that a result was measured on."""

import os
import platform
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import confluent_kafka
import psutil

from tinylog_raft.records.codec import COMPILED


def describe_environment() -> dict[str, str]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "processor": _processor(),
        "cores": str(os.cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "load average at start": f"{os.getloadavg()[0]:.2f}",
        "file system": _file_system(Path(tempfile.gettempdir()).resolve()),
        "system": platform.platform(),
        "python": platform.python_version(),
        "tinylog": version("tinylog-raft"),
        "codec": "compiled" if COMPILED else "plain Python",
        "librdkafka": confluent_kafka.libversion()[0],
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _file_system(directory: Path) -> str:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[path] for path in (directory, *directory.parents) if path in kinds), "?")
