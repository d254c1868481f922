"""Draws the plots of a results directory, and one self-contained page with all results."""

import base64
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

import matplotlib
import msgspec

from tinylog_bench.peers.results import PeersResults
from tinylog_bench.quorum.results import QuorumResults
from tinylog_bench.report.files import load
from tinylog_bench.report.peers_plots import peers_plots
from tinylog_bench.report.quorum_plots import quorum_plots
from tinylog_bench.report.style import STYLE, Plot
from tinylog_bench.table import Table
from tinylog_bench.topics import BenchError

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tinylog benchmarks</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: white }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; font-size: 15px; padding: 1rem 0 .3rem }
th, td { padding: .2rem .55rem; border-bottom: 1px solid #ddd; text-align: left }
.figure { text-align: right; white-space: nowrap }
figure { margin: 2rem 0 }
figcaption { color: #666 }
img { max-width: 100% }
</style>
<h1>tinylog benchmarks</h1>"""
_QUORUM_KEY = """<p>Percentiles pool all repeats, and other columns are medians. Stall is the
longest wait with no acknowledgement, Lag the furthest that a replica's files fell behind, and Cores
the CPU of all nodes. Stored and Sent are bytes on disk and between nodes, for each byte of value.
</p>"""


def draw_report(directory: Path) -> Path:
    quorum, peers = load(directory, QuorumResults), load(directory, PeersResults)
    if not (quorum or peers):
        raise BenchError(f"{directory} has no quorum.json or peers.json; give it a run's --out")
    parts = [_HEAD]
    with matplotlib.rc_context(STYLE):
        if quorum:
            parts += "<h2>Commit modes</h2>", *map(_table, quorum.tables()), _QUORUM_KEY
            parts += (_save_plot(directory, plot) for plot in quorum_plots(quorum))
            parts += _facts("Options", msgspec.to_builtins(quorum.plan))
            parts += _facts("Environment", quorum.environment)
        if peers:
            parts += "<h2>Beside other systems</h2>", *map(_table, peers.tables())
            parts += (_save_plot(directory, plot) for plot in peers_plots(peers))
            parts += _facts("Options", msgspec.to_builtins(peers.effort))
            parts += _facts("Environment", peers.environment)
    page = directory / "report.html"
    page.write_text("\n".join([*parts, "</html>\n"]), encoding="utf-8")
    return page


def _save_plot(directory: Path, plot: Plot) -> str:
    path = directory / f"{plot.name}.svg"
    plot.figure.savefig(path, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(path.read_bytes()).decode()
    image = f'<img alt="{escape(plot.figure.get_suptitle())}" src="{source}">'
    return f"<figure>{image}<figcaption>{escape(plot.caption)}</figcaption></figure>"


def _facts(title: str, facts: Mapping[str, object]) -> Iterable[str]:
    def text(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(str, value))
        return "default" if value is None else str(value)

    rows = [[name, text(value)] for name, value in facts.items()]
    return [_table(Table(title, ["Name", "Value"], rows, label_columns=2))]


def _table(table: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        kinds = ["" if n < table.label_columns else ' class="figure"' for n in range(len(cells))]
        tagged = (f"<{tag}{k}>{escape(cell)}</{tag}>" for k, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(tagged)}</tr>"

    rows = "\n".join([row("th", table.header), *(row("td", cells) for cells in table.rows)])
    return f"<div><table><caption>{escape(table.title)}</caption>\n{rows}\n</table></div>"
