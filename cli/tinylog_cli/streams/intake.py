"""Turns lines of input into records, and gives each a partition."""

import codecs
import itertools
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tinylog_cli.streams.encoding import UTF_16_ADVICE, marked_encoding
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.errors import BatchTooLargeError, InvalidRequestError
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.json_lines import parse_line
from tinylog_raft.records.partitioning import partition_for_key

# Lengths and offsets take at most this many more bytes in any record than in an empty one.
_VARINT_GROWTH = 32
_JSON_GROWTH = len(r"\u0000")


@dataclass
class Parcel:
    """The records of some lines, up to the first line that is refused."""

    records: defaultdict[int, list[Record]] = field(default_factory=lambda: defaultdict(list))
    lines: int = 0
    refusal: InvalidRequestError | None = None


@dataclass
class Intake:
    """Parses lines as the options of `produce` say, and checks that each record fits a batch."""

    topic: Topic
    partition: int | None
    key: bytes | None
    delimiter: bytes | None
    headers: list[tuple[bytes, bytes | None]]
    as_json: bool
    repartition: bool

    def __post_init__(self) -> None:
        self._turns = itertools.count(random.randrange(self.topic.partition_count))
        overhead = len(encode_batch([Record(0, 0, self.key, b"", self.headers)])) + _VARINT_GROWTH
        self._surely_fits = self.topic.max_batch_bytes - overhead

    @property
    def longest_line(self) -> int:
        """The length of the longest line that could still be a record that fits."""
        limit = self.topic.max_batch_bytes
        return (limit + 1024) * _JSON_GROWTH if self.as_json else limit + len(self.delimiter or b"")

    def parcel(self, lines: list[bytes]) -> Parcel:
        parcel = Parcel()
        now_ms = time.time_ns() // 1_000_000
        count = self.topic.partition_count
        # Records with no key share a partition, so that they make one batch and not many.
        keyless = next(self._turns) % count
        parse = self._parse_json if self.as_json else self._parse_text
        forced = 0 if count == 1 and not self.as_json else self.partition
        try:
            for line in lines:
                if len(line) > self._surely_fits:
                    self._check_size(line, now_ms)
                record, partition = parse(line, now_ms)
                if record is not None:
                    if forced is not None:
                        partition = forced
                    elif partition is None:
                        key = record.key
                        partition = keyless if key is None else partition_for_key(key, count)
                    parcel.records[partition].append(record)
                parcel.lines += 1
        except InvalidRequestError as refusal:
            parcel.refusal = refusal
        return parcel

    def _parse_text(self, line: bytes, now_ms: int) -> tuple[Record | None, int | None]:
        if self.delimiter:
            key, found, value = line.partition(self.delimiter)
            if found:
                return Record(0, now_ms, key, value, self.headers), None
        return Record(0, now_ms, self.key, line, self.headers), None

    def _parse_json(self, line: bytes, now_ms: int) -> tuple[Record | None, int | None]:
        if not line.startswith(b"{"):
            line = line.removeprefix(codecs.BOM_UTF8)
            if not line.strip():
                return None, None
            if name := marked_encoding(line):
                raise InvalidRequestError(f"the input is {name.upper()}; use --encoding {name}")
        if b"\0" in line:
            raise InvalidRequestError(f"not JSON (it has NUL bytes); {UTF_16_ADVICE}")
        record, partition = parse_line(line, now_ms)
        if partition is None or self.repartition or self.partition is not None:
            return record, None
        try:
            self.topic.check_partition(partition)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{error}; use --repartition or -p") from None
        return record, partition

    def _check_size(self, line: bytes, now_ms: int) -> None:
        limit = self.topic.max_batch_bytes
        if len(line) <= self.longest_line:
            record, _ = (self._parse_json if self.as_json else self._parse_text)(line, now_ms)
            if record is None or len(encode_batch([record])) <= limit:
                return
        raise BatchTooLargeError(
            f"the record does not fit in a batch of {limit} bytes; "
            f"raise that with `tinylog topic alter {self.topic.name} -c max_batch_bytes=SIZE`"
        )
