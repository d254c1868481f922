"""Whatever befalls a log's files, it opens, serves no wrong record, and owns up to any loss.

An input is how the node ended, and then edits: each a kind, a file, a place, a size and a source.
"""

import random
import struct
from contextlib import nullcontext
from functools import cache, partial

from tests.simulation.disk import SimulatedDisk
from tests.storage.replica import Replica, batch
from tinylog_raft.errors import UnreadableError
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.storage import retention, scrub
from tinylog_raft.storage.inspection import contents

CLEAN, KILLED, POWER_LOST = ENDINGS = range(3)
FLIP, FILL, CUT, REMOVE, COPY, INSERT = KINDS = range(6)
_EDIT = struct.Struct(">BBHBH")
_EDITS_MAX = 6
_TRIMMED_TO = 3


def seeds():
    for ending in ENDINGS:
        for kind in KINDS:
            for file in range(0, len(_stored(ending)[0]), 3):
                yield bytes([ending]) + _EDIT.pack(kind, file, 70, 20, 1)


def checker():
    return nullcontext(check)


@cache
def _stored(ending):
    """The files and the log-end page of a log with several segments and epochs, and its values."""
    replica, values = Replica(segment_bytes=400, syncing=ending == POWER_LOST), []
    for number in range(16):
        if number in (0, 6, 7, 13):
            replica.log.begin_epoch(1 + number)
        values.append(b"%d" % number + bytes(3 * number))
        replica.append(values[-1], producer_id=5, producer_epoch=0, base_sequence=number)
        if number == 10:
            replica.log.high_watermark = replica.log.end
            replica.checkpoint()
            retention.drop_before(replica.log, _TRIMMED_TO + 1)
    replica.sync()
    if ending == CLEAN:
        replica.stop()
    elif ending == POWER_LOST:
        replica.lose_power()
    log = replica.log
    paths = [*replica.paths(""), *(f"/data/{name}" for name in ("starts", "stopped"))]
    files = {p: bytes(replica.content(p)) for p in paths if "logs" in p or replica.disk.size(p)}
    return files, replica.page, log.directory, dict(list(enumerate(values))[log.start_offset :])


def _apply(files, kind, file, place, size, source):
    paths = sorted(files)
    path = paths[file % len(paths)]
    old = files[path]
    at = place % (len(old) + 1)
    if kind == REMOVE:
        del files[path]
    elif kind == CUT:
        files[path] = old[:at]
    elif kind == INSERT:
        files[path] = old[:at] + bytes([source & 0xFF]) * size + old[at:]
    else:
        new = {
            FLIP: bytes(byte ^ size for byte in old[at : at + 1]),
            FILL: bytes([source & 0xFF]) * size,
            COPY: files[paths[(source >> 9) % len(paths)]][source & 0x1FF :][:size],
        }[kind]
        files[path] = old[:at] + new + old[at + len(new) :]


def check(data):
    if not data:
        return
    ending = data[0] % len(ENDINGS)
    files, page, directory, values = _stored(ending)
    files, disk, base = dict(files), SimulatedDisk(random.Random(0)), f"{directory}/base"
    starts = range(1, len(data) - _EDIT.size + 1, _EDIT.size)[:_EDITS_MAX]
    for kind, *details in map(partial(_EDIT.unpack_from, data), starts):
        _apply(files, kind % len(KINDS), *details)
    for path in ("/data", "/data/logs", directory):
        disk.make_directory(path)
    for path, content in files.items():
        disk.write(path, 0, content)
    list(contents(disk, directory))

    replica = Replica(segment_bytes=400, disk=disk, page=bytearray(page))
    served = _served(replica.log)
    assert served.items() <= values.items()
    if files.get(base) != _stored(ending)[0][base]:  # Then the first segment says where it starts.
        values = {at: value for at, value in values.items() if at >= replica.log.start_offset}
    # After a power loss, a missing tail cannot be told from one that was never written.
    if replica.trusted and not replica.log.damaged and ending != POWER_LOST:
        assert served == values

    replica.log.begin_epoch(max(replica.log.end.epoch + 1, 100))
    served[replica.log.end.offset] = b"new"
    replica.log.append(batch(b"new"))
    replica.stop()
    replica.start()
    assert _served(replica.log) == served


def _served(log):
    position = log.start
    while position is not None:
        position, _ = scrub.check_from(log, position, 300)
    log.high_watermark, offset, found = log.end, log.start_offset, {}
    while offset < log.end.offset:
        try:
            data = log.read_to_high_watermark(offset, 1)
        except UnreadableError:
            offset += 1
        else:
            found |= {record.offset: record.value for record in decode_batch(data)}
            offset = read_header(data).end_offset
    return found
