"""Refuses JSON whose decoding would take a node seconds, or a hundred times its size in memory."""

from array import array
from itertools import accumulate

from tinylog_raft.errors import InvalidRequestError

# The limit for all arrays and objects together. An empty one counts as one item.
ITEMS_MAX = 250_000
DEPTH_MAX = 100

_QUOTES_PER_ITEM = 4  # An item has at most a quoted name and a quoted value.
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def check_json(text: bytes) -> None:
    if len(text) <= ITEMS_MAX and text.count(b"[") + text.count(b"{") <= DEPTH_MAX:
        return
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', _QUOTES_PER_ITEM * ITEMS_MAX + 2)
    structure = b"".join(pieces[::2])
    steps = structure.translate(_AS_STEPS, _NOT_BRACKETS)
    items = structure.count(b",") + steps.count(1)
    if max(items, len(steps) // 2) > ITEMS_MAX:
        raise InvalidRequestError(f"the JSON has over {ITEMS_MAX} items; send less at a time")
    if max(accumulate(array("b", steps)), default=0) > DEPTH_MAX:
        raise InvalidRequestError(f"the JSON is nested over {DEPTH_MAX} deep; send it as a string")
