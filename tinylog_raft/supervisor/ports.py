"""Reserves loopback ports, for clusters that must not depend on any particular port."""

import random
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tinylog_raft.errors import StartupError

HOST = "127.0.0.1"

# These are below the range from which kernels pick source ports. So no outgoing connection can take
# a node's port while the node is down.
_CANDIDATES = range(12_000, 32_000)
_ATTEMPTS_MAX = 200


def check_free(port: int) -> None:
    """Raise OSError unless a node could listen there."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))


@contextmanager
def reserve_ports(count: int) -> Iterator[list[int]]:
    """Yield consecutive free TCP ports, which no other caller gets until the block ends."""
    for _ in range(_ATTEMPTS_MAX):
        first = random.SystemRandom().choice(_CANDIDATES)
        ports = list(range(first, first + count))
        with ExitStack() as locks:
            try:
                for port in ports:
                    # The UDP port of the same number is the lock: it needs no file or clean-up.
                    lock = locks.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                    lock.bind((HOST, port))
                    check_free(port)
            except OSError:
                continue
            yield ports
            return
    raise StartupError(f"found no {count} consecutive free ports on {HOST}")
