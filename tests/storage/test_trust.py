"""The evidence on which a replica is trusted after a stop."""

import copy

import pytest

from tests.storage.replica import PARTITION_ID, Replica
from tinylog_raft.storage import log_end_page
from tinylog_raft.storage.position import Position


@pytest.fixture
def replica():
    replica = Replica()
    replica.log.begin_epoch(1)
    replica.append(b"a", b"b")
    return replica


def test_the_page_vouches_for_unsynced_records_through_crashes(replica):
    for _ in range(3):
        replica.start()
        assert (replica.trusted, replica.values()) == (True, [b"a", b"b"])


def test_with_no_page_and_no_syncing_even_a_whole_log_is_suspect(replica):
    replica.lose_power(1.0)
    replica.start()
    assert (replica.trusted, replica.values()) == (False, [b"a", b"b"])


def test_the_page_is_lowered_before_a_cut(replica):
    replica.log.truncate(Position(1, 1))
    replica.start()
    assert replica.trusted


def test_the_page_of_an_earlier_start_vouches_for_nothing(replica):
    old_page = bytearray(replica.page)
    replica.start()
    replica.page = old_page
    replica.start()
    assert not replica.trusted


def test_a_clean_stop_vouches_for_one_start_only(replica):
    replica.stop()
    mark = replica.content("/data/stopped")
    replica.lose_power(0.0)
    replica.start()
    assert replica.trusted
    replica.append(b"c")
    replica.lose_power(0.0)
    replica.overwrite("/data/stopped", 0, mark)
    replica.start()
    assert not replica.trusted


@pytest.mark.parametrize("name", ["stopped", "starts"])
def test_a_garbled_mark_or_count_vouches_for_nothing(replica, name):
    replica.stop()
    replica.disk.flip(f"/data/{name}", 4)
    replica.start()
    assert (replica.trusted, replica.values()) == (False, [b"a", b"b"])


def test_suspicion_outlives_any_stop_until_the_cluster_has_heard_of_it(replica):
    replica.lose_power()
    for stops_cleanly in False, True, False:
        replica.open_store()
        assert not replica.trusted
        if stops_cleanly:
            replica.stop()
    replica.start()
    replica.start()
    assert replica.trusted


@pytest.mark.parametrize("synced", [False, True])
def test_a_log_that_begins_syncing_is_trusted_only_once_its_past_is_synced(replica, synced):
    replica.log.durability.set_syncing(True)
    if synced:
        replica.sync()
    replica.lose_power(1.0)
    replica.start()
    assert replica.trusted == synced


def test_a_log_that_stops_syncing_removes_its_synced_flag_first(replica):
    replica.log.durability.set_syncing(True)
    while replica.log.durability.is_due:
        replica.sync()
    replica.log.durability.set_syncing(False)
    replica.append(b"c")
    assert replica.log.durability.acknowledgeable_end.offset == 2
    replica.log.changes.finish_now()
    assert replica.log.durability.acknowledgeable_end.offset == 3
    replica.lose_power(0.0)
    replica.start()
    assert (replica.trusted, replica.values()) == (False, [b"a", b"b"])


def test_a_copy_taken_earlier_in_the_same_run_falls_short_of_the_page(replica):
    earlier = copy.deepcopy(replica.disk)
    replica.append(b"c")
    replica.disk = earlier
    replica.start()
    assert not replica.trusted


def test_an_old_copy_stays_suspect_once_the_cluster_has_said_that_it_is_one(replica):
    replica.log.durability.set_syncing(True)
    replica.stop()
    replica.open_store()
    assert replica.trusted
    replica.store.distrust_all()
    assert replica.store.trusted == []
    replica.open_store()
    assert not replica.trusted


def test_a_deleted_log_is_gone_after_a_crash_and_cannot_speak_for_another(replica):
    replica.store.discard(PARTITION_ID)
    replica.store.take(8, "other", 0).begin_epoch(1)
    assert replica.log.log_end_slot is None
    replica.open_store()
    assert (replica.disk.names("/data/logs"), replica.store.trusted) == (["other-0.8"], [8])


def test_logs_beyond_the_size_of_the_page_work_and_are_suspect_after_a_crash(replica, monkeypatch):
    monkeypatch.setattr(log_end_page, "SLOTS", 2)
    for partition_id in 8, 9:
        replica.store.take(partition_id, "other", partition_id).begin_epoch(1)
    replica.open_store()
    assert (sorted(replica.store.logs), sorted(replica.store.trusted)) == ([7, 8, 9], [7, 8])
