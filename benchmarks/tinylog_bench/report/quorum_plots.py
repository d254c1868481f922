"""Plots of ISR against majority. A line is the middle of the repeats, and a band their range."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tinylog_bench.quorum.plan import MODES, Case
from tinylog_bench.quorum.results import QuorumResults, pooled
from tinylog_bench.report.style import BLUE, GREY, ORANGE, Plot, log_scale, new_figure

_COLOURS = {"isr": BLUE, "majority": ORANGE}
_DASHES = {"isr": "-", "majority": "--"}
_NINES = [math.log10(2), *(step / 20 for step in range(7, 61))]  # These run from p50 to p99.9.
_TICKS = {_NINES[0]: "p50", 1: "p90", 2: "p99", 3: "p99.9"}
_FAULT_TITLES = {"paused-follower": "One follower paused", "leader-killed": "The leader killed"}


def quorum_plots(results: QuorumResults) -> Iterator[Plot]:
    yield _percentiles(results)
    if slow := results.cases("slow-follower"):
        yield _delay_sweep(results, slow)
    for case in results.cases(*_FAULT_TITLES):
        yield _timeline(results, case)


def _percentiles(results: QuorumResults) -> Plot:
    cases = results.cases()
    columns = min(3, len(cases))
    rows = math.ceil(len(cases) / columns)
    figure = new_figure("Latency of acknowledged writes, by percentile", 1.2 + 2.1 * rows)
    percentiles = [100 - 100 / 10**nines for nines in _NINES]
    for number, case in enumerate(cases):
        axes = figure.add_subplot(rows, columns, number + 1)
        for commit in MODES:
            curves = [pooled([trial]).at(percentiles) for trial in results.repeats(case, commit)]
            _draw(axes, commit, _NINES, curves)
        axes.set(title=case.label, ylabel="" if number % columns else "Latency (ms)")
        axes.set_xticks(list(_TICKS), list(_TICKS.values()))
        log_scale(axes, "y")
    _add_legend(figure, results)
    return Plot("percentiles", "Each panel has a scale of its own.", figure)


def _delay_sweep(results: QuorumResults, cases: list[Case]) -> Plot:
    figure = new_figure("One slow follower", 4.0)
    delays_ms = [case.delay_ms for case in cases]
    panels = figure.subplots(1, 2, sharey=True)
    for axes, percentile in zip(panels, (50, 99), strict=True):
        for commit in MODES:
            by_repeat = zip(*(results.repeats(case, commit) for case in cases), strict=True)
            curves = [[pooled([t]).at([percentile])[0] for t in trials] for trials in by_repeat]
            _draw(axes, commit, delays_ms, curves, marker="o")
        axes.set(title=f"p{percentile}", xlabel="Delay added each way (ms)", xticks=delays_ms)
    panels[0].set_ylabel("Latency (ms)")
    log_scale(panels[0], "y")
    _add_legend(figure, results)
    return Plot("delay-sweep", "Both modes go through the proxy, also at no delay.", figure)


def _timeline(results: QuorumResults, case: Case) -> Plot:
    figure = new_figure(_FAULT_TITLES[case.scenario], 4.0)
    axes, step_s = figure.add_subplot(), results.timeline_step_s
    trials = [trial for commit in MODES for trial in results.repeats(case, commit)]
    start_s = median(trial.fault_start_s or 0 for trial in trials)
    for commit in MODES:
        curves = [trial.timeline_ms for trial in results.repeats(case, commit)]
        times_s = [(step + 0.5) * step_s - start_s for step in range(max(map(len, curves)))]
        _draw(axes, commit, times_s, curves)
    marks = {0.0: "SIGKILL"}
    if ends_s := [trial.fault_end_s for trial in trials if trial.fault_end_s is not None]:
        marks = {0.0: "SIGSTOP", median(ends_s) - start_s: "SIGCONT"}
    for moment_s, name in marks.items():
        axes.axvline(moment_s, color=GREY, linewidth=0.9, linestyle=":")
        axes.text(moment_s, 1.01, name, transform=axes.get_xaxis_transform(), ha="center")
    axes.set_xlabel("When the write was due, from the fault (s)")
    axes.set_ylabel(f"Worst latency in each {step_s * 1000:g} ms (ms)")
    log_scale(axes, "y")
    _add_legend(figure, results)
    caption = "Latency counts from when a write was due, so a stall shows as a falling slope."
    return Plot(case.scenario, caption, figure)


def _draw(
    axes: Axes,
    commit: str,
    x: Sequence[float],
    curves: Sequence[Sequence[float | None]],
    marker: str = "",
) -> None:
    points = [[y for y in ys if y is not None] for ys in zip_longest(*curves)]
    x = [at for at, ys in zip(x, points, strict=True) if ys]
    low, middle, high = ([pick(ys) for ys in points if ys] for pick in (min, median, max))
    colour = _COLOURS[commit]
    axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    axes.plot(x, middle, _DASHES[commit], color=colour, label=commit, marker=marker, markersize=4)


def _add_legend(figure: Figure, results: QuorumResults) -> None:
    plan = results.plan
    runs = f"median and range of {plan.repeats} runs" if plan.repeats > 1 else "one run"
    title = f"{plan.rate:,} records/s of {plan.record_bytes:,} B, acks=all; {runs}"
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, title=title)
