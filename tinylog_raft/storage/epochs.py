"""A log's leader epochs, and where the epoch marker that opens each one is stored."""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from tinylog_raft.storage.position import START, Position

_EPOCH = attrgetter("epoch")
_OFFSET = attrgetter("offset")


class EpochMarker(NamedTuple):
    """The place of the batch that opens an epoch. That batch takes no offset."""

    epoch: int
    offset: int
    segment: int  # The base offset of its segment.
    at: int  # The byte position in that segment.


class Epochs:
    """The epoch markers of one log. It does the job of Kafka's leader epoch cache."""

    __slots__ = ("markers",)

    def __init__(self) -> None:
        self.markers: list[EpochMarker] = []  # Epochs rise, and offsets never fall.

    def after(self, epoch: int) -> EpochMarker | None:
        """Return the epoch marker that ends `epoch`, by opening a later one."""
        number = bisect_right(self.markers, epoch, key=_EPOCH)
        return self.markers[number] if number < len(self.markers) else None

    def at_most(self, epoch: int) -> EpochMarker | None:
        number = bisect_right(self.markers, epoch, key=_EPOCH)
        return self.markers[number - 1] if number else None

    def position_before(self, offset: int) -> Position:
        """Return the position just before the record at `offset`, after any epoch markers there."""
        number = bisect_right(self.markers, offset, key=_OFFSET)
        return Position(self.markers[number - 1].epoch, offset) if number else START

    def start_at(self, start: Position) -> None:
        """Drop the epoch markers before a new log start.

        The marker of the epoch that the log starts in is no longer on disk, so a placeholder takes
        its place.
        """
        later = self.markers[bisect_right(self.markers, start.epoch, key=_EPOCH) :]
        self.markers = [EpochMarker(*start, segment=-1, at=0), *later] if start != START else later

    def replace(self, after_epoch: int, last_epoch: int, moved: list[EpochMarker]) -> None:
        first = bisect_right(self.markers, after_epoch, key=_EPOCH)
        self.markers[first : bisect_right(self.markers, last_epoch, key=_EPOCH)] = moved

    def within(self, segment: int) -> list[EpochMarker]:
        return [marker for marker in self.markers if marker.segment == segment]

    def cut(self, epoch: int) -> None:
        del self.markers[bisect_right(self.markers, epoch, key=_EPOCH) :]
