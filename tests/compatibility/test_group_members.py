"""Java's and librdkafka's consumers as members of a group, on three nodes."""

import sys
from itertools import count
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient

from tests.groups.clients import ask, committed, coordinator, describe_consumer_group
from tests.http.calls import call
from tests.programs import Program
from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for

PARTITIONS = 6
CONSUMER = {"group.protocol": "consumer"}
both_clients = pytest.mark.parametrize("client", ["java", "librdkafka"])


class Member:
    def __init__(self, process, output):
        self._process, self._output = process, output

    def events(self, kind):
        assert self._process.poll() in (None, 0), self._output.with_suffix(".log").read_text()
        lines = (line.split() for line in self._output.read_text().split("\n")[:-1])
        return [int(number) for event, number in lines if event == kind]

    @property
    def partitions(self):
        assigned, revoked = self.events("assigned"), self.events("revoked")
        return {index for index in assigned if assigned.count(index) > revoked.count(index)}

    def stop(self):
        self._process.stdin.close()
        assert self._process.wait(60) == 0


class Application:
    """One topic, and a group of the same name that reads it."""

    def __init__(self, cluster, name, program, command, directory):
        self.cluster, self.name, self.members = cluster, name, []
        self._program, self._command, self._directory = program, command, directory
        self._values, self._written = count(), []
        cluster.create_topic(name, partitions=PARTITIONS)

    def start(self, settings, subscription=None):
        usual = {
            "bootstrap.servers": self.cluster.brokers,
            "group.id": self.name,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": "false",
        }
        pairs = [f"{name}={value}" for name, value in (usual | settings).items()]
        output = self._directory / f"member{len(self.members)}.txt"
        with output.open("w") as out, output.with_suffix(".log").open("w") as log:
            arguments = *self._command, subscription or self.name, *pairs
            self.members.append(
                Member(self._program.start(*arguments, stdout=out, stderr=log), output)
            )
        return self.members[-1]

    def shares_among(self, *members):
        """Wait for even shares, and then see that new records are each read once and committed."""

        def are_even():
            shares = [member.partitions for member in members]
            is_whole = sorted(index for share in shares for index in share) == [*range(PARTITIONS)]
            return is_whole and len(set(map(len, shares))) == 1

        def read():
            return sorted(value for member in self.members for value in member.events("got"))

        wait_for(are_even, f"{len(members)} even shares", 90)
        with Client(self.cluster.brokers) as log:
            for index in range(PARTITIONS):
                self._written.append(value := next(self._values))
                log.append(self.name, b"%d" % value, partition=index)
        ends = dict.fromkeys(range(PARTITIONS), len(self._written) // PARTITIONS)
        wait_for(lambda: committed(self.cluster, self.name) == ends, "the commits", 90)
        assert read() == self._written

    def describe(self):
        request = describe_consumer_group(self.name)
        return ask(self.cluster, self.name, request, lambda r: r.groups[0].error_code).groups[0]

    def type(self):
        return call(self.cluster.addresses[0], "GET", f"/v1/groups/{self.name}")[1]["type"]


@pytest.fixture
def application(request, client, topic_name, tmp_path):
    """application(cluster)"""
    if client == "java":
        program = request.getfixturevalue("java")
        command = [*program.options, Path(__file__).with_name("GroupMember.java")]
    else:
        program, command = Program(sys.executable), [Path(__file__).with_name("group_member.py")]
    yield lambda cluster: Application(cluster, topic_name, program, command, tmp_path)
    program.close()


@pytest.mark.parametrize("client", ["librdkafka"])
def test_the_cli_and_http_show_a_group_of_the_consumer_protocol(
    application, shared_cluster, tinylog
):
    app, brokers = application(shared_cluster), ("-b", shared_cluster.brokers)
    app.shares_among(member := app.start(CONSUMER))
    shown = tinylog("group", "describe", app.name, "--json", *brokers).json()
    assert (shown["type"], shown["state"], shown["assignor"]) == ("consumer", "Stable", "uniform")
    [owner] = (each["member"] for each in shown["members"])
    assert [row["member"] for row in shown["partitions"]] == [owner] * PARTITIONS
    summary = {"type": "consumer", "state": "Stable", "members": 1, "lag": 0}
    assert {"name": app.name, **summary} in tinylog("group", "list", "--json", *brokers).json()
    listed = call(shared_cluster.addresses[0], "GET", "/v1/groups")[1]["groups"]
    assert {"group": app.name, **summary} in listed
    member.stop()
    tinylog("group", "delete", app.name, "--force", *brokers)
    assert app.describe().error_code == 69


@pytest.mark.long
@both_clients
def test_joins_leaves_and_a_killed_coordinator(application, cluster):
    app = application(cluster)
    app.shares_among(first := app.start(CONSUMER))
    app.shares_among(first, second := app.start(CONSUMER, f"^{app.name}.*"))
    assert len(first.events("revoked")) == PARTITIONS // 2  # It never stopped reading the others.
    before = app.describe()
    coordinator(cluster, app.name).kill()
    app.shares_among(first, second)
    assert app.describe() == before
    assert (len(first.events("revoked")), second.events("revoked")) == (PARTITIONS // 2, [])
    app.shares_among(first, second, third := app.start(CONSUMER))
    first.stop()
    app.shares_among(second, third)


@pytest.mark.long
@both_clients
def test_a_static_member_restarts_and_no_partition_moves(application, shared_cluster):
    app, ranges = application(shared_cluster), CONSUMER | {"group.remote.assignor": "range"}
    first, second = (app.start(ranges | {"group.instance.id": name}) for name in "ab")
    app.shares_among(first, second)
    assert (first.partitions, app.describe().assignor_name) == ({0, 1, 2}, "range")
    revoked, epoch = second.events("revoked"), app.describe().group_epoch
    first.stop()
    app.shares_among(app.start(ranges | {"group.instance.id": "a"}), second)
    assert (second.events("revoked"), app.describe().group_epoch) == (revoked, epoch)


@pytest.mark.long
@pytest.mark.parametrize(
    ("client", "strategy"),
    [
        ("java", "org.apache.kafka.clients.consumer.RangeAssignor"),
        ("java", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"),
        ("librdkafka", "range"),
        ("librdkafka", "cooperative-sticky"),
    ],
)
def test_a_live_group_changes_protocols_and_changes_back(application, shared_cluster, strategy):
    app, classic = application(shared_cluster), {"partition.assignment.strategy": strategy}
    app.shares_among(old := app.start(classic))
    app.shares_among(old, new := app.start(CONSUMER))
    assert app.type() == "consumer"
    old.stop()
    app.shares_among(new)
    app.shares_among(new, old := app.start(classic))
    new.stop()
    app.shares_among(old)
    assert app.type() == "classic"


@pytest.mark.long
@pytest.mark.parametrize("client", ["java"])
def test_a_restarted_static_leader_picks_up_new_partitions(application, shared_cluster):
    app = application(shared_cluster)
    static = {"group.instance.id": "leader", "metadata.max.age.ms": 500}
    app.shares_among(leader := app.start(static))
    leader.stop()
    app.shares_among(leader := app.start(static))
    shared_cluster.admin.alter_topic(app.name, {"partitions": PARTITIONS + 1})
    wait_for(lambda: PARTITIONS in leader.partitions, "the new partition")


@pytest.mark.long
@pytest.mark.parametrize("client", ["librdkafka"])
def test_the_tools_describe_a_group_that_tinylog_consume_shares(
    application, shared_cluster, tinylog, java
):
    app, brokers = application(shared_cluster), shared_cluster.brokers
    app.shares_among(member := app.start(CONSUMER))
    tinylog.start("consume", app.name, "-g", app.name, "-b", brokers)
    wait_for(
        lambda: len(member.partitions) == 3 and app.describe().group_state == "Stable", "halves"
    )

    tool = (
        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
        "--bootstrap-server",
        brokers,
    )
    listed = java(*tool, "--list", "--type", "consumer").stdout
    assert [app.name, "Consumer"] in [line.split() for line in listed.splitlines()]
    described = java(*tool, "--describe", "--group", app.name, "--members").stdout
    assert [line.split()[-1] for line in described.splitlines() if app.name in line] == ["3", "3"]
    admin = AdminClient({"bootstrap.servers": brokers})
    group = admin.describe_consumer_groups([app.name])[app.name].result(60)
    assert (group.type.name, group.partition_assignor) == ("CONSUMER", "uniform")
    assert [len(each.assignment.topic_partitions) for each in group.members] == [3, 3]
