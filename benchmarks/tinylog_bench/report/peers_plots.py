"""Plots of tinylog beside its peers."""

import math
from collections.abc import Iterator
from itertools import accumulate
from statistics import median

from matplotlib.lines import Line2D

from tinylog_bench.peers.results import PeersResults, Sample, Verdict
from tinylog_bench.peers.targets import PEERS, TARGETS
from tinylog_bench.peers.warm_up import WarmUp
from tinylog_bench.report.style import BLUE, GREY, ORANGE, Plot, log_scale, new_figure
from tinylog_bench.table import figure as show

_OUTCOMES = {"met": (BLUE, "o"), "missed": (ORANGE, "X")}


def peers_plots(results: PeersResults) -> Iterator[Plot]:
    if compared := {sample.figure for sample in results.samples if sample.system in PEERS}:
        yield _side_by_side([sample for sample in results.samples if sample.figure in compared])
    if ratios := [v for v in results.verdicts() if v.target.against and v.ratio]:
        yield _targets(ratios)
    if results.warm_ups:
        yield _warm_ups(results.warm_ups)


def _side_by_side(samples: list[Sample]) -> Plot:
    units = {t.figure: s.unit for t in TARGETS for s in samples if s.figure == t.figure}
    columns = min(4, len(units))
    rows = math.ceil(len(units) / columns)
    figure = new_figure("Three nodes and three replicas on one machine", 0.6 + 1.7 * rows)
    for number, (name, unit) in enumerate(units.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        values: dict[str, list[float]] = {}
        for sample in samples:
            if sample.figure == name:
                values.setdefault(sample.system, []).append(sample.value)
        for row, (system, repeats) in enumerate(values.items()):
            axes.barh(row, median(repeats), 0.65, color=BLUE if system == "tinylog" else "#b0b0b0")
            axes.hlines(row, min(repeats), max(repeats), color="black", linewidth=1)
            axes.text(max(repeats), row, f"  {show(median(repeats))}", va="center")
        better = "higher" if unit.endswith("/s") else "lower"
        axes.set_title(name.replace(", ", ",\n", 1), fontsize=9.5)
        axes.set_xlabel(f"{unit}; {better} is better", loc="left", fontsize=8, color=GREY)
        axes.set_yticks(range(len(values)), list(values))
        axes.set(xticks=[], xlim=(0, 1.4 * max(map(max, values.values()))), ylim=(2.5, -0.5))
        axes.spines["bottom"].set_visible(False)
        axes.grid(False)
    return Plot("peers", "A bar is the median of the repeats, and a line their range.", figure)


def _targets(verdicts: list[Verdict]) -> Plot:
    figure = new_figure("tinylog against its targets", 1.6 + 0.27 * len(verdicts))
    axes = figure.add_subplot()
    for row, verdict in enumerate(verdicts):
        # Invert the ratios that have an upper bound, so that further right is always better.
        power = 1 if verdict.target.at_least else -1
        lead, bound = (verdict.ratio or 1) ** power, verdict.target.bound**power
        colour, marker = _OUTCOMES[verdict.outcome]
        axes.hlines(row, bound, lead, color=colour, alpha=0.4)
        axes.plot(bound, row, "|", color="black", markersize=10)
        axes.plot(lead, row, marker, color=colour)
    labels = [f"{v.target.figure}  /  {v.target.against}" for v in verdicts]
    axes.set_yticks(range(len(verdicts)), labels)
    axes.set(ylim=(len(verdicts) - 0.5, -0.5), xlabel="Times better (below 1 is worse)")
    axes.axvline(1, color=GREY, linewidth=0.8)
    log_scale(axes, "x")
    keys = _OUTCOMES | {"target": ("black", "|")}
    handles = [
        Line2D([], [], color=c, marker=m, linestyle="", markersize=8) for c, m in keys.values()
    ]
    figure.legend(handles, list(keys), loc="outside lower center", ncols=len(keys))
    return Plot("targets", "Ratios between medians of the same run.", figure)


def _warm_ups(warm_ups: list[WarmUp]) -> Plot:
    loads = list(dict.fromkeys(warm_up.load for warm_up in warm_ups))
    figure = new_figure("Warm-up on each load of the Java client", 0.9 + 1.6 * len(loads))
    grid = figure.subplots(len(loads), 2, squeeze=False)
    for warm_up in warm_ups:
        rate, cpu = grid[loads.index(warm_up.load)]
        seconds = list(accumulate(window.elapsed_s for window in warm_up.windows))
        look = {"color": BLUE if warm_up.system == "tinylog" else GREY, "label": warm_up.system}
        rate.plot(seconds, [window.rate for window in warm_up.windows], ".-", **look)
        cpu.plot(seconds, [window.server_us for window in warm_up.windows], ".-", **look)
    for load, row in zip(loads, grid, strict=True):
        for axes, unit in zip(row, ["records/s", "µs of server CPU a record"], strict=True):
            axes.set_title(f"{load}, {unit}", fontsize=9.5)
            axes.set(xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
    grid[0][0].legend()
    figure.supxlabel("Seconds under load", fontsize=9.5)
    return Plot("warm-up", "Each point is one window of the warm-up.", figure)
