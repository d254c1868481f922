"""Turns the body of an append into one batch per partition, or rejects all of it."""

import codecs
import io
import random
import time
from typing import NamedTuple

from aiohttp import web

from tinylog_raft.errors import (
    BatchTooLargeError,
    InvalidBatchError,
    InvalidRequestError,
    UnknownTopicError,
)
from tinylog_raft.http.exchange import INT32_MAX, Query
from tinylog_raft.http.json_limits import check_json
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.records.batch import HEADER_BYTES, NO_PRODUCER, NO_TIMESTAMP, sign
from tinylog_raft.records.codec import MAX_TIMESTAMP, Record, encode_batch
from tinylog_raft.records.json_lines import parse_line
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.records.runs import HEADERS_MAX, MEDIA_TYPE, batches_in, records_in
from tinylog_raft.records.validate import check_batch

NDJSON = "application/x-ndjson"
LINES_MAX = 100_000
LINES_HEADERS_MAX = 1_000_000
_BATCHES_MAX = 1000


class Options(NamedTuple):
    partition: int | None
    key: bytes | None
    expect_offset: int | None
    producer: int | None
    sequence: int | None


class Plan(NamedTuple):
    batches: dict[int, bytearray]
    # The records to report in the response, each as a partition and an index in its batch.
    places: list[tuple[int, int]]


def read_options(request: web.Request) -> Options:
    query = Query(request, *Options._fields)
    options = Options(
        query.integer("partition", high=INT32_MAX),
        query.binary("key"),
        query.integer("expect_offset"),
        query.integer("producer"),
        query.integer("sequence", high=INT32_MAX),
    )
    if (options.producer is None) != (options.sequence is None):
        raise InvalidRequestError("give both producer and sequence, or neither")
    return options


async def plan(
    media_type: str,
    body: bytes,
    options: Options,
    partitions: int,
    max_batch_bytes: int,
    budget: LoopBudget,
) -> Plan:
    if options.partition is not None and options.partition >= partitions:
        raise UnknownTopicError(_no_partition(options.partition, partitions))
    is_pinned = options.partition is not None or options.key is not None or partitions == 1
    if not is_pinned and (options.expect_offset is not None or options.producer is not None):
        raise InvalidRequestError("expect_offset and sequence belong to a partition; name one")
    now_ms = time.time_ns() // 1_000_000
    if media_type == MEDIA_TYPE:
        if options.key is not None or options.producer is not None:
            raise InvalidRequestError("a batch carries its own keys, producer and sequence")
        if not is_pinned:
            raise InvalidRequestError("a batch goes to one partition; name it with ?partition=")
        batch, starts = await _joined(body, max_batch_bytes, budget)
        index = options.partition or 0
        result = Plan({index: batch}, [(index, start) for start in starts])
    elif media_type == NDJSON:
        records = await _lines(body, options, partitions, now_ms, budget)
        result = await _batched(records, options, partitions, budget)
    else:
        record = Record(0, now_ms, options.key, body, [])
        result = await _batched([(record, options.partition)], options, partitions, budget)
    for batch in result.batches.values():
        _check_size(len(batch), max_batch_bytes)
    return result


async def _lines(
    body: bytes, options: Options, partitions: int, now_ms: int, budget: LoopBudget
) -> list[tuple[Record, int | None]]:
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidRequestError("the body is UTF-16; convert it with `iconv -f utf-16`")
    records, headers = [], 0
    for number, line in enumerate(io.BytesIO(body), start=1):
        if number > LINES_MAX:
            raise BatchTooLargeError(f"a request has at most {LINES_MAX} lines; split it")
        if budget.is_spent():
            await budget.yield_if_spent()
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            check_json(line)
            record, index = parse_line(line, now_ms)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"line {number}: {error}") from None
        if (headers := headers + len(record.headers)) > LINES_HEADERS_MAX:
            raise BatchTooLargeError(f"a request has at most {LINES_HEADERS_MAX} headers; split it")
        if options.partition is not None:
            index = options.partition
        elif index is not None and index >= partitions:
            raise InvalidRequestError(f"line {number}: {_no_partition(index, partitions)}")
        if record.key is None:
            record.key = options.key
        records.append((record, index))
    return records


async def _batched(
    records: list[tuple[Record, int | None]], options: Options, partitions: int, budget: LoopBudget
) -> Plan:
    # All records without a key go to one partition, which keeps their order.
    keyless = random.randrange(partitions)
    shares: dict[int, list[Record]] = {}
    places = []
    for record, index in records:
        if budget.is_spent():
            await budget.yield_if_spent()
        if index is None:
            index = keyless if record.key is None else partition_for_key(record.key, partitions)
        share = shares.setdefault(index, [])
        places.append((index, len(share)))
        share.append(record)
    if len(shares) > 1 and (options.expect_offset is not None or options.producer is not None):
        raise InvalidRequestError("expect_offset and sequence need all records in one partition")
    batches = {index: encode_batch(share) for index, share in shares.items()}
    if options.producer is not None and options.sequence is not None:
        for batch in batches.values():
            sign(batch, options.producer, options.sequence)
    return Plan(batches, places)


async def _joined(
    body: bytes, max_batch_bytes: int, budget: LoopBudget
) -> tuple[bytearray, list[int]]:
    """Join the body's batches into one, so that all are written or none.

    Also return the index of each original batch's first record.
    """
    run = bytearray(body)
    if not run:
        raise InvalidBatchError("the body has no batch")
    records: list[Record] = []
    starts: list[int] = []
    size = headers = 0
    for header, batch in batches_in(run):
        await budget.yield_if_spent()
        if len(batch) == len(run):
            return run, [0]  # Its leader checks it.
        check_batch(batch)
        if header.producer_id != NO_PRODUCER:
            raise InvalidBatchError("a batch with a producer id must be alone in its request")
        if len(starts) == _BATCHES_MAX or len(records) + header.record_count > LINES_MAX:
            raise BatchTooLargeError(
                f"at most {_BATCHES_MAX} batches of {LINES_MAX} records in all can be joined"
            )
        batch[:8] = bytes(8)  # The base offset is the sender's, and may be anything.
        share = records_in(batch, 0, header.record_count, on_node=True)
        if not all(NO_TIMESTAMP <= record.timestamp <= MAX_TIMESTAMP for record in share):
            raise InvalidBatchError("a timestamp is out of range; give milliseconds since 1970")
        headers += sum(len(record.headers) for record in share)
        if headers > HEADERS_MAX:
            raise BatchTooLargeError(f"batches with over {HEADERS_MAX} headers cannot be joined")
        size += len(encode_batch(share)) - HEADER_BYTES
        # Check as it grows, before decompressed batches can fill the memory.
        _check_size(size, max_batch_bytes)
        starts.append(len(records))
        records += share
    return encode_batch(records), starts


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise BatchTooLargeError(
            f"the records for one partition are over the topic's max_batch_bytes={limit}; "
            "send fewer at a time, or raise it"
        )


def _no_partition(index: int, partitions: int) -> str:
    return f"the topic has partitions 0 to {partitions - 1}, not {index}"
