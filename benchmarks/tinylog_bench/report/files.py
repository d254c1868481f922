"""Saves and loads a results directory. The other files can be redrawn from the JSON."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tinylog_bench.peers.results import PeersResults
from tinylog_bench.quorum.results import QuorumResults
from tinylog_bench.topics import BenchError

Results = TypeVar("Results", QuorumResults, PeersResults)

_NAMES = {QuorumResults: "quorum", PeersResults: "peers"}
_JSON_ONLY = {"histogram", "timeline_ms"}


def save(directory: Path, results: QuorumResults | PeersResults) -> None:
    name = _NAMES[type(results)]
    (directory / f"{name}.json").write_bytes(msgspec.json.encode(results) + b"\n")
    rows = results.trials if isinstance(results, QuorumResults) else results.samples
    _write_csv(directory / f"{name}.csv", [_flatten(msgspec.to_builtins(row)) for row in rows])


def load(directory: Path, kind: type[Results]) -> Results | None:
    path = directory / f"{_NAMES[kind]}.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise BenchError(f"{path} does not hold results of `tinylog bench`: {error}") from None


def _flatten(fields: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if name not in _JSON_ONLY:
            flat |= value if isinstance(value, dict) else {name: value}
    return flat


def _write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        if rows:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
