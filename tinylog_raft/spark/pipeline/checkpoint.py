"""A transform's checkpoint, which is Spark's own and a note of the job that it was made for."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import msgspec

from tinylog_raft.errors import TinylogError
from tinylog_raft.util.files import put_in_place, synced_file

_NOTE = "transform.json"
_DRAFT = ".transform.json"
# This splits SQL into tokens to compare. Quoted text and comments are compared exactly.
_TOKENS = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\w+|\S""", re.S
)


class Purpose(msgspec.Struct, frozen=True):
    source: str
    source_id: str
    target: str
    target_id: str
    sql: str
    key: str | None
    event_time: str | None


class Note(msgspec.Struct, frozen=True):
    purpose: Purpose
    schema: str  # This is in Spark's JSON form.
    is_declared: bool


def default_directory(cluster_id: str, source: str, target: str) -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    names = (quote(name, safe="", errors="replace") for name in (cluster_id, source, target))
    return data.joinpath("tinylog", "checkpoints", *names)


def read_note(directory: Path) -> Note | None:
    try:
        return msgspec.json.decode((directory / _NOTE).read_bytes(), type=Note)
    except msgspec.DecodeError as error:
        raise TinylogError(f"{directory / _NOTE} is damaged ({error}); restore it") from None
    except FileNotFoundError:
        if any(path.name not in (_DRAFT, "lost+found") for path in directory.iterdir()):
            raise TinylogError(
                f"{directory} is not empty, and is no checkpoint of `pipeline transform`; "
                "pass another --checkpoint"
            ) from None
        return None


def write_note(directory: Path, note: Note) -> None:
    draft = directory / _DRAFT
    with synced_file(draft) as file:
        file.write(msgspec.json.format(msgspec.json.encode(note)))
    put_in_place(draft, directory / _NOTE)


def check_purpose(directory: Path, old: Purpose, new: Purpose) -> None:
    differences = [
        (old.source != new.source, f"the source {old.source!r}"),
        (old.target != new.target, f"the target {old.target!r}"),
        (old.source_id != new.source_id, f"an earlier topic named {old.source!r}"),
        (old.target_id != new.target_id, f"an earlier topic named {old.target!r}"),
        (_TOKENS.findall(old.sql) != _TOKENS.findall(new.sql), f"another query, {old.sql!r}"),
        (old.key != new.key, _option("--key", old.key)),
        (old.event_time != new.event_time, _option("--event-time", old.event_time)),
    ]
    for differs, what in differences:
        if differs:
            raise TinylogError(
                f"the checkpoint {directory} was made for {what}; "
                "to start from the beginning, remove it or pass another --checkpoint"
            )


def _option(name: str, value: str | None) -> str:
    return f"a job with no {name}" if value is None else f"{name} {value!r}"
