"""A node that starts without the users file, and whose own metadata has no users yet."""

import socket
from contextlib import ExitStack, suppress

import pytest

from tests.kafka import wire
from tests.security.secured import TLS
from tests.security.test_waiting_requests import status_from
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address


@pytest.mark.long
def test_what_arrives_before_it_has_caught_up_changes_nothing(make_secured):
    def is_serving():
        with suppress(ConnectionError):
            return cluster.call("GET", "/v1/topics", node=number).status == 200

    def begin(line, body=""):
        connection = stack.enter_context(socket.create_connection(split_address(late.address), 60))
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        return connection

    with make_secured(without=TLS) as cluster, ExitStack() as stack:
        cluster.admin.create_topic("lone", replicas=1)
        number = cluster.nodes.index(late := cluster.leader("lone"))
        late.stop()
        cluster.admin.add_user("kim", "a password")
        others = [node for node in cluster.nodes if node is not late]
        for node in others:
            node.pause()
        late.settings = late.settings | {"users_file": ""}
        late.start()
        wait_for(is_serving, "the node")
        kafka = stack.enter_context(cluster.connect(node=number))
        kafka.send(wire.create_topic("planted", 1, 1, version=7))
        waiting = [
            begin("DELETE /v1/topics/log"),
            begin("POST /v1/topics/lone/records", "a record"),
            begin("GET /v1/topics/lone/partitions/0/records"),
        ]
        assert is_serving()
        for node in others:
            node.resume()
        statuses = list(map(status_from, waiting))
        kafka.read_frame()
        topics = [topic["name"] for topic in wait_for(cluster.admin.topics, "the topics")]
        assert (statuses, topics) == ([503] * 3, ["log", "lone"])
