"""How a node's file descriptors are shared out.

They are given out lowest first, so whoever may only keep one below some number can never hold more
than that many. Segments take at most a quarter, and a replica stops if it cannot open one.
"""

import resource
import socket

CLIENTS_SHARE = 0.6
FORWARDING_SHARE = 0.65  # Includes the clients'.
_GUESTS_SHARE = 0.05
_GUESTS_MAX = 256


def is_within(connection: socket.socket, share: float) -> bool:
    return connection.fileno() < share * _limit()


def guests_max() -> int:
    """Connections past the clients' share, kept in case they are peers or probes."""
    return max(int(min(_GUESTS_SHARE * _limit(), _GUESTS_MAX)), 1)


def _limit() -> float:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return float("inf") if limit == resource.RLIM_INFINITY else limit
