import pytest

from tinylog_raft.errors import InvalidBatchError, OffsetConflictError
from tinylog_raft.records import _loops
from tinylog_raft.records.batch import epoch_marker, read_header, seal, stamp
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.restoring import continuing
from tinylog_raft.records.validate import set_append_time


def stored(offset, keep=None):
    records = [Record(0, 1, b"k", b"%d" % number, []) for number in range(3)]
    batch = encode_batch(records, producer_id=7, producer_epoch=0, base_sequence=0)
    stamp(batch, offset, 1)
    if keep is None:
        return bytes(batch)
    body = _loops.write_records([decode_batch(batch)[index] for index in keep], 1, offset)
    return bytes(seal(read_header(batch)._replace(record_count=len(keep)), body))


def test_every_offset_is_covered_and_no_producer_is_kept():
    batches = list(
        continuing(2, stored(10) + stored(13, keep=[1]) + stored(16, keep=[]), 2**31 + 20)
    )
    headers = list(map(read_header, batches))
    spans = [(header.last_offset_delta + 1, header.record_count) for header in headers]
    assert spans == [(8, 0), (3, 3), (3, 1), (3, 0), (2**31 - 1, 0), (2, 0)]
    assert {header.producer_id for header in headers} == {-1}


@pytest.mark.parametrize(
    ("run", "end", "refusal"),
    [
        (stored(4), None, OffsetConflictError),
        (stored(5) + stored(7), None, OffsetConflictError),
        (stored(5), 7, OffsetConflictError),
        (b"", 2**62, InvalidBatchError),
        (stored(5)[:-1], None, InvalidBatchError),
        (stored(5)[:-1] + b"!", None, InvalidBatchError),
        (stored(5, keep=[2, 0]), None, InvalidBatchError),
        (bytes(epoch_marker(5, 9, 1)), None, InvalidBatchError),
        (stored(2**40) + stored(2**41) + stored(3 * 2**40), None, InvalidBatchError),
    ],
    ids=range(9),
)
def test_what_no_read_returns_is_refused(run, end, refusal):
    with pytest.raises(refusal):
        list(continuing(5, run, end))


def test_an_append_time_is_kept():
    batch = memoryview(bytearray(stored(0)))
    set_append_time(batch, read_header(batch), 700)
    [restored] = continuing(0, batch, None)
    assert [record.timestamp for record in decode_batch(restored)] == [700] * 3
