"""python -m tests.upgrade.make_operated_sample NAME COMMIT

Saves a cluster in the middle of changing its members, with the files that its operator keeps beside
it. The code of that commit writes them.
"""

import json
import subprocess
import sys

from tests.upgrade import making, sample
from tests.upgrade.making import CENTURY, MODES
from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for

PASSWORD = "a sample's password"
QUERY = (
    "SELECT window.start AS minute, sum(cents) AS cents"
    " FROM source GROUP BY window(time, '1 minute')"
)
TRANSFORM = ("--event-time", "time", "--watermark", "1s", "--sql", QUERY)


def values_of(topic, partition):
    return [f"{topic} {partition} {number} ".encode() * 10_000 for number in range(4)]


def sales(seconds):
    times = ((n, f"2026-01-31T09:{n // 60:02}:{n % 60:02}Z") for n in seconds)
    return "".join(json.dumps({"time": time, "cents": n}) + "\n" for n, time in times)


class Workload:
    def __init__(self, cluster, client, out):
        self.cluster, self.client, self.out = cluster, client, out

    def tinylog(self, *arguments, **options):
        command = [sys.executable, "-P", "-m", "tinylog_cli", *arguments]
        subprocess.run(command, cwd=self.out, check=True, text=True, timeout=300, **options)

    def join(self, address, **settings):
        node = self.cluster.add(address)
        node.settings |= settings
        node.start()
        return node

    def run(self):
        for mode in MODES:
            self.cluster.create_topic(mode, 4, commit=mode, retention=CENTURY)
            for partition in range(4):
                for value in values_of(mode, partition):
                    self.client.append(mode, value, partition=partition)
        self.client.commit_offsets("readers", "isr", {0: 1, 3: 2})
        self.lose_a_node()
        self.leave_files()
        self.begin_a_replacement()
        making.save(self.cluster, self.out / "logged")
        self.cluster.start()
        self.cluster.wait_healthy()
        making.force_a_snapshot(self.client, self.cluster.nodes)
        making.save(self.cluster, self.out / "snapshotted")

    def lose_a_node(self):
        cluster = self.cluster
        doomed = self.join(sample.JOINERS[0], rack="d")
        cluster.wait_settled()
        self.client.alter_topic("isr", {"replicas": 2, "min_isr": 1})
        cluster.create_topic("lost", 8, replicas=1)
        cluster.wait_settled()
        doomed.kill()
        cluster.remove(doomed, accept_loss=True)
        cluster.wait_settled()

    def leave_files(self):
        brokers = ("-b", self.cluster.brokers)
        self.tinylog("user", "add", "alice", "--role", "admin", "-f", "users.toml", input=PASSWORD)
        self.tinylog("backup", "backup", *brokers)
        (self.out / "sales.jsonl").write_text(sales(range(90)))
        for topic in ("sales", "totals"):
            self.cluster.create_topic(topic, retention=CENTURY)
        for job in (
            ("load", "sales.jsonl", "sales"),
            ("transform", "sales", "totals", "--checkpoint", "checkpoint", *TRANSFORM),
            ("archive", "sales", "archive"),
        ):
            self.tinylog("pipeline", *job, *brokers)

    def begin_a_replacement(self):
        """Too slow a move to end."""
        for node in self.cluster.nodes:
            node.settings["move_rate"] = "1KiB"
            node.restart()
            self.cluster.wait_healthy()
        leaver = self.cluster.node_id(self.cluster.nodes[0])
        self.join(sample.JOINERS[1], rack="a", move_rate="1KiB")
        wait_for(lambda: self.client.status()["moves"], "a move")
        self.cluster.wait_healthy()
        self.cluster.admin.remove_node(leaver)


def fill(cluster, release, out):
    with Client(cluster.brokers, timeout=60) as client:
        Workload(cluster, client, out).run()


if __name__ == "__main__":
    making.make(__doc__, fill, racks="abc")
