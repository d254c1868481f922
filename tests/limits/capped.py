"""Nodes that fail if they take too much memory, and clients that stop half-way."""

import contextlib
import re
import resource
import select
import socket
import ssl
from pathlib import Path

from tests.kafka import wire
from tinylog_raft.util.address import split_address

MIB = 1 << 20
MEMORY_BYTES = 1024 * MIB


def cap(cluster):
    for node in cluster.nodes:
        resource.prlimit(node.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    return cluster


def peak_mib(node):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text())[1]) >> 10


def descriptors(node):
    return len(list(Path(f"/proc/{node.pid}/fd").iterdir()))


def answer_to(address, body):
    """To one Kafka request; None if the node closes the connection instead."""
    with wire.Connection(address) as kafka, contextlib.suppress(ConnectionError):
        kafka.socket.sendall(wire.framed(body))
        return kafka.read_frame()
    return None


def connect(stack, address, sending=b"", tls=None):
    """With a small receive buffer, so that what it does not read stays on the node."""
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(60)
    client.connect(split_address(address))
    if tls:
        client = stack.enter_context(tls.wrap_socket(client, server_hostname="127.0.0.1"))
    client.sendall(sending)
    return client


def is_closed(client):
    """Reads whatever has come."""
    client.setblocking(False)
    try:
        while client.recv(1 << 16):
            pass
    except (BlockingIOError, ssl.SSLWantReadError):
        return False
    except OSError:
        pass
    return True


def push(unsent, until):
    """Sends each socket's bytes for as long as the node takes them, until `until()` is true."""
    for client in unsent:
        client.setblocking(False)
    while unsent and not until():
        for client in select.select([], list(unsent), [], 0.1)[1]:
            try:
                unsent[client] = unsent[client][client.send(unsent[client][:MIB]) :]
            except ConnectionError:
                unsent[client] = b""
            if not unsent[client]:
                del unsent[client]


def head(method, path, *headers):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: tinylog", *headers, "", ""]).encode()
