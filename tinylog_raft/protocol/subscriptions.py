"""The one thing that a coordinator reads in a member's subscription: its topics."""

import struct

CONSUMER = "consumer"
_TOPICS_MAX = 10_000


def topics_in(protocol_type: str, subscription: bytes) -> set[str] | None:
    """None if it cannot be read. Every version starts with its number and the topics."""
    if protocol_type != CONSUMER:
        return None
    topics = set()
    try:
        _version, count = struct.unpack_from(">hI", subscription)
        if count > _TOPICS_MAX:
            return None
        at = 6
        for _ in range(count):
            (length,) = struct.unpack_from(">H", subscription, at)
            at += 2 + length
            topics.add(subscription[at - length : at].decode(errors="replace"))
    except struct.error:
        return None
    return topics if at <= len(subscription) else None
