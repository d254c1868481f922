"""What a local cluster's directory remembers: how many nodes, on which ports."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from tinylog_raft.errors import StartupError

FILE_NAME = "cluster.json"


@dataclass(frozen=True, slots=True)
class Layout:
    nodes: int = 3
    port: int = 9092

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
            return layout
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        pass
    example = json.dumps(asdict(Layout()))
    raise StartupError(f"{path} is not a cluster's layout; it should read like {example}")


def save_layout(directory: Path, layout: Layout) -> None:
    draft = directory / f"{FILE_NAME}.new"
    with draft.open("w") as file:
        print(json.dumps(asdict(layout)), file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(directory / FILE_NAME)
