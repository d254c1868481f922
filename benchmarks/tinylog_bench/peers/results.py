"""The results of `tinylog bench peers`, and whether they meet the targets."""

from statistics import median
from typing import NamedTuple, Self

import msgspec

from tinylog_bench.peers.targets import PEERS, TARGETS, Target
from tinylog_bench.peers.warm_up import WarmUp
from tinylog_bench.table import Table, figure


class Effort(msgspec.Struct, frozen=True):
    repeats: int
    duration_s: float = 2.0
    flood_bytes: int = 600 * 10**6  # A flood ends after this many bytes, or after `duration_s`.
    warm_up_share: float = 1.0
    warm_up_bound_s: float = 180.0  # This bounds the warm-up on each load of the Java client.

    @classmethod
    def quick(cls, repeats: int) -> Self:
        return cls(repeats, 0.3, 20 * 10**6, warm_up_share=0.05, warm_up_bound_s=0.5)


class Sample(msgspec.Struct, frozen=True):
    system: str
    figure: str
    value: float
    unit: str
    client_cores: float | None = None
    server_cores: float | None = None


class Verdict(NamedTuple):
    target: Target
    ours: float
    theirs: float | None
    unit: str

    @property
    def ratio(self) -> float | None:
        """The number that the bound applies to. For an absolute target, it is the figure itself."""
        if self.target.against is None:
            return self.ours
        return self.ours / self.theirs if self.theirs else None

    @property
    def outcome(self) -> str:
        if self.ratio is None:
            return "not measured"
        bound = self.target.bound
        met = self.ratio >= bound if self.target.at_least else self.ratio <= bound
        return "met" if met else "missed"


class PeersResults(msgspec.Struct, frozen=True):
    """All samples of one run. It judges them against the targets, and lays them out as tables."""

    environment: dict[str, str]
    effort: Effort
    samples: list[Sample]
    missing: dict[str, str]  # This says why each missing system did not run.
    failures: list[str]
    warm_ups: list[WarmUp] = []

    def verdicts(self) -> list[Verdict]:
        """Judge each target whose tinylog figure was measured, by the medians of the repeats."""
        verdicts = []
        for target in TARGETS:
            if ours := self._repeats("tinylog", target.figure):
                if target.against in PEERS:
                    theirs = self._repeats(target.against, target.figure)
                else:
                    theirs = self._repeats("tinylog", target.against)
                their_median = median(s.value for s in theirs) if theirs else None
                our_median = median(s.value for s in ours)
                verdicts.append(Verdict(target, our_median, their_median, ours[0].unit))
        return verdicts

    def tables(self) -> list[Table]:
        figures = ["Figure", "System", "Unit", "Median", "Lowest", "Highest"]
        figures += ["Client cores", "Server cores"]
        targets = ["Figure", "Against", "Unit", "tinylog", "Other", "Ratio", "Target", "Outcome"]
        warm_ups = ["Load", "System", "Levelled off", "Warmed for, s"]
        warm_ups += ["First records/s", "Last records/s", "First CPU µs", "Last CPU µs"]
        problems = [[f"{system} did not run: {why}"] for system, why in self.missing.items()]
        problems += [[failure] for failure in self.failures]
        tables = [
            Table("Figures", figures, self._figure_rows(), label_columns=3),
            Table("Targets", targets, list(map(_verdict_row, self.verdicts())), label_columns=3),
            Table(
                "Warm-up", warm_ups, list(map(self._warm_up_row, self.warm_ups)), label_columns=3
            ),
            Table("Not measured", ["Reason"], problems, label_columns=1),
        ]
        return [table for table in tables if table.rows]

    def _repeats(self, system: str | None, name: str | None) -> list[Sample]:
        return [s for s in self.samples if (s.system, s.figure) == (system, name)]

    def _warm_up_row(self, warm_up: WarmUp) -> list[str]:
        outcome = "yes" if warm_up.is_level else f"not within {self.effort.warm_up_bound_s:g} s"
        first, last = warm_up.windows[0], warm_up.windows[-1]
        warmed_s = sum(window.elapsed_s for window in warm_up.windows)
        figures = warmed_s, first.rate, last.rate, first.server_us, last.server_us
        return [warm_up.load, warm_up.system, outcome, *map(figure, figures)]

    def _figure_rows(self) -> list[list[str]]:
        rows = []
        for name in dict.fromkeys(sample.figure for sample in self.samples):
            for system in dict.fromkeys(s.system for s in self.samples if s.figure == name):
                samples = self._repeats(system, name)
                values = [sample.value for sample in samples]
                client = [s.client_cores for s in samples if s.client_cores is not None]
                server = [s.server_cores for s in samples if s.server_cores is not None]
                row = [name, system, samples[0].unit]
                row += map(figure, [median(values), min(values), max(values)])
                rows.append(row + [f"{median(c):.2f}" if c else "-" for c in (client, server)])
        return rows


def _verdict_row(verdict: Verdict) -> list[str]:
    target = verdict.target
    bound = f"{'>=' if target.at_least else '<='} {target.bound:.3g}"
    ratio = verdict.ratio if target.against else None
    figures = map(figure, [verdict.ours, verdict.theirs, ratio])
    return [target.figure, target.against or "-", verdict.unit, *figures, bound, verdict.outcome]
