import resource
import socket
from contextlib import ExitStack

from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address


def test_idle_connections_cannot_take_the_descriptors_that_writes_need(make_cluster):
    cluster = make_cluster(size=1)
    [node] = cluster.nodes
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (128, 128))
    with Connection(node.address) as writer, ExitStack() as idle:
        assert writer.write("log", batch(b"before")).base_offset == 0
        for _ in range(150):
            idle.enter_context(socket.create_connection(split_address(node.address)))
        wait_for(lambda: "turning connections away" in node.log(), "the limit")
        assert writer.write("log", batch(b"during")).base_offset == 1
    cluster.wait_healthy()
