"""What the nodes use, read from outside them, and whether it grows."""

import contextlib
import os
import re
import urllib.request
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Usage(NamedTuple):
    memory_mib: float
    open_files: float  # In the data directory, and not deleted.
    other_descriptors: float
    disk_mib: float


# Retention drops whole segments: one, of three files, in each of six partitions is no growth.
GROWTH_ALLOWED = Usage(memory_mib=2, open_files=18, other_descriptors=3, disk_mib=10)


def usage(node):
    resident_kib = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text())[1]
    stored = 0
    for directory, _, names in os.walk(node.data_dir):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                stored += os.stat(f"{directory}/{name}").st_blocks * 512
    targets = []
    for descriptor in Path(f"/proc/{node.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(descriptor))
    root = str(node.data_dir.resolve())
    files = sum(name.startswith(root) and not name.endswith("(deleted)") for name in targets)
    return Usage(int(resident_kib) / 1024, files, len(targets) - files, stored / 2**20)


def quarters(series):
    size = len(series) / 4
    return [median(series[round(n * size) : round((n + 1) * size)]) for n in range(4)]


def grows(series, allowed):
    """The first quarter is for retention and the allocator to reach their level."""
    _, settled, _, last = quarters(series)
    return last - settled > allowed


def metric(nodes, name):
    """Every sample of it, on these nodes."""
    values = []
    for node in nodes:
        with urllib.request.urlopen(f"http://{node.address}/metrics", timeout=30) as answer:
            text = answer.read().decode()
        values += re.findall(rf"^tinylog_{re.escape(name)}(?:{{.*}})? (\S+)$", text, re.MULTILINE)
    assert values, f"there is no metric {name}"
    return [float(value) for value in values]


def elections(nodes):
    """Two numbers that rise with any election, of a controller and of a partition's leader."""
    return max(metric(nodes, "raft_term")), sum(metric(nodes, "partition_epoch"))


def machine_ticks():
    """Idle, and in all."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def seconds_running_and_waiting(node):
    running_ns, waiting_ns, _ = Path(f"/proc/{node.pid}/schedstat").read_text().split()
    return int(running_ns) / 1e9, int(waiting_ns) / 1e9
