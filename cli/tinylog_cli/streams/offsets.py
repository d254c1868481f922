"""Parses the text that `consume -o` takes."""

import re
import time
from datetime import datetime

from tinylog_raft.client.kafka.offsets import Between, FromEnd, Selection, Since
from tinylog_raft.util.units import parse_duration

_NUMBER = "([0-9]{1,18})"


def parse_selection(text: str) -> Selection:
    if text == "start":
        return Between()
    if text == "end":
        return FromEnd(0)
    if text.startswith("@"):
        return Since(parse_timestamp(text))
    if re.fullmatch(_NUMBER, text):
        return Between(int(text))
    if match := re.fullmatch(f"-{_NUMBER}", text):
        return FromEnd(int(match[1]))
    if match := re.fullmatch(f"{_NUMBER}:{_NUMBER}", text):
        first, until = map(int, match.groups())
        if until < first:
            raise ValueError(f"the range {text} ends before it starts")
        return Between(first, until)
    raise ValueError(
        f"{text!r} is not an offset; write start, end, 42, -5, 10:20, @-1h or @2026-01-31T09:00Z"
    )


def parse_timestamp(text: str) -> int:
    """Return a time in milliseconds since 1970. It may begin with an @."""
    return max(round(_parse_time(text.removeprefix("@")) * 1000), 0)


def _parse_time(text: str) -> float:
    if text.startswith("-"):
        return time.time() - parse_duration(text[1:])
    try:
        # Python would read some runs of digits, meant as seconds since 1970, as a date.
        if re.match("[0-9]{4}-", text):
            return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is not a time; write it like @-1h or @2026-01-31T09:00Z")
