"""The part of a random run that has transactions: its limits, its clients and its last checks."""

import contextlib
import random
from unittest.mock import patch

import msgspec

from tests.simulation.clients import ConditionalProducer, PlainProducer
from tests.simulation.transaction_clients import (
    FEW_PRODUCERS,
    INPUTS,
    Application,
    CommittedConsumer,
    RecordDeleter,
    StableOffsetReader,
)

_API = "tinylog_raft.core.api"
_NAMES = "a", "d", "b"  # If the transactions' topic has two partitions, "d" is in the second.
# Each of these is in force in a third of the runs.
_SMALL_LIMITS = (
    {"tinylog_raft.storage.aborted.ABORTS_MAX": 2},
    {"tinylog_raft.coordinators.transactions.coordinator.EPOCH_MAX": 3},
    # A log has to remember more producers than it may have open transactions.
    {
        "tinylog_raft.storage.transactions.OPEN_MAX": 2,
        "tinylog_raft.storage.transactions.MARKERS_MAX": FEW_PRODUCERS,
        "tinylog_raft.storage.producers.PRODUCERS_MAX": FEW_PRODUCERS,
    },
    {
        f"{_API}.transactional_writes.ASK_EVERY_S": 0.5,
        f"{_API}.transactional_offsets.ASK_EVERY_S": 0.5,
    },
)


@contextlib.contextmanager
def scaled_down(scenario, groups_topic):
    rng = random.Random(f"limits {scenario.seed}")
    shape = {"partitions": rng.choice([1, 1, 1, 2]), "segment_bytes": rng.choice([4096, 1 << 20])}
    topic = msgspec.structs.replace(groups_topic, **shape)
    values = {f"{_API}.transactions.SETTINGS": topic}
    for limits in () if scenario.has_lasting_fault else _SMALL_LIMITS:
        values |= limits if rng.random() < 1 / 3 else {}
    with contextlib.ExitStack() as stack:
        for name, value in values.items():
            stack.enter_context(patch(name, value))
        yield


class _Load:
    """The clients of a run. Those that are `served` have to succeed again after the faults."""

    def __init__(self, applications, readers, others):
        self._applications, self._readers, self.others = applications, readers, others
        self.served = [*applications, *readers]

    def calm_down(self):
        for application in self._applications:
            application.is_erratic = False

    def finish(self, sim, wait_for):
        """Kill the producers wherever they are. Their transactions must end with no help."""
        model = sim.checker.transactions
        for application in self._applications:
            application.stop()
        for client in self.others:
            client.is_running = False
        histories = [reader.history for reader in self._readers]
        wait_for(
            lambda: all(h.scan_may_differ or not h.transactions.open for h in histories),
            "every transaction ends",
        )
        wait_for(lambda: not (model.pending and model.has_offsets), "no offset stays pending")
        for reader in self._readers:
            reader.read_everything()
        wait_for(
            lambda: all(reader.offset == reader.history.end.offset for reader in self._readers),
            "the last stable offset reaches the high watermark",
        )
        model.check_complete(INPUTS)


class ErraticLoad(_Load):
    def __init__(self, sim, metadata_age_s):
        rng, indexes = sim.rng, range(len(sim.partition_ids))
        sim.network.late_calls = rng.choice([0.02, 0.1])
        v2_share, names = rng.choice([0, 0.5, 0.5, 1]), _NAMES[: rng.choice([1, 2, 2, 3])]
        others = [StableOffsetReader(sim, names)]
        others.append(rng.choice([PlainProducer, ConditionalProducer])(sim, 0))
        if rng.random() < 0.3:
            others += [RecordDeleter(sim, index) for index in indexes]
        super().__init__(
            [Application(sim, name, v2_share) for name in names],
            [CommittedConsumer(sim, index, metadata_age_s) for index in indexes],
            others,
        )


class SteadyLoad(_Load):
    """It is for a run with one lasting fault, so only the nodes' answers disturb it."""

    def __init__(self, sim):
        readers = [CommittedConsumer(sim, i, is_steady=True) for i in range(len(sim.partition_ids))]
        super().__init__([Application(sim, _NAMES[0], 0.5, is_steady=True)], readers, [])
