"""The results of `tinylog bench quorum`, and their table."""

from collections.abc import Iterable
from statistics import median

import msgspec

from tinylog_bench.latency import Latencies, Percentiles
from tinylog_bench.quorum.plan import MODES, Case, Plan
from tinylog_bench.table import Table, figure


class Trial(msgspec.Struct, frozen=True):
    case: Case
    commit: str
    repeat: int
    replicas: int
    min_isr: int | None
    records: int  # This counts the records that were timed and read back.
    records_per_s: float
    latency: Percentiles
    longest_stall_ms: float
    follower_lag_bytes: int
    server_cores: float
    client_cores: float
    stored_per_byte: float  # This is the bytes on all replicas, for each byte of value.
    sent_per_byte: float | None  # This counts the bytes between nodes, which takes a proxy.
    fault_start_s: float | None
    fault_end_s: float | None
    histogram: str
    timeline_ms: list[float | None]


class QuorumResults(msgspec.Struct, frozen=True):
    environment: dict[str, str]
    plan: Plan
    timeline_step_s: float
    trials: list[Trial]

    def cases(self, *scenarios: str) -> list[Case]:
        """Return the cases of these scenarios, or all cases if none is given."""
        found = dict.fromkeys(trial.case for trial in self.trials)
        return [case for case in found if not scenarios or case.scenario in scenarios]

    def repeats(self, case: Case, commit: str) -> list[Trial]:
        return [trial for trial in self.trials if (trial.case, trial.commit) == (case, commit)]

    def tables(self) -> list[Table]:
        header = ["Case", "Commit", "Replicas", "p50 ms", "p99 ms", "p99.9 ms", "Max ms"]
        header += ["Stall ms", "Records/s", "Lag KB", "Cores", "Stored", "Sent"]
        rows = [_row(self.repeats(case, commit)) for case in self.cases() for commit in MODES]
        return [Table("ISR against majority", header, rows, label_columns=2)]


def pooled(trials: Iterable[Trial]) -> Latencies:
    return Latencies.decode(trial.histogram for trial in trials)


def _row(trials: list[Trial]) -> list[str]:
    first = trials[0]
    sent = [trial.sent_per_byte for trial in trials if trial.sent_per_byte is not None]
    figures = [
        *msgspec.structs.astuple(pooled(trials).summary()),
        median(trial.longest_stall_ms for trial in trials),
        median(trial.records_per_s for trial in trials),
        median(trial.follower_lag_bytes for trial in trials) / 1000,
        median(trial.server_cores for trial in trials),
        median(trial.stored_per_byte for trial in trials),
        median(sent) if sent else None,
    ]
    return [first.case.label, first.commit, str(first.replicas), *map(figure, figures)]
