"""Divides a node's file descriptors between clients, forwarded requests and the node itself.

The kernel hands out the lowest free descriptor. So if one kind of connection is kept only when its
descriptor is below some number, there can never be more than that many of them. Segments take at
most a quarter of the limit, and a replica stops if it cannot open one.
"""

import contextlib
import resource
import socket

CLIENTS_SHARE = 0.6
FORWARDING_SHARE = 0.65  # This includes CLIENTS_SHARE.
_OVERFLOW_SHARE = 0.05
_OVERFLOW_MAX = 256
_WANTED = 65_536
_SEGMENTS_MAX = 1 << 18


def raise_limit() -> None:
    """Raise the soft limit on open files as far as is wanted and allowed. Never lower it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)
    if wanted > _limit():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def segments_max() -> int:
    """Return how many files of segments may be open at once."""
    return int(min(_limit() / 4, _SEGMENTS_MAX))


def is_within(connection: socket.socket, share: float) -> bool:
    return connection.fileno() < share * _limit()


def overflow_max() -> int:
    """Return how many connections to keep beyond the clients' share, for peers and probes."""
    return max(int(min(_OVERFLOW_SHARE * _limit(), _OVERFLOW_MAX)), 1)


def _limit() -> float:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return float("inf") if limit == resource.RLIM_INFINITY else limit
