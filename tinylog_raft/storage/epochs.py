"""The epoch history of a log: where each marker is."""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from tinylog_raft.storage.position import START, Position

_EPOCH = attrgetter("epoch")
_OFFSET = attrgetter("offset")


class EpochMarker(NamedTuple):
    epoch: int
    offset: int
    segment: int  # The base offset of its segment.
    at: int


class Epochs:
    __slots__ = ("markers",)

    def __init__(self) -> None:
        self.markers: list[EpochMarker] = []

    def after(self, epoch: int) -> EpochMarker | None:
        """The marker that ends `epoch`."""
        number = bisect_right(self.markers, epoch, key=_EPOCH)
        return self.markers[number] if number < len(self.markers) else None

    def at_most(self, epoch: int) -> EpochMarker | None:
        number = bisect_right(self.markers, epoch, key=_EPOCH)
        return self.markers[number - 1] if number else None

    def position_before(self, offset: int) -> Position:
        """The position just before the record at `offset`, past any markers that precede it."""
        number = bisect_right(self.markers, offset, key=_OFFSET)
        return Position(self.markers[number - 1].epoch, offset) if number else START

    def start_at(self, start: Position) -> None:
        """The marker of the epoch that the log starts in is gone; an entry stands in for it."""
        later = self.markers[bisect_right(self.markers, start.epoch, key=_EPOCH) :]
        self.markers = [EpochMarker(*start, segment=-1, at=0), *later] if start != START else later

    def replace(self, after_epoch: int, last_epoch: int, moved: list[EpochMarker]) -> None:
        first = bisect_right(self.markers, after_epoch, key=_EPOCH)
        self.markers[first : bisect_right(self.markers, last_epoch, key=_EPOCH)] = moved

    def within(self, segment: int) -> list[EpochMarker]:
        return [marker for marker in self.markers if marker.segment == segment]

    def cut(self, epoch: int) -> None:
        del self.markers[bisect_right(self.markers, epoch, key=_EPOCH) :]
