"""Records that are not in memory. The simulated disk fails a run whose loop waits for them."""

from unittest.mock import patch

import pytest

from tests.scenarios.group_stage import GroupStage
from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tinylog_raft.errors import NotLeaderError, StorageError, TinylogError, UnreadableError
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.runs import batches_in
from tinylog_raft.replication.loads import RUNNING_MAX
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.checkpoint import INDEX
from tinylog_raft.storage.file_reader import NotInMemoryError
from tinylog_raft.storage.position import Position

VALUES = [b"%d" % number + bytes(1000) for number in range(60)]
small_loads = patch("tinylog_raft.storage.file_reader.AHEAD_BYTES", 0)
no_scrub = patch("tinylog_raft.replication.repair.SCRUB_BYTES_PER_TICK", 0)


def go_cold(sim, *nodes):
    """All that they have leaves memory, and the kernel keeps nothing that is loaded."""
    for node in nodes:
        node.disk.evict_pages(written_s=2.5, loaded_s=0)
    sim.run(3.0)


def with_cold_leader(seed, **settings):
    sim = Stage(seed, **settings)
    sim.commit_everywhere(*VALUES)
    go_cold(sim, sim.leader())
    return sim, sim.leader()


def hold_loads(node):
    """Returns the loads that have begun. Each ends only when it is called."""
    held, in_background = [], node.in_background

    def hold(job, done):
        if getattr(job, "__name__", "") == "run":
            held.append(lambda: in_background(job, done))
        else:
            in_background(job, done)

    node.in_background = hold
    return held


class Reader:
    """Tries a read again after each load, as the front ends do."""

    def __init__(self, node, read):
        self.outcome, self.misses, self.searched_to = None, 0, 0
        self._partition, self._read = node.core.partitions.leading(TOPIC, 0), read
        node.step(self._attempt)

    def _attempt(self, _=None):
        try:
            self.outcome = self._read(self._partition, self.searched_to)
        except NotInMemoryError as miss:
            self.misses, self.searched_to = self.misses + 1, miss.searched_to
            require(self.misses < 50, "a cold read ends")
            self._partition.wait_for_load(miss, self._attempt)
        except TinylogError as error:
            self.outcome = error


def read_at(node, offset):
    return Reader(node, lambda partition, _: partition.read(offset, 1).batches)


def outcomes(sim, *readers):
    sim.run_until(lambda: all(reader.outcome is not None for reader in readers), "the reads")
    return [reader.outcome for reader in readers]


def require_batch(sim, data, offset):
    assert next(batches_in(data))[0].base_offset == offset
    sim.history().check_read(offset, memoryview(data))


@no_scrub
@small_loads
def test_writes_go_on_while_many_cold_reads_wait(seed):
    sim, a = with_cold_leader(seed, fsync="always", segment_bytes=4000)
    held = hold_loads(a)
    readers = [read_at(a, offset) for offset in range(0, 60, 3)]
    sim.commit(b"live")
    assert outcomes(sim, read_at(a, 60))[0]
    require(len(held) == RUNNING_MAX, "loads leave threads for the syncs", len(held))
    assert not any(reader.outcome for reader in readers)
    del a.in_background
    for release in held:
        release()
    for offset, data in zip(range(0, 60, 3), outcomes(sim, *readers), strict=True):
        require_batch(sim, data, offset)


@no_scrub
@small_loads
@patch("tinylog_raft.replication.loads.KEPT_BYTES_MAX", 0)
def test_each_of_many_readers_finishes_though_nothing_stays_in_memory(seed):
    """Each needs an index and then records, and the log keeps only one old index in memory."""
    sim = Stage(seed, fsync="always", segment_bytes=2500)
    a = sim.leader()
    sim.commit_everywhere(*VALUES, *[b"The log remembers where its last 64 batches are."] * 64)
    go_cold(sim, a)
    readers = [read_at(a, offset) for offset in range(1, 60, 2)]
    for offset, data in zip(range(1, 60, 2), outcomes(sim, *readers), strict=True):
        require_batch(sim, data, offset)
    require(max(reader.misses for reader in readers) <= 3, "a cold read ends")


@no_scrub
@small_loads
@patch("tinylog_raft.replication.loads.KEPT_BYTES_MAX", 0)
@patch("tinylog_raft.storage.scans.SCAN_BYTES", 2000)
def test_a_lost_index_is_rebuilt_piece_by_piece(seed):
    sim = Stage(seed, nodes=1, replicas=1, segment_bytes=50_000)
    [node] = sim.nodes
    sim.commit_everywhere(*VALUES)
    path = sim.log(node).segments[0].stem + INDEX
    sim.stop(node)
    node.disk.remove(path)
    sim.settle()
    go_cold(sim, node)
    require_batch(sim, *outcomes(sim, read_at(node, 40)), 40)
    assert node.disk.size(path)


@no_scrub
@small_loads
@patch("tinylog_raft.replication.loads.KEPT_BYTES_MAX", 0)
def test_a_search_by_time_goes_on_where_it_stopped(seed):
    """The first record is the newest, and is deleted, so the index cannot shorten the search."""
    sim = Stage(seed, nodes=1, replicas=1)
    [node] = sim.nodes
    for timestamp in (900, *[1] * 30, 800):
        data = encode_batch([Record(0, timestamp, None, bytes(17_000), [])])
        sim.commit(make_batch([b""])._replace(data=bytes(data)))
    go_cold(sim, node)
    search = Reader(node, lambda partition, after: partition.first_since(700, max(after, 1)))
    assert outcomes(sim, search)[0][:2] == (31, 800)


@no_scrub
def test_a_failed_load_stops_the_replica(seed):
    sim, a = with_cold_leader(seed)

    def fail(path, at, size):
        raise OSError(5, "Input/output error")

    a.disk.load = fail
    assert isinstance(outcomes(sim, read_at(a, 0))[0], StorageError)
    assert sim.partition().id in a.store.failed
    del a.disk.load
    sim.ends_with(*VALUES)


@no_scrub
def test_a_leader_whose_reads_hang_is_replaced_and_releases_its_readers(seed):
    sim, a = with_cold_leader(seed)
    hold_loads(a)
    reader = read_at(a, 0)
    sim.run(9.0)
    require(sim.leader() not in (a, None), "a node whose reads hang stops leading")
    require(isinstance(reader.outcome, NotLeaderError), "a waiting reader is sent elsewhere")


@no_scrub
def test_loaded_bytes_are_not_used_once_the_log_is_cut(seed):
    """A has loaded the records that it then truncates, and others take their place in the file."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(b, c)
    sim.send(a, b"cut" * 500)
    go_cold(sim, a)
    with patch("tinylog_raft.replication.loads._KEPT_S", 60):
        assert outcomes(sim, read_at(a, 0))[0]
        sim.fail_over(to=b)
        sim.feed(b, c)
        offset = sim.commit(b"new")
        sim.wait_for_leader(a)
        sim.run(3.0)
        [data] = outcomes(sim, read_at(a, offset))
    require(not sim.log(a).damaged, "loaded bytes are those of the file")
    require_batch(sim, data, offset)


@in_both_modes
@small_loads
def test_a_follower_catches_up_from_a_cold_leader(seed, commit):
    sim = Stage(seed, commit=commit, segment_bytes=8000, fsync="always")
    a, _, c = sim.replicas()
    c.crash()
    for value in VALUES:
        sim.commit(value)
    with no_scrub:
        go_cold(sim, a)
        sim.ends_with(*VALUES)
    assert a.disk.load_count > 5


@no_scrub
def test_a_follower_cuts_a_cold_log_and_rebuilds_its_producers(seed):
    sim = Stage(seed)
    a, b, c = sim.replicas()
    batches = [make_batch([b"%d" % number], 7, number) for number in range(24)]
    sim.commit_everywhere(*batches[:12])
    sim.starve(b, c)
    for batch in batches[12:]:
        sim.send(a, batch)
    go_cold(sim, a)
    sim.fail_over(to=b)
    sim.feed(b, c)
    sim.wait_for_leader(a)
    sim.wait_until_quiet()
    assert a.disk.load_count
    assert [sim.commit(batches[7]), sim.commit(batches[12])] == [7, 12]


@no_scrub
def test_a_coordinator_loads_from_a_cold_log(seed):
    sim = GroupStage(seed)
    *_, offset = (sim.commit_offset() for _ in range(20))
    go_cold(sim, *sim.replicas())
    successor = sim.kill_coordinator()
    assert sim.fetch_offset() == offset
    assert successor.disk.load_count


@no_scrub
def test_cold_segments_are_compacted(seed):
    sim = Stage(seed, nodes=1, replicas=1, segment_bytes=4000, segment_age=100)
    [node] = sim.nodes
    sim.commit_everywhere(*(make_batch([(b"key", value)]) for value in VALUES))
    go_cold(sim, node)
    sim.history().compacts = True
    sim.alter(cleanup="compact")
    sim.run_until(lambda: sim.log(node).compacted_to == len(VALUES), "compaction")
    assert node.disk.load_count
    sim.ends_with(VALUES[-1])


@pytest.mark.parametrize("segment_bytes", [8000, 1 << 20])
@patch("tinylog_raft.replication.repair.SCRUB_REST_S", 4.0)
def test_the_scrub_finds_cold_damage_and_a_cold_copy_repairs_it(seed, segment_bytes):
    sim = Stage(seed, segment_bytes=segment_bytes)
    b = sim.replicas()[1]
    sim.commit_everywhere(*VALUES)
    go_cold(sim, *sim.replicas())
    sim.flip_bit(b, sim.log(b).segments[0].path, 3000)
    sim.run_until(lambda: sim.log(b).damaged, "the scrub")
    assert sim.log(b).holes[0].start == Position(sim.partition().epoch, 2)
    sim.ends_with(*VALUES)


def test_a_cold_read_to_the_end_of_the_log_finishes_while_the_log_grows(seed):
    sim, a = with_cold_leader(seed)
    a.disk_delay_s = 0.1
    with sim.steady_writes(every=0.005):
        reader = Reader(a, lambda partition, *_: partition.read(0, 1 << 20))
        sim.run(1)
        require(reader.outcome and reader.misses < 4, "a cold read ends", reader.misses)


def with_cold_damage(seed):
    """Each load takes several ticks, and the damage is in the segment that takes the appends."""
    sim, a = with_cold_leader(seed)
    sim.flip_bit(a, sim.log(a).segments[0].path, 3000)
    a.sync_delay_s = 0.2
    return sim, a


@no_scrub
@small_loads
def test_a_reader_finds_cold_damage_while_the_log_grows(seed):
    sim, a = with_cold_damage(seed)
    with sim.steady_writes(every=0.02):
        reader = read_at(a, 2)
        sim.run(2.0)
        require(isinstance(reader.outcome, UnreadableError), "a cold read ends", reader.misses)


@small_loads
@patch("tinylog_raft.replication.repair.SCRUB_REST_S", 0.0)
def test_the_scrub_loads_a_growing_segment_once_to_find_the_end_of_a_hole(seed):
    with no_scrub:
        sim, a = with_cold_damage(seed)
    log = sim.log(a)

    def is_found():
        running = [load.at for load in log.reader.loads if load.outcome is None]
        require(len(running) == len(set(running)), "bytes are not loaded twice at once", running)
        return log.damaged

    with sim.steady_writes(every=0.02):
        require(sim.clock.run(3.0, is_found), "a cold read ends", a.disk.load_count)


@no_scrub
def test_a_cold_read_finishes_while_the_log_saves_checkpoints(seed):
    """A segment fills, and is synced and checkpointed, in less time than a load takes."""
    sim, a = with_cold_leader(seed, fsync="always", segment_bytes=1024)
    held = hold_loads(a)
    reader = read_at(a, 0)
    for _ in range(5):
        sim.commit_everywhere(bytes(600), bytes(600))
        while held:
            held.pop()()
        sim.run(0.1)
    require(reader.outcome, "a cold read ends", reader.misses)
    require_batch(sim, reader.outcome, 0)


@no_scrub
def test_a_loaded_checkpoint_is_not_used_once_it_is_saved_again(seed):
    sim, a = with_cold_leader(seed, fsync="always", segment_bytes=4000)
    sim.run(3.0)  # Its write time was saved a little later.
    segment = sim.log(a).segments[0]

    def read_checkpoint(*_):
        with segment.reader:
            return checkpoint.load(segment)

    [saved] = outcomes(sim, reader := Reader(a, read_checkpoint))
    assert reader.misses
    segment.compacted_to += 1
    checkpoint.save(segment, saved)
    [again] = outcomes(sim, Reader(a, read_checkpoint))
    require(again.compacted_to == segment.compacted_to, "loaded bytes are those of the file")
