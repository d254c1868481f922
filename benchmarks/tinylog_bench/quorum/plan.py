"""Lists the cases that a comparison runs."""

from collections.abc import Iterator

import msgspec

MODES = ("isr", "majority")
JITTER_MEAN_MS = 2.0


class Plan(msgspec.Struct, frozen=True):
    scenarios: list[str]
    replicas: int | None  # None means 3, and also 5 in the scenarios that compare sizes.
    fsync: str | None  # None means `never`, and also `always` in the healthy scenario.
    min_isr: int | None
    replica_lag_s: float
    rate: int
    duration_s: float
    repeats: int
    seed: int
    delays_ms: list[int]
    record_bytes: int = 1000


class Case(msgspec.Struct, frozen=True):
    scenario: str
    nodes: int
    fsync: str
    delay_ms: int = 0

    @property
    def proxied(self) -> bool:
        """Whether the case needs the proxy, to add delay or to count the bytes sent."""
        return self.scenario in ("slow-follower", "jitter", "equal-tolerance")

    @property
    def tolerated(self) -> int:
        return (self.nodes - 1) // 2

    def replicas(self, commit: str) -> int:
        fewer = self.scenario == "equal-tolerance" and commit == "isr"
        return self.tolerated + 1 if fewer else self.nodes

    @property
    def label(self) -> str:
        match self.scenario:
            case "healthy":
                return f"healthy, {self.nodes} replicas, fsync {self.fsync}"
            case "slow-follower":
                return f"slow-follower, +{self.delay_ms} ms"
            case "equal-tolerance":
                return f"equal-tolerance, f={self.tolerated}"
        return self.scenario


def cases(plan: Plan) -> Iterator[Case]:
    sizes = [plan.replicas] if plan.replicas else [3, 5]
    fsyncs = [plan.fsync] if plan.fsync else ["never", "always"]
    for scenario in plan.scenarios:
        match scenario:
            case "healthy":
                yield from (Case(scenario, size, fsync) for size in sizes for fsync in fsyncs)
            case "equal-tolerance":
                yield from (Case(scenario, size, fsyncs[0]) for size in sizes)
            case "slow-follower":
                yield from (Case(scenario, sizes[0], fsyncs[0], ms) for ms in plan.delays_ms)
            case _:
                yield Case(scenario, sizes[0], fsyncs[0])


def min_isr(plan: Plan, case: Case) -> int:
    """Return the min_isr for a case.

    Unless the plan gives one, it is the highest that keeps writing through as many failures as
    majority does.
    """
    replicas = case.replicas("isr")
    return min(plan.min_isr, replicas) if plan.min_isr else replicas - case.tolerated
