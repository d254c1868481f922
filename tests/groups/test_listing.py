"""The list of all groups, from which a backup starts."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest
from aiohttp import web

from tests.groups.clients import coordinator
from tinylog_raft.broker.groups import Groups
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import Coordinators
from tinylog_raft.coordinators.groups.views import GroupListing, GroupProgress
from tinylog_raft.errors import NotLeaderError
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.http.groups import GroupRoutes
from tinylog_raft.protocol.groups import TOPIC, Caller
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.long
def test_no_group_is_left_out_because_its_coordinator_has_changed(make_cluster):
    cluster = make_cluster(size=3)
    brokers, names = [node.address for node in cluster.nodes], list("abcdefghijkl")
    earlier = Coordinators(brokers, 30, create=True)
    for name in names:
        earlier.get(name, group_requests.commit(name, Caller(), "log", {0: 0}))
    returning = coordinator(cluster, "a")
    returning.stop()
    coordinators = Coordinators(brokers, 30, create=False)
    assert coordinators.names() == names
    returning.start()
    wait_for(lambda: coordinator(cluster, "a") is returning, "its leaderships to return")
    assert coordinators.names() == names


class Lister:
    """A node's HTTP route. It leads the first of two partitions, which has the group "a".

    Real nodes meet these races in about one listing of a thousand during a transfer.
    """

    def __init__(self):
        self.partitions = [SimpleNamespace(index=n, leader=n + 1, epoch=1) for n in (0, 1)]
        self.listed = self.loaded = ["a"]
        self.answer = {"groups": [{"group": "b"}], "partitions": [1]}
        self.after_listing = {}

    def names(self):
        def query(_, names):
            vars(self).update(self.after_listing)
            return [GroupProgress(n, "classic", "Empty", 0, {}) for n in names if n in self.loaded]

        broker = MagicMock(has_ended=False, query=query, step=lambda action, done: action(done))
        broker.cluster.me, broker.cluster.state.topics = 1, {TOPIC: None}
        broker.cluster.state.partitions_of = lambda _: self.partitions
        api = broker.core.groups
        api.list_here = lambda done: done([GroupListing(n, "", "", "") for n in self.listed])
        node = Mock(broker=lambda: broker, groups=lambda: Groups(broker))
        forwarder = Forwarder(node, Mock(), False)
        forwarder.send = AsyncMock(return_value=web.json_response(self.answer))
        route = GroupRoutes(node, forwarder).routes()[0]
        response = asyncio.run(route.handler(MagicMock(headers={})))
        return [group["group"] for group in json.loads(response.body)["groups"]]


def test_an_http_listing_is_refused_if_a_partition_went_to_a_node_that_had_answered():
    lister = Lister()
    assert lister.names() == ["a", "b"]
    del lister.answer["partitions"]  # As an earlier release answers.
    assert lister.names() == ["a", "b"]
    lister.answer = {"groups": [], "partitions": []}
    with pytest.raises(NotLeaderError, match="has just changed"):
        lister.names()


def test_an_http_listing_leaves_out_a_deleted_group_but_not_an_unloaded_one():
    deleted, reloaded, gained = Lister(), Lister(), Lister()
    deleted.after_listing = {"listed": [], "loaded": []}
    assert deleted.names() == ["b"]
    reloaded.after_listing = {"loaded": []}
    both = [SimpleNamespace(index=n, leader=1, epoch=2) for n in (0, 1)]
    gained.after_listing = {"partitions": both}
    for lister in reloaded, gained:
        with pytest.raises(NotLeaderError, match="has just changed"):
            lister.names()
