"""Formats records for `consume -f`, in kcat's notation."""

import re
from collections.abc import Callable, Sequence

from tinylog_cli.streams.escapes import unescape
from tinylog_raft.records.codec import Record

Column = Callable[[str, int, list[Record]], Sequence[bytes]]

_FIELDS: dict[str, Column] = {
    "%t": lambda topic, partition, records: [topic.encode()] * len(records),
    "%p": lambda topic, partition, records: [b"%d" % partition] * len(records),
    "%o": lambda topic, partition, records: [b"%d" % record.offset for record in records],
    "%T": lambda topic, partition, records: [b"%d" % record.timestamp for record in records],
    "%k": lambda topic, partition, records: [record.key or b"" for record in records],
    "%s": lambda topic, partition, records: [record.value or b"" for record in records],
}


class Template:
    def __init__(self, text: str) -> None:
        pieces = re.split("(%.?)", text, flags=re.DOTALL)
        self._columns = [_column(piece) for piece in pieces if piece]

    def __call__(self, topic: str, partition: int, records: list[Record]) -> bytes:
        width = len(self._columns)
        cells = [b""] * (width * len(records))
        for index, column in enumerate(self._columns):
            cells[index::width] = column(topic, partition, records)
        return b"".join(cells)


def _column(piece: str) -> Column:
    if piece in _FIELDS:
        return _FIELDS[piece]
    if piece.startswith("%") and piece != "%%":
        raise ValueError(f"{piece!r} is not a field; use {' '.join(_FIELDS)}, or %% for a %")
    literal = b"%" if piece == "%%" else unescape(piece)
    return lambda topic, partition, records: [literal] * len(records)
