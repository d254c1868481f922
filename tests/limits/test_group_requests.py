"""Limits of consumer groups, as a node's clients meet them."""

from contextlib import ExitStack

import pytest

from tests.groups import clients
from tests.http.calls import call
from tests.kafka.wire import Connection
from tests.limits.capped import MIB, cap
from tinylog_raft.protocol.codes import Code
from tinylog_raft.testing.waiting import wait_for


def test_the_shortest_session(single):
    def join(milliseconds):
        request = clients.join("brief", session_timeout_ms=milliseconds)
        return clients.ask(single, "brief", request).error_code

    assert (join(999), join(1000)) == (Code.INVALID_SESSION_TIMEOUT, 0)


def test_the_name_of_a_group_over_http(single):
    def commit(name):
        offsets = [{"topic": "log", "partition": 0, "offset": 0}]
        return call(single.brokers, "POST", f"/v1/groups/{name}/offsets", {"offsets": offsets})[0]

    clients.committed(single, "h" * 1000)
    assert (commit("h" * 1000), commit("h" * 1001)) == (200, 400)


def wait_for_members(cluster, count):
    wait_for(lambda: len(clients.describe(cluster, "full").members) == count, f"{count} members")


@pytest.mark.long
def test_the_members_of_a_group_on_a_node(make_cluster):
    """The first never joins again, so the others' joins stay unanswered."""
    cluster = cap(make_cluster(size=1))
    join = clients.join("full", session_timeout_ms=600_000, rebalance_timeout_ms=600_000)
    assert clients.ask(cluster, "full", join).error_code == 0
    with ExitStack() as stack:
        for members in range(1, 2000, 32):
            stack.enter_context(Connection(cluster.brokers)).send(*[join] * min(32, 2000 - members))
        wait_for_members(cluster, 2000)
        assert clients.ask(cluster, "full", join).error_code == Code.GROUP_MAX_SIZE_REACHED


def test_the_subscriptions_of_a_group_on_a_node(make_cluster):
    def join(size):
        protocols = [{"name": "only", "metadata": bytes(size - len("only"))}]
        return clients.join("full", protocols=protocols, rebalance_timeout_ms=600_000)

    cluster = cap(make_cluster(size=1))
    assert clients.ask(cluster, "full", join(2 * MIB)).error_code == 0
    with ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(Connection(cluster.brokers)).send(join(2 * MIB))
        wait_for_members(cluster, 7)
        refusal = clients.ask(cluster, "full", join(2 * MIB + 1))
        assert refusal.error_code == Code.GROUP_MAX_SIZE_REACHED
        stack.enter_context(Connection(cluster.brokers)).send(join(2 * MIB))
        wait_for_members(cluster, 8)
