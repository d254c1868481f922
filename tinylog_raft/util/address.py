"""Parses HOST:PORT. An IPv6 host is written in brackets."""

import re

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]{1,253})):([0-9]{1,5})")


def split_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{text!r} is not an address; write it like 127.0.0.1:9092")
    return match[1] or match[2], int(match[3])
