"""Keeps a core busy, at normal priority, unless the machine is already overloaded: SECONDS."""

import os
import sys
import time
from pathlib import Path

deadline, parent = time.monotonic() + float(sys.argv[1]), os.getppid()
while time.monotonic() < deadline and os.getppid() == parent:
    runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    if runnable > os.cpu_count() + 2:
        time.sleep(0.02)
    else:
        until = time.monotonic() + 0.02
        while time.monotonic() < until:
            pass
