"""A gap must be the longest wait, belong to one fault, and show recovery while that lasts."""

import pytest

from tinylog_raft.testing import faults, network_faults
from tinylog_raft.testing.gaps import Waits
from tinylog_raft.testing.history import Fault, Gap, History
from tinylog_raft.testing.injection import HOLD_MAX_S, Hold
from tinylog_raft.testing.schedule import KINDS, Kind, Turn, schedule
from tinylog_raft.testing.verification import Plan, verify


@pytest.fixture
def waits():
    waits = Waits(partitions=2)
    waits.counts_from = 10
    return waits


def test_one_stalled_partition_is_a_gap_though_another_is_served(waits):
    waits.begin(0, record=1, now=10)
    waits.begin(1, record=2, now=11)
    waits.end(1, record=2, now=12)
    assert (waits.longest_s, waits.served_until) == (1, 0)
    waits.end(0, record=1, now=15)
    assert (waits.longest_s, waits.served_until) == (5, 10)


def test_a_failed_record_waits_until_a_later_one_of_its_producer_is_served(waits):
    waits.begin(0, record=1, now=10)
    waits.begin(0, record=3, now=16)
    waits.end(0, record=4, now=16)  # Another producer sent it.
    assert waits.longest_s == 0
    waits.end(0, record=3, now=17)
    assert waits.longest_s == 7


def test_a_wait_from_before_the_fault_does_not_count(waits):
    waits.begin(0, record=1, now=2)
    waits.begin(0, record=2, now=10)
    waits.end(0, record=2, now=11)
    assert waits.longest_s == 1


def test_a_fault_is_held_until_a_record_sent_late_in_it_is_served():
    assert not Hold(6, lambda: 105).is_over(began=100, now=120)
    served = Hold(6, lambda: 107)
    assert (served.is_over(began=100, now=120), served.ran_out) == (True, False)
    stalled = Hold(6, lambda: 100)
    assert (stalled.is_over(began=100, now=101 + HOLD_MAX_S), stalled.ran_out) == (True, True)


def test_each_round_has_every_kind_once_measured_and_once_brief():
    turns = schedule(nodes=3, fsync="auto", seed=1)
    for _ in range(2):
        found = {(turn.kind, turn.is_measured) for turn in (next(turns) for _ in KINDS * 2)}
        assert found == {(kind, measured) for kind in KINDS for measured in (True, False)}


def measure(directory, kind, commit="isr", fsync="auto"):
    """Inject one fault into real nodes, and return its gap."""
    verdict = verify(Plan(commit, fsync, 3, 60, 1), directory, print, [Turn(kind, True)])
    assert verdict.passed, verdict.examples
    fault, gap = (e for e in History(directory / "history.jsonl") if isinstance(e, Fault | Gap))
    assert verdict.gaps == {fault.kind: [gap]}
    return gap


@pytest.mark.long
def test_a_cut_lasts_until_the_clients_are_served_by_a_new_leader(tmp_path):
    gap = measure(tmp_path, Kind(network_faults.cut_from_peers, hold_s=0.1))
    assert (gap.kind, gap.notes) == ("cut from peers", [])
    assert min(gap.write_s, gap.read_s) > 1  # No node is taken for dead any sooner.


@pytest.mark.long
def test_a_fault_that_outlasts_the_hold_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("tinylog_raft.testing.injection.HOLD_MAX_S", 3)
    gap = measure(tmp_path, Kind(network_faults.cut_from_clients))
    assert "still waiting" in " ".join(gap.notes)
    assert gap.write_s > 2


@pytest.mark.long
@pytest.mark.parametrize("commit", ["isr", "majority"])
def test_hung_syncs_stop_a_topic_that_syncs_until_the_node_is_replaced(tmp_path, commit):
    gap = measure(tmp_path, Kind(faults.hang_syncs), commit, fsync="always")
    assert gap.notes == []
    logs = [path.read_text() for path in tmp_path.glob("node*.log")]
    assert any("the disk has not finished a sync" in log for log in logs)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.inject.__name__)
def test_clients_are_served_while_any_one_fault_lasts(tmp_path, kind):
    note = " ".join(measure(tmp_path, kind).notes)
    assert "still waiting" not in note
    assert ("socket.timeout.ms" in note) == kind.is_silent
    assert ("an outage" in note) == kind.stops_service
