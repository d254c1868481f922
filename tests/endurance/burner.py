"""Keeps a core busy, at normal priority, until its parent ends or for at most: SECONDS."""

import os
import sys
import time

deadline, parent = time.monotonic() + float(sys.argv[1]), os.getppid()
while time.monotonic() < deadline and os.getppid() == parent:
    pass
