"""Mutants of the rules that keep reads from the disk off the event loop."""

from tests.mutants.guards import STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_cold_reads as scenarios
from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.replication.cleaner import Cleaner
from tinylog_raft.replication.fetch_server import FetchServer
from tinylog_raft.replication.follower import Follower
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.loads import Loads
from tinylog_raft.replication.repair import Repair
from tinylog_raft.storage.file_reader import FileReader
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.segment import Segment

_WAITS = "the event loop reads only what is in memory"
_ENDLESS = "a cold read ends"
_CATCH_UP = scenarios.test_a_follower_catches_up_from_a_cold_leader
_MANY = scenarios.test_each_of_many_readers_finishes_though_nothing_stays_in_memory
_SEARCH = scenarios.test_a_search_by_time_goes_on_where_it_stopped
_HUNG = scenarios.test_a_leader_whose_reads_hang_is_replaced_and_releases_its_readers


def _repair(seed):
    scenarios.test_the_scrub_finds_cold_damage_and_a_cold_copy_repairs_it(seed, 8000)


def _waiting(reader, function, scenario, *arguments):
    edit = Edit(function, {"with log.reader:": "if True:"})
    return Mutant(f"{reader} does not wait for the disk", [edit], scenario, _WAITS, arguments)


MUTANTS = [
    Mutant(
        "a read makes do with what was loaded before the last appends",
        [Edit(FileReader.loaded_bytes, {"if not self.loads:": "if True:"})],
        scenarios.test_a_cold_read_to_the_end_of_the_log_finishes_while_the_log_grows,
        _ENDLESS,
    ),
    Mutant(
        "a search past damage adds the last appends to what was loaded",
        [Edit(Segment.rest, {"self.reader.loaded_bytes(self.path, at) or ": ""})],
        scenarios.test_a_reader_finds_cold_damage_while_the_log_grows,
        _ENDLESS,
    ),
    Mutant(
        "a read that has grown waits for the load of its earlier try",
        [Edit(FileReader.plan_load, {"if is_earlier_try or ": "if "})],
        scenarios.test_the_scrub_loads_a_growing_segment_once_to_find_the_end_of_a_hole,
        "bytes are not loaded twice at once",
    ),
    Mutant(
        "saving a checkpoint leaves the loads of other files alone",
        [Edit(FileReader.forget_file, {"load.path != path": "False"})],
        scenarios.test_a_cold_read_finishes_while_the_log_saves_checkpoints,
        _ENDLESS,
    ),
    Mutant(
        "what was loaded of a checkpoint is dropped when it is saved again",
        [Edit(FileReader.forget_file, {"load.path != path": "True"})],
        scenarios.test_a_loaded_checkpoint_is_not_used_once_it_is_saved_again,
        "loaded bytes are those of the file",
    ),
    _waiting("a consumer's read", Leader.read, _MANY),
    _waiting("a search by time", LedPartition.first_since, _SEARCH),
    _waiting("a follower's fetch", FetchServer._answer_from_log, _CATCH_UP, "isr"),
    _waiting(
        "a truncation",
        Follower._apply,
        scenarios.test_a_follower_cuts_a_cold_log_and_rebuilds_its_producers,
    ),
    _waiting("compaction", Cleaner._advance, scenarios.test_cold_segments_are_compacted),
    _waiting("the scrub", Repair.scrub_some, _repair),
    _waiting("a copy for a repair", Repair.on_message, _repair),
    Mutant(
        "a follower is answered after its load",
        [Edit(FetchServer._on_loaded, {"session.wake(partition_id)": "pass"})],
        _CATCH_UP,
        STALL,
        ("isr",),
    ),
    Mutant(
        "only a few loads run at once",
        [Edit(Loads._run_next, {" and len(self._running) < RUNNING_MAX": ""})],
        scenarios.test_writes_go_on_while_many_cold_reads_wait,
        "loads leave threads for the syncs",
    ),
    Mutant(
        "a load's bytes are kept for its reader",
        [Edit(Loads.begin, {"load.reader.keep(load)": "pass"})],
        _MANY,
        _ENDLESS,
    ),
    Mutant(
        "a read that has part of its bytes goes first",
        [Edit(Loads.begin, {"load.is_follow_up": "False"})],
        _MANY,
        _ENDLESS,
    ),
    Mutant(
        "the rebuilding of an index does not start again",
        [Edit(Log._resume, {"self._scans[key] = scan": "pass"})],
        scenarios.test_a_lost_index_is_rebuilt_piece_by_piece,
        _ENDLESS,
    ),
    Mutant(
        "a search by time does not start again",
        [Edit(Log.first_batch_since, {"error.searched_to = from_offset": "pass"})],
        _SEARCH,
        _ENDLESS,
    ),
    Mutant(
        "loaded bytes are dropped when the files change",
        [Edit(FileReader.forget, {"self.loads.clear()": "pass"})],
        scenarios.test_loaded_bytes_are_not_used_once_the_log_is_cut,
        "loaded bytes are those of the file",
    ),
    Mutant(
        "a load that hangs counts as a stuck disk",
        [Edit(Loads._time_if_running, {"load in self._running": "False"})],
        _HUNG,
        "a node whose reads hang stops leading",
    ),
    Mutant(
        "a reader waits for a load only while the node leads",
        [Edit(LedPartition.wait_for_load, {"self.watch(check)": "pass"})],
        _HUNG,
        "a waiting reader is sent elsewhere",
    ),
]
