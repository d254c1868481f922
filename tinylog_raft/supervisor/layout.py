"""Stores a local cluster's number of nodes and its ports, in the cluster's directory."""

import json
import os
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from tinylog_raft.errors import StartupError
from tinylog_raft.util.files import put_in_place, synced_file

FILE_NAME = "cluster.json"


@dataclass(frozen=True, slots=True)
class Layout:
    nodes: int = 3
    port: int = 9092
    # These numbers, up to `nodes`, belonged to nodes that have left the cluster.
    removed: tuple[int, ...] = ()

    @property
    def numbers(self) -> list[int]:
        return [number for number in range(1, self.nodes + 1) if number not in self.removed]

    def with_numbers(self, numbers: Collection[int]) -> "Layout":
        last = max(numbers)
        return Layout(last, self.port, tuple(n for n in range(1, last) if n not in numbers))

    @property
    def ports(self) -> range:
        return range(self.port, self.port + self.nodes)


def default_directory() -> Path:
    data_home = Path(os.environ.get("XDG_DATA_HOME", ""))
    if not data_home.is_absolute():  # The XDG specification says to ignore a relative one.
        data_home = Path.home() / ".local" / "share"
    return data_home / "tinylog" / "cluster"


def load_layout(directory: Path) -> Layout | None:
    path = directory / FILE_NAME
    try:
        layout = Layout(**json.loads(path.read_bytes()))
        if layout.ports:
            return layout.with_numbers(layout.numbers)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        pass
    example = _to_json(Layout())
    raise StartupError(f"{path} is not a cluster's layout; it should read like {example}")


def save_layout(directory: Path, layout: Layout) -> None:
    draft = directory / f"{FILE_NAME}.new"
    with synced_file(draft) as file:
        file.write(f"{_to_json(layout)}\n".encode())
    put_in_place(draft, directory / FILE_NAME)


def _to_json(layout: Layout) -> str:
    return json.dumps({name: value for name, value in asdict(layout).items() if value})
