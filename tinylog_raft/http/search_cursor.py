"""Where a search has got to. The client keeps this, so a node keeps nothing between requests."""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec

from tinylog_raft.broker.search import Progress
from tinylog_raft.errors import InvalidRequestError

# A cursor has to fit in a URL, so a search has only about this many partitions under way.
BEGUN_MAX = 400
FINISHED = 0

_BYTES_MAX = 128 << 10

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class Cursor(msgspec.Struct, array_like=True):
    check: int  # A checksum of the topic's id and of the search's conditions.
    ends: list[_Count | None]  # Each partition is searched from here on. None if not yet begun.
    is_for_late_records: bool = False
    searched: _Count = 0
    total: _Count | None = None

    @classmethod
    def parse(cls, text: bytes) -> "Cursor":
        try:
            packed = urlsafe_b64decode(text + b"==")
            return msgspec.msgpack.decode(
                zlib.decompressobj().decompress(packed, _BYTES_MAX), type=cls
            )
        except (ValueError, zlib.error, msgspec.DecodeError):
            raise InvalidRequestError("that is not a cursor that a search returned") from None

    def __str__(self) -> str:
        return urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(self))).decode().rstrip("=")

    @property
    def unfinished(self) -> list[int]:
        return [index for index, end in enumerate(self.ends) if end != FINISHED]

    def due(self) -> list[int]:
        """Return the partitions that the next request searches."""
        begun = [index for index, end in enumerate(self.ends) if end]
        return begun if len(begun) >= BEGUN_MAX else self.unfinished

    def advance(self, progress: dict[int, Progress], with_records: set[int], is_full: bool) -> None:
        """Note each partition's progress, as far as there is room for it.

        A partition whose progress is left out has returned no record, and will start again.
        """
        room = BEGUN_MAX - sum(map(bool, self.ends))
        # After a full page, the room is better kept for the partitions of the next pages.
        if is_full and len(self.unfinished) > BEGUN_MAX:
            room = 0
        for index, made in sorted(progress.items(), key=lambda p: p[1].reached - p[1].began):
            end = made.reached if made.reached > made.start else FINISHED
            if end and self.ends[index] is None:
                if room <= 0 and index not in with_records:
                    continue
                room -= 1
            self.ends[index] = end
            self.searched += made.began - made.reached
