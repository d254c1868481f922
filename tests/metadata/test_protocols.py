"""A node of an earlier release must not meet settings that it would ignore or misread."""

import msgspec
import pytest

from tests.metadata.machines import UUID, create, decide, started
from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.setting_text import parse_settings
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import ClusterState

FIELDS_OF_PROTOCOL_2 = set(Settings.__struct_fields__[:14])


@pytest.mark.parametrize(
    ("given", "protocol"),
    [
        ({"retention.ms": 5, "message.timestamp.type": "CreateTime"}, 1),
        ({"compression.type": "producer", "flush.messages": "default"}, 1),
        ({"compression.type": "zstd"}, 3),
        ({"cleanup": "none"}, 3),
        ({"timestamp_after_max": 0}, 3),
        ({"flush_messages": 1}, 3),
    ],
)
def test_a_change_during_an_upgrade_takes_the_oldest_command_that_can_carry_it(given, protocol):
    machine = started(3)
    create(machine, "t")
    change = parse_settings(given, Settings()).with_hints_only()
    creation = commands.creation("new", UUID, Settings(**change.fields), change.kept_texts)
    alteration = commands.alteration(machine.state.topic("t"), change.fields, change.texts)
    assert commands.protocol_of(creation) == commands.protocol_of(alteration) == protocol
    assert protocol == 3 or alteration.fields.keys() <= FIELDS_OF_PROTOCOL_2
    for command in (creation, alteration):
        decide(
            machine,
            commands.decode_entry(commands.encode(commands.Decision([command]))).commands[0],
        )
    new, altered = map(machine.state.topic, ("new", "t"))
    assert (new.settings, new.texts) == (altered.settings, altered.texts)


def test_an_older_node_can_read_a_snapshot_only_until_it_would_miss_something():
    machine, copy = started(3), started(1)
    create(machine, "t")
    assert msgspec.msgpack.decode(machine.snapshot(), type=ClusterState) == machine.state
    decide(machine, commands.ConfigureCluster({"initial_rebalance_delay": 5}, {"flush.ms": "1"}))
    with pytest.raises(msgspec.ValidationError):
        msgspec.msgpack.decode(machine.snapshot(), type=ClusterState)  # As earlier releases do.
    copy.restore(machine.snapshot())
    assert copy.state == machine.state
    assert copy.state.settings.initial_rebalance_delay == 5


def test_crossed_compaction_lags_are_refused_and_change_nothing():
    machine = started(1)
    decide(machine, commands.creation("t", UUID, Settings(min_compaction_lag=9), {}))
    before = machine.snapshot()
    for command in (
        commands.Configure("t", UUID, {"max_compaction_lag": 8}, {}),
        commands.ConfigureCluster({"min_compaction_lag": 9, "max_compaction_lag": 8}, {}),
    ):
        with pytest.raises(InvalidSettingError, match="min_compaction_lag"):
            decide(machine, command)
    assert machine.snapshot() == before
