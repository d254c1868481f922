import pytest

from tests.metadata.machines import UUID, create, decide, register, started
from tinylog_raft.consensus.raft import MAX_COMMAND_BYTES
from tinylog_raft.errors import (
    ConflictError,
    InvalidPartitionsError,
    InvalidReplicasError,
    InvalidSettingError,
)
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.machine import DELETED_EPOCHS_MAX, MetadataStateMachine
from tinylog_raft.metadata.planner import Plan
from tinylog_raft.metadata.settings import PARTITIONS_MAX, Settings
from tinylog_raft.replication.rules import RULES
from tinylog_raft.spark.options import OWN_TOPICS


def test_a_repeated_request_cannot_bring_a_deleted_topic_back():
    machine = started(3)
    incarnation = machine.state.members[1].incarnation
    creation = commands.Request(1, incarnation, 1, [commands.CreateTopic("t", UUID, Settings())])
    assert machine.apply(creation) == [None]
    decide(machine, commands.DeleteTopic("t", UUID))
    assert machine.apply(creation) is None
    assert "t" not in machine.state.topics


def test_the_epochs_of_the_last_deleted_topics_are_kept_in_a_snapshot():
    machine = started(1)
    for name in ["t", *map(str, range(DELETED_EPOCHS_MAX - 1)), "t", "last"]:
        create(machine, name)
        decide(machine, commands.DeleteKeepingEpoch(name, UUID))
    restored = MetadataStateMachine(RULES)
    restored.restore(machine.snapshot())
    assert [create(restored, name)[0].epoch for name in ("t", "0", "1", "new")] == [3, 1, 2, 1]


def test_a_forced_first_election_of_a_recreated_topic_names_its_epoch():
    machine = started(1)
    create(machine, "t")
    decide(machine, commands.DeleteKeepingEpoch("t", UUID))
    decide(machine, commands.Join("identity2", "node2:1", ("logs",), ""))
    decide(machine, commands.CreateAssigned("t", UUID, Settings(), {}, ((2, 1),)))
    [waiting] = machine.state.partitions.values()
    incarnation = machine.state.members[1].incarnation
    decide(machine, commands.Appoint(waiting.id, waiting.version, 1, incarnation, 0))
    assert machine.state.partitions[waiting.id].is_led_by_force


def test_a_recreated_partition_that_starts_over_before_it_is_led_goes_on_from_the_epochs():
    machine = started(1)
    create(machine, "t")
    for _ in range(5):
        register(machine, 1, trusted=machine.state.partitions)
    [deleted] = machine.state.partitions.values()
    decide(machine, commands.DeleteKeepingEpoch("t", UUID))
    decide(machine, commands.Join("identity2", "node2:1", ("logs",), ""))
    create(machine, "other", replicas=1)
    [waiting] = create(machine, "t", replicas=1)
    assert (waiting.replicas, waiting.epoch) == ((2,), 0)
    decide(machine, commands.MarkDown(2, 0))
    decide(machine, commands.Leave(2, accept_loss=True))
    decide(machine, Plan(machine, []).commands([1], [])[0])
    assert machine.state.partitions[waiting.id].epoch > deleted.epoch > 5


def test_a_late_registration_cannot_unseat_a_newer_start():
    machine = started(3)
    member = machine.state.members[1]
    late = commands.Register(1, member.incarnation, 99, "old:1", [])
    register(machine, 1)
    before = machine.snapshot()
    machine.apply(late)
    assert machine.snapshot() == before


def test_a_recreated_topic_has_new_partition_ids_and_the_old_count_as_deleted():
    machine = started(1)
    [old] = create(machine, "t")
    decide(machine, commands.DeleteTopic("t", UUID))
    [new] = create(machine, "t")
    state = machine.state
    assert [state.was_deleted(key) for key in (old.id, new.id, new.id + 1)] == [True, False, False]


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"commit": "majority"}, InvalidSettingError),
        ({"replicas": 2}, ConflictError),
        ({"replicas": 4}, InvalidReplicasError),
        ({"min_isr": 4, "partitions": 9}, InvalidSettingError),
        ({"partitions": 1}, InvalidPartitionsError),
        ({"partitions": PARTITIONS_MAX + 1}, InvalidPartitionsError),
    ],
)
def test_a_refused_change_changes_nothing(fields, refusal):
    machine = started(3)
    create(machine, "t", partitions=2)
    before = machine.snapshot()
    with pytest.raises(refusal):
        decide(machine, commands.AlterTopic("t", UUID, fields))
    assert machine.snapshot() == before


def test_more_partitions_leave_the_old_ones_as_they_were():
    machine = started(3)
    old = create(machine, "t", partitions=2)
    decide(machine, commands.AlterTopic("t", UUID, {"partitions": 6}))
    new = machine.state.partitions_of(machine.state.topic("t"))
    assert [(p.id, p.leader, p.epoch) for p in new[:2]] == [(p.id, p.leader, p.epoch) for p in old]
    assert [p.index for p in new] == list(range(6))
    assert sorted(p.leader for p in new) == [1, 1, 2, 2, 3, 3]


def test_a_trim_from_before_a_forced_election_cannot_delete_the_new_records():
    machine = started(1)
    [before] = create(machine, "t")
    decide(machine, commands.Trim(before.id, 50, before.epoch))
    register(machine, 1)
    fenced = machine.state.partitions[before.id]
    incarnation = machine.state.members[1].incarnation
    decide(machine, commands.Appoint(before.id, fenced.version, 1, incarnation, forced_at=10))
    with pytest.raises(ConflictError):
        decide(machine, commands.Trim(before.id, 60, before.epoch))
    assert machine.state.partitions[before.id].log_start == 10


def test_a_snapshot_restores_the_same_state():
    machine = started(3)
    create(machine, "a", partitions=3, retention=5)
    create(machine, "b", commit="majority")
    register(machine, 2)
    copy = MetadataStateMachine(RULES)
    copy.restore(machine.snapshot())
    assert copy.state == machine.state


def test_the_largest_entries_fit_in_raft():
    ids = range(1 << 31, (1 << 31) + PARTITIONS_MAX)
    registration = commands.Register(1, 1 << 40, 1 << 62, "h" * 259, list(ids))
    batch = commands.first_entry_of([commands.Resign(key, 1 << 30) for key in ids])
    assert 0 < len(batch) < len(ids)
    for entry in (registration, commands.Request(1, 1 << 40, 1 << 40, batch)):
        assert len(commands.encode(entry)) <= MAX_COMMAND_BYTES


def test_tinylogs_own_topics_take_no_defaults():
    machine = started(1)
    decide(machine, commands.ConfigureCluster({"retention": 5}, {}))
    names = ["orders", "__groups", f"{OWN_TOPICS}history"]
    assert [machine.state.settings_for(name, {}).retention for name in names] == [5, None, None]
