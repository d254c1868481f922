"""Three real nodes under load on a saturated machine: python -m tests.endurance --minutes 30

It fails on any election, any lost or doubled record, or growth in memory, descriptors or disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.endurance import gauges
from tests.endurance.load import PARTITIONS, TOPICS, Load
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.waiting import wait_for

SAMPLES = 240
IDLE_SHARE_MAX = 0.02
MINUTES_FOR_A_TREND = 10


def start_burners(running, seconds):
    command = [sys.executable, Path(__file__).with_name("burner.py"), str(seconds)]
    for _ in range(os.cpu_count() + 1):
        running.callback(running.enter_context(subprocess.Popen(command)).kill)


def watch(cluster, load, seconds):
    began, samples = time.monotonic(), []
    for number in range(1, SAMPLES + 1):
        time.sleep(max(began + seconds * number / SAMPLES - time.monotonic(), 0))
        cluster.check_no_node_exited()
        samples.append([gauges.usage(node) for node in cluster.nodes])
        if number % (SAMPLES // 12) == 0:
            most = map(max, zip(*samples[-1], strict=True))
            print(
                f"{number / SAMPLES:4.0%}: {load.acknowledged.total():,} records;"
                " at most {:.1f} MiB of memory, {}+{} descriptors, {:.0f} MiB of disk".format(
                    *most
                ),
                flush=True,
            )
        if load.faults and number >= 4:
            break
    return samples


def trends(nodes, samples):
    print("median in each quarter of the run:")
    for index, name in enumerate(gauges.Usage._fields):
        for number, node in enumerate(nodes):
            series = [sample[number][index] for sample in samples]
            print(f"  {name:18}{node.name}", *(f"{x:7.1f}" for x in gauges.quarters(series)))
            if gauges.grows(series, gauges.GROWTH_ALLOWED[index]):
                yield f"{name} grows on {node.name}"


def endure(cluster, minutes, records_per_s):
    nodes = cluster.nodes
    for topic, settings in TOPICS.items():
        cluster.create_topic(topic, PARTITIONS, **settings)
    load = Load(cluster.brokers, records_per_s)
    wait_for(lambda: load.read or load.faults, "the group to read")
    before = gauges.elections(nodes)
    with ExitStack() as burners:
        start_burners(burners, 60 * minutes + 60)
        idle_before, ticks_before = gauges.machine_ticks()
        samples = watch(cluster, load, 60 * minutes)
        idle, ticks = gauges.machine_ticks()
    load.finish()
    terms, epochs = (now - then for now, then in zip(gauges.elections(nodes), before, strict=True))
    idle_share = (idle - idle_before) / (ticks - ticks_before)
    print(
        f"records: {load.acknowledged.total():,} written, {load.read.total():,} read by the group"
    )
    print(f"group assignments: {load.joins}; HTTP clients: {load.visits}")
    print(f"elections: {terms:.0f} of a controller, {epochs:.0f} of a leader")
    print(f"ISR changes: {sum(gauges.metric(nodes, 'isr_changes_total')):.0f}")
    print(
        f"{os.cpu_count()} cores, {idle_share:.2%} idle; load over 15 min: {os.getloadavg()[2]:.1f}"
    )
    for node in nodes:
        ran, waited = gauges.seconds_running_and_waiting(node)
        print(f"  {node.name} ran for {ran:.0f} s, and waited for a core for {waited:.0f} s")
    faults, growing = load.faults[:10], list(trends(nodes, samples))
    if minutes >= MINUTES_FOR_A_TREND:
        faults += growing
    else:
        print(f"growth is not judged in under {MINUTES_FOR_A_TREND} minutes")
    if terms or epochs:
        faults.append("there was a needless election")
    if idle_share > IDLE_SHARE_MAX:
        faults.append("the machine was not saturated")
    return faults + [f"{node} logged a traceback" for node in nodes if "Traceback" in node.log()]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.endurance", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--records-per-second", type=int, default=2000, help="of 512 bytes")
    parser.add_argument("--directory", type=Path, help="keep the nodes' data and logs here")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="tinylog-endurance-") as scratch,
        Cluster(options.directory or Path(scratch)) as cluster,
    ):
        faults = endure(cluster, options.minutes, options.records_per_second)
        if faults:
            print(cluster.logs(lines=40), *(f"FAILED: {fault}" for fault in faults), sep="\n")
            return 1
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
