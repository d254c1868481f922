"""Builds the command that starts a node."""

import sys
from collections.abc import Sequence
from pathlib import Path


def node_command(data_dir: Path, listen: str, advertise: str, peers: Sequence[str]) -> list[str]:
    # -P keeps the working directory off the import path, where any file could shadow a module.
    return [
        *(sys.executable, "-P", "-m", "tinylog_raft.node"),
        *("--data-dir", str(data_dir)),
        *("--listen", listen),
        *("--advertise", advertise),
        *("--peers", ",".join(peers)),
    ]
