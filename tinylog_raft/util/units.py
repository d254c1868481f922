"""Parses and formats durations and sizes, such as 500ms and 8MiB."""

import re

_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_BYTES = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "kib": 1 << 10,
    "mib": 1 << 20,
    "gib": 1 << 30,
}
_QUANTITY = re.compile(r"([0-9]{1,19}(?:\.[0-9]{1,9})?) ?([a-z]*)")


def parse_duration(text: str) -> float:
    """Return the duration in seconds. A bare number means seconds."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[2] not in _SECONDS:
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 2s, 10m, 1h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def parse_size(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size; write it like 4096, 512KiB, 8MiB or 1GB")
    return int(float(match[1]) * _BYTES[match[2]])


def format_duration(milliseconds: int) -> str:
    for unit in ("d", "h", "m", "s"):
        size = round(_SECONDS[unit] * 1000)
        if milliseconds and not milliseconds % size:
            return f"{milliseconds // size}{unit}"
    return f"{milliseconds}ms"
