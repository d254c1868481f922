"""Bad bytes are never served, cost only their own offsets, and can be mended or given up."""

import contextlib
import itertools

import pytest

from tests.storage.replica import Crash, Replica, batch, crash_after, stamped
from tinylog_raft.errors import UnreadableError
from tinylog_raft.records.batch import HEADER_BYTES, read_header
from tinylog_raft.storage import damage, index, inspection
from tinylog_raft.storage.position import START, Position

VALUES = [b"a", b"b", b"c", b"d", b"e", b"f", b"g", b"h"]


def small_log(**options):
    """Three segments, with markers first, last, side by side and at a segment's end."""
    replica = Replica(segment_bytes=335, **options)
    replica.log.begin_epoch(1)
    replica.append(b"a")
    replica.log.append(batch(b"b", b"c"))
    replica.append(b"d")
    replica.log.begin_epoch(2)
    replica.append(b"e")
    replica.log.begin_epoch(3)
    replica.log.begin_epoch(5)
    replica.append(b"f", b"g", b"h")
    return replica


def long_log(count=60, size=100, **options):
    replica = Replica(**options)
    replica.log.begin_epoch(1)
    values = [b"%04d" % number + b"x" * size for number in range(count)]
    replica.append(*values)
    return replica, values


def every_byte(replica):
    """Each segment's number, each of its bytes, and the offsets of the batch that holds it."""
    for number, content in enumerate(replica.files()):
        at = 0
        while at < len(content):
            header = read_header(content, at)
            for byte in range(at, at + header.size):
                yield number, byte, range(header.base_offset, header.end_offset)
            at += header.size


def place_of(replica, offset):
    log = replica.log
    segment, at, _ = log.locate(log.epochs.position_before(offset))
    return segment.path, at


def without(values, offsets):
    return [None if offset in offsets else value for offset, value in enumerate(values)]


def find_at_start(replica):
    replica.start()


def find_at_start_after_a_clean_stop(replica):
    replica.stop()
    for path in replica.paths(".state"):
        replica.disk.remove(path)
    replica.start()


def find_by_reading(replica):
    replica.values()
    position = START
    while position != replica.log.end:  # Only replicas read markers.
        try:
            position = replica.log.read_from(position, 200).end
        except UnreadableError:
            position = next(hole.end for hole in replica.log.holes if hole.start == position)


def find_by_scrubbing_after_a_restart(replica):
    replica.stop()
    replica.start()
    replica.scrub()


@pytest.mark.parametrize(
    "find",
    [
        find_at_start,
        find_at_start_after_a_clean_stop,
        find_by_reading,
        find_by_scrubbing_after_a_restart,
    ],
)
def test_a_flip_in_any_byte_costs_only_its_batch_and_a_twin_mends_it(find):
    twin = small_log()
    assert len(twin.paths()) == 3
    for number, at, offsets in every_byte(twin):
        replica = small_log()
        replica.disk.flip(replica.paths()[number], at, at % 8)
        find(replica)
        assert replica.log.end == twin.log.end, (number, at)
        holes = [range(hole.start.offset, hole.end.offset) for hole in replica.log.holes]
        assert holes == ([offsets] if offsets else []), (number, at)
        assert replica.values() == without(VALUES, offsets)
        replica.mend_from(twin)
        assert replica.files() == twin.files()
        assert replica.values() == VALUES
        assert not replica.log.damaged


def test_inspection_reports_a_flip_in_any_byte_once_and_shows_every_other_batch():
    replica = small_log()
    sound = {
        bytes(found.data) for found in inspection.contents(replica.disk, replica.log.directory)
    }
    for number, at, _ in every_byte(replica):
        replica.disk.flip(replica.paths()[number], at, at % 8)
        found = list(inspection.contents(replica.disk, replica.log.directory))
        batches = {bytes(f.data) for f in found if isinstance(f, inspection.StoredBatch)}
        assert batches < sound
        assert len(batches) == len(sound) - 1, (number, at)
        assert [f.is_damage for f in found if isinstance(f, inspection.Finding)] == [True]
        replica.disk.flip(replica.paths()[number], at, at % 8)


def test_damage_mid_log_is_not_cut_off_like_a_torn_tail_and_the_replica_is_suspect():
    replica, values = long_log(syncing=True)
    replica.sync()
    path, at = place_of(replica, 20)
    replica.disk.flip(path, at + 70)
    damaged = replica.files()
    replica.lose_power()
    replica.start()
    assert not replica.trusted
    assert replica.files() == damaged
    assert replica.values() == without(values, [20])
    with pytest.raises(UnreadableError, match="offsets 20 to 20 are damaged"):
        replica.log.read_from(Position(1, 20), 1000)
    assert replica.log.read_from(Position(1, 18), 1 << 20).end == Position(1, 20)


@pytest.mark.parametrize("before_sector_end", range(1, 10))
def test_the_leading_zeros_of_an_offset_are_not_an_unwritten_sector(before_sector_end):
    replica = Replica(syncing=True)
    replica.log.begin_epoch(1)
    overhead = len(batch(b"x" * 300)) - 300
    first = b"x" * (512 - before_sector_end - HEADER_BYTES - overhead)
    replica.append(first, b"b", b"c")
    replica.sync()
    path, at = place_of(replica, 1)
    assert at == 512 - before_sector_end
    replica.disk.flip(path, at + 65)
    replica.lose_power()
    replica.start()
    assert replica.values() == [first, None, b"c"]


def test_an_only_copy_does_not_reuse_the_offsets_of_a_zeroed_last_batch():
    replica, values = long_log(3)
    path, at = place_of(replica, 2)
    replica.overwrite(path, at, bytes(replica.disk.size(path) - at))
    replica.start()
    assert not replica.trusted
    replica.log.begin_epoch(2)
    replica.append(b"next")
    assert replica.values() == [*values[:2], None, b"next"]


def test_after_a_power_loss_the_next_segment_tells_where_a_damaged_one_ended():
    replica, values = long_log(9, segment_bytes=600, syncing=True)
    replica.sync()
    first = replica.paths()[0]
    replica.disk.flip(first, replica.disk.size(first) - 5)
    replica.lose_power(0.0)
    assert not replica.paths(".state")
    replica.start()
    assert replica.values() == without(values, [2])


def test_a_damaged_last_marker_is_written_again():
    replica, values = long_log(2)
    replica.log.begin_epoch(4)
    sound = replica.files()
    replica.disk.flip(replica.paths()[0], len(sound[0]) - 20)
    replica.start()
    assert (replica.trusted, replica.files(), replica.values()) == (True, sound, values)


def test_a_damaged_last_batch_whose_end_nothing_tells_is_set_aside():
    replica, values = long_log(3, syncing=True)
    replica.sync()
    path, at = place_of(replica, 2)
    replica.disk.flip(path, at + 70)
    bad = replica.content(path)[at:]
    replica.lose_power()
    replica.start()
    assert (replica.trusted, replica.values()) == (False, values[:2])
    assert replica.files(".damaged") == [bad]


@pytest.mark.parametrize("find", [find_at_start, find_by_scrubbing_after_a_restart])
def test_any_zeroed_sector_is_mended_a_batch_at_a_time(find):
    twin, values = long_log()
    size = len(twin.files()[0])
    for at in range(512, size, 512):
        replica, _ = long_log()
        replica.overwrite(replica.paths()[0], at, bytes(min(512, size - at)))
        find(replica)
        lost = [offset for offset, value in enumerate(replica.values()) if value is None]
        assert 1 <= len(lost) <= 4
        assert replica.values() == without(values, lost)
        replica.mend_from(twin, max_bytes=1)
        assert replica.files() == twin.files()


def test_zeros_over_markers_and_batches_alike_are_mended():
    twin, replica = small_log(), small_log()
    replica.stop()
    for path in replica.paths():
        replica.replace(path, bytes(replica.disk.size(path)))
    replica.start()
    replica.scrub()
    assert replica.values() == [None] * len(VALUES)
    replica.mend_from(twin)
    assert replica.files() == twin.files()


@pytest.mark.parametrize("find", [find_at_start, find_by_reading])
def test_two_damaged_batches_leave_the_one_between_them_readable(find):
    for first, second in itertools.product([7, 10, 15, 16, 70], repeat=2):
        replica, values = long_log(6)
        places = place_of(replica, 1), place_of(replica, 3)
        for (path, at), byte in zip(places, (first, second), strict=True):
            replica.disk.flip(path, at + byte, 2)
        find(replica)
        read = replica.values()
        assert read in (without(values, [1, 3]), without(values, [1, 2, 3])), (first, second)
        assert read[2] or second < 17  # Only a header that is damaged too casts doubt on it.


@pytest.mark.parametrize("find", [find_at_start, find_by_reading])
@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("claimed", [[1], [2], [3], [2, 3], [900, 901]], ids=str)
def test_a_value_that_looks_like_batches_is_never_taken_for_them(find, is_last, claimed):
    lookalike = b"".join(stamped(offset, 1, b"forged") for offset in claimed)
    after = [] if is_last else [b"c", b"d"]
    for harm in [7, 9, 11, 15, 16, 18, 30, "zeros"]:
        replica = Replica()
        replica.log.begin_epoch(1)
        replica.append(b"a")
        replica.log.append(batch(b"b", lookalike))
        replica.append(*after)
        path, at = place_of(replica, 1)
        if harm == "zeros":
            replica.overwrite(path, at, bytes(HEADER_BYTES))
        else:
            replica.disk.flip(path, at + harm, 7)
        find(replica)
        assert replica.values() == [b"a", None, None, *after], harm


@pytest.mark.parametrize("kept", [None, 0, 100, 407])
def test_a_short_or_missing_old_segment_becomes_a_hole(kept):
    (twin, values), (replica, _) = long_log(12, segment_bytes=600), long_log(12, segment_bytes=600)
    replica.stop()
    path = replica.paths()[1]
    replica.disk.remove(path) if kept is None else replica.disk.truncate(path, kept)
    replica.start()
    assert not replica.trusted
    assert replica.values() == without(values, range(3 + (kept or 0) // 174, 6))
    replica.mend_from(twin)
    assert replica.files() == twin.files()


def test_segments_after_one_that_left_no_trace_are_set_aside_whole():
    replica, values = long_log(12, segment_bytes=600)
    replica.stop()
    later = replica.files()[2:]
    stem = replica.paths()[1].removesuffix(".log")
    for suffix in ".log", ".state", ".index":
        replica.disk.remove(stem + suffix)
    replica.start()
    assert (replica.trusted, replica.values()) == (False, values[:3])
    assert replica.files(".damaged") == later


def test_junk_after_an_old_segment_does_not_cost_the_segments_after_it():
    replica, values = long_log(12, segment_bytes=600)
    replica.stop()
    path = replica.paths()[0]
    replica.overwrite(path, replica.disk.size(path), b"junk" * 50)
    replica.start()
    assert (replica.values(), replica.files(".damaged")) == (values, [b"junk" * 50])


def test_damage_found_in_an_old_segment_is_still_known_after_a_restart():
    replica, _ = long_log(12, segment_bytes=600)
    replica.sync()
    replica.disk.flip(replica.paths()[0], 200)
    replica.scrub()
    holes = replica.log.holes
    replica.stop()
    replica.start()
    assert (replica.trusted, replica.log.holes) == (False, holes)


def test_a_copy_that_does_not_fit_the_hole_changes_nothing():
    replica, values = long_log(3)
    replica.disk.flip(*place_of(replica, 1))
    replica.scrub()
    damaged = replica.files()
    right = stamped(1, 1, values[1])
    for copy in b"", right[:-1], stamped(2, 1, values[1]), stamped(1, 2, values[1]):
        assert not damage.repair(replica.log, Position(1, 1), copy)
    assert not damage.repair(replica.log, Position(1, 1), stamped(1, 1, b"two", b"records"))
    assert not damage.repair(replica.log, Position(1, 0), stamped(0, 1, values[0]))
    assert replica.files() == damaged


@pytest.mark.parametrize("checkpoint_ends_first", [False, True])
def test_a_mended_batch_is_known_again_by_time_and_producer(checkpoint_ends_first):
    retried = batch(b"b", timestamp=5000, producer_id=9, producer_epoch=0, base_sequence=0)
    twin, replica = Replica(), Replica()
    twin.log.begin_epoch(1)
    twin.append(b"a")
    twin.log.append(retried)
    twin.append(b"c")
    replica.copy_from(twin)
    replica.disk.flip(*place_of(replica, 1))
    replica.start()
    replica.log.durability.checkpoint()
    if checkpoint_ends_first:
        replica.sync()
    replica.mend_from(twin)
    replica.sync()
    for _ in range(2):
        assert not replica.log.damaged
        assert replica.log.first_batch_since(5000) == 1
        assert replica.log.producers.find_duplicate(read_header(retried)).base_offset == 1
        replica.start()


def test_a_cut_inside_a_hole_takes_all_of_the_hole():
    replica, values = long_log(10)
    path, at = place_of(replica, 3)
    replica.overwrite(path, at, bytes(3 * 174))
    replica.scrub()
    replica.log.truncate(Position(1, 5))
    assert (replica.values(), replica.log.damaged) == (values[:3], False)


def zeroed_across_a_checkpoint():
    replica, values = long_log(10)
    replica.checkpoint()
    replica.append(*values)
    replica.sync()
    path, at = place_of(replica, 5)
    replica.overwrite(path, at, b"\xee" * (10 * 174))
    replica.scrub()
    readable = {offset: value for offset, value in enumerate(values * 2) if not 5 <= offset < 15}
    return replica, readable


def test_giving_up_keeps_the_bytes_and_leaves_the_offsets_empty(monkeypatch):
    monkeypatch.setattr(index, "INTERVAL_BYTES", 300)
    replica, readable = zeroed_across_a_checkpoint()
    replica.give_up()
    for _ in range(2):
        assert replica.values() == readable
        assert replica.files(".damaged") == [b"\xee" * (10 * 174)]
        assert read_header(replica.log.read_to_high_watermark(9, 1 << 20)).size == HEADER_BYTES
        rest = replica.log.read_from(Position(1, 9), 1)
        assert [(h.base_offset, h.record_count) for h in rest.headers] == [(9, 0)]
        follower = Replica()
        follower.copy_from(replica)
        assert follower.files() == replica.files()
        replica.lose_power(0.0)
        replica.start()


@pytest.mark.parametrize("survival", [0.0, 1.0])
@pytest.mark.parametrize("changes", range(20))
def test_giving_up_can_be_finished_after_a_power_loss_at_any_step(monkeypatch, changes, survival):
    monkeypatch.setattr(index, "INTERVAL_BYTES", 300)
    replica, readable = zeroed_across_a_checkpoint()
    crash_after(replica.disk, changes)
    with contextlib.suppress(Crash):
        replica.give_up()
    replica.disk.before_change = None
    replica.lose_power(survival)
    replica.start()
    replica.scrub()
    replica.give_up()
    assert replica.values() == readable
