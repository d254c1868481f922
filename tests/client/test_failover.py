import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.http.calls import call
from tinylog_raft import (
    AsyncClient,
    Client,
    OffsetConflictError,
    UnavailableError,
    UnknownOutcomeError,
)
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.proxy import CLIENTS, Proxy
from tinylog_raft.testing.waiting import wait_for

MODES = pytest.mark.parametrize("commit", ["isr", "majority"])


@pytest.fixture
def proxied(tmp_path):
    with reserve_ports(3) as ports:
        cluster = Cluster(tmp_path, 3, advertise=[f"{HOST}:{port}" for port in ports])
        routes = {node.address: node.listen for node in cluster.nodes}
        with closing(cluster), Proxy(routes) as proxy:
            cluster.start()
            cluster.wait_healthy()
            yield cluster, proxy
            assert "Traceback" not in cluster.logs()


@MODES
def test_one_rival_wins_each_offset_while_the_leader_dies(cluster, commit):
    cluster.create_topic("race", commit=commit)
    leader = cluster.leader("race")
    winners = {}

    async def attempt(log, offset, name):
        with suppress(OffsetConflictError):
            ack = await log.append("race", name, expect_offset=offset)
            assert ack.offset == offset
            winners.setdefault(offset, []).append(name)
            if offset == 5:  # The other writers are still waiting for their answers.
                leader.kill()

    async def rival(number):
        async with AsyncClient(cluster.addresses[number % 3], timeout=60) as log:
            await log.latest("race")
            await all_connected.wait()
            for offset in range(20):
                await attempt(log, offset, b"%d at %d" % (number, offset))

    async def race():
        await asyncio.gather(*map(rival, range(12)))

    all_connected = asyncio.Barrier(12)
    asyncio.run(race())
    with Client(cluster.brokers) as log:
        assert winners == {record.offset: [record.value] for record in log.read("race")}
    assert (len(winners), leader.running) == (20, False)


def test_a_lost_answer_is_retried_without_a_duplicate(proxied):
    cluster, proxy = proxied
    leader = cluster.leader()
    with Client(leader.address) as log, ThreadPoolExecutor() as threads:
        log.append("log", "first")
        proxy.cut([(leader.address, CLIENTS)])
        second = threads.submit(log.append, "log", "second", expect_offset=1)
        wait_for(lambda: cluster.partition("log")["high_watermark"] == 2, "the commit")
        leader.kill()
        proxy.reset_connections()
        proxy.heal()
        assert second.result().offset == 1
        assert [record.value for record in log.read("log")] == [b"first", b"second"]


@MODES
def test_a_deposed_leader_gives_no_old_answer(proxied, commit):
    cluster, proxy = proxied
    # With this long a replica_lag, the cut-off leader keeps its followers in the ISR.
    cluster.create_topic("t", commit=commit, replica_lag="60s")
    old = cluster.leader("t")
    old_id, others = cluster.node_id(old), cluster.followers("t")
    records, latest = "/v1/topics/t/records", "/v1/topics/t/partitions/0/latest"
    assert call(old.listen, "POST", records, b"old")[0] == 200
    links = [(old.address, other.address) for other in others]
    proxy.cut(links + [link[::-1] for link in links])

    def is_replaced():
        return others[0].admin.describe_topic("t")["partitions"][0]["leader"] not in (old_id, None)

    with ThreadPoolExecutor() as threads:
        doomed = threads.submit(call, old.listen, "POST", f"{records}?expect_offset=1", b"doomed")
        wait_for(is_replaced, "a new leader")
        wait_for(
            lambda: call(others[0].listen, "POST", f"{records}?expect_offset=1", b"new")[0] == 200,
            "a write",
        )
        # The cut-off leader also cannot tell that an offset is out of range.
        beyond = threads.submit(
            call, old.listen, "GET", "/v1/topics/t/partitions/0/records?offset=3"
        )
        assert call(old.listen, "GET", latest)[0] == 503
        assert beyond.result()[0] == 503
        proxy.heal()
        assert doomed.result()[0] in (409, 503, 504)
    wait_for(lambda: call(old.listen, "GET", latest)[1].get("value") == "new", "it to follow")


def test_errors_tell_unknown_from_not_written(make_cluster):
    [node] = make_cluster(1).nodes
    with Client(node.address, timeout=2) as log:
        log.append("log", "first")
        node.pause()
        with pytest.raises(UnknownOutcomeError):
            log.append("log", "in doubt")
        node.kill()
        with pytest.raises(UnavailableError):
            log.append("log", "never sent")
