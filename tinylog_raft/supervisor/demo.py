"""`make demo`: kills the leader of a three-node cluster, and shows that no record is lost.

It prints and runs the same commands that a user would type.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError
from tinylog_raft.supervisor.local import ClusterSupervisor
from tinylog_raft.supervisor.ports import reserve_ports

RECORDS_EACH_TIME = 10_000
COMMAND_TIMEOUT_S = 120


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="tinylog-demo-") as directory,
            reserve_ports(3) as ports,
        ):
            cluster = ClusterSupervisor(Path(directory))
            try:
                _demonstrate(cluster, ports[0])
            finally:
                _say("Stop the cluster, and delete its data.")
                cluster.down()
    except (TinylogError, subprocess.TimeoutExpired) as error:
        sys.exit(f"The demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _demonstrate(cluster: ClusterSupervisor, port: int) -> None:
    up = "cluster", "up", "--dir", str(cluster.directory), "--port", str(port)
    _say("Start three nodes.")
    brokers = os.environ["TINYLOG_BROKERS"] = _tinylog(*up).strip()
    _show(_tinylog("status"))

    lines = [f"record {number}\n" for number in range(2 * RECORDS_EACH_TIME)]
    _say(f"Produce {RECORDS_EACH_TIME:,} records.")
    _tinylog("produce", stdin="".join(lines[:RECORDS_EACH_TIME]))

    admin = AdminClient(brokers.split(","))
    leader = admin.describe_topic("log")["partitions"][0]["leader"]
    address = next(node["address"] for node in admin.status()["nodes"] if node["id"] == leader)
    _say(f"Kill the leader, node {leader} at {address}, with SIGKILL.")
    next(node for node in cluster.nodes() if node.address == address).send_signal(signal.SIGKILL)
    killed_at = time.monotonic()

    _say(f"Produce {RECORDS_EACH_TIME:,} more.")
    _tinylog("produce", stdin="".join(lines[RECORDS_EACH_TIME:]))
    elapsed_s = time.monotonic() - killed_at
    _show(f"All acknowledged {elapsed_s:.1f} s after the kill.")

    _say("Consume everything.")
    consumed = _tinylog("consume", "-e").splitlines(keepends=True)
    if consumed != lines:
        raise TinylogError(f"the {len(consumed):,} records read are not the {len(lines):,} written")
    _show(f"All {len(lines):,} records came back, once each and in order.")

    _say("The supervisor starts the dead node again. It catches up and rejoins.")
    _tinylog("status", "--wait", "60")
    _show(_tinylog("topic", "describe", "log").rpartition("\n\n")[2])


def _tinylog(*args: str, stdin: str = "") -> str:
    _show(f"$ tinylog {shlex.join(args)}")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "tinylog_cli", *args],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_S,
    )
    if done.returncode != 0:
        raise TinylogError(done.stderr.strip() or done.stdout.strip())
    return done.stdout


def _say(text: str) -> None:
    print(f"\n{text}", flush=True)


def _show(text: str) -> None:
    for line in text.splitlines():
        print(f"    {line}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
