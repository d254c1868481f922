"""Positions in a log, and the rule for which batch may follow a position."""

from typing import NamedTuple

from tinylog_raft.records.batch import Header


class Position(NamedTuple):
    """The last epoch of a log and its end offset.

    An epoch has one leader, which never truncates. So two logs that both pass through a position
    are identical up to it.
    """

    epoch: int
    offset: int


START = Position(0, 0)


def position_before(header: Header) -> Position:
    """Return where a log has to end for this batch to come next."""
    epoch = header.base_timestamp if header.is_epoch_marker else header.epoch
    return Position(epoch, header.base_offset)


def position_after(header: Header, position: Position) -> Position | None:
    """Return the log's end after appending this batch at `position`, or None if it does not fit.

    This is the check of a batch's offset and epoch, which its checksum does not cover.
    """
    epoch, offset = position
    if header.base_offset != offset:
        return None
    if header.last_offset_delta >= 0:
        if header.epoch != epoch:
            return None
    elif header.epoch != header.base_sequence or header.base_timestamp != epoch:
        return None
    return tuple.__new__(Position, (header.epoch, offset + header.last_offset_delta + 1))
