"""Open and aborted transactions are derived from the log, whatever happens to it."""

import pytest

from tests.storage.transaction_model import Model
from tinylog_raft.storage import aborted

STOPS = [Model.restart, Model.truncate, Model.lose_checkpoints, Model.lose_power]
MIXES = {
    "stops": STOPS * 2,
    "retention": [*STOPS, Model.expire],
    "compaction": [*STOPS, *[Model.compact] * 5],
    "repair": [*STOPS, *[Model.damage_and_repair] * 2],
    "compaction and repair": [Model.restart, *[Model.compact, Model.damage_and_repair] * 3],
    "everything": [*STOPS, Model.expire, *[Model.compact, Model.damage_and_repair] * 2],
}


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 125), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_a_log_agrees_with_a_list_of_its_transactions(mix, seeds, monkeypatch):
    for seed in seeds:
        monkeypatch.setattr(aborted, "ABORTS_MAX", 2 if seed % 2 else 100)
        print("seed", seed)
        Model(seed).run(MIXES[mix], steps=60)
