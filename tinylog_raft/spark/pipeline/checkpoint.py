"""A transform's checkpoint, which is Spark's own and a note of the job that it was made for."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import msgspec

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.storage import replacing

_NOTE = "transform.json"
_ANEW = "to write all rows again, remove it or pass another --checkpoint"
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
        if any(
            not path.name.startswith((f".{_NOTE}", "lost+found")) for path in directory.iterdir()
        ):
            raise TinylogError(
                f"{directory} is not empty, and is no checkpoint of `pipeline transform`; "
                "pass another --checkpoint"
            ) from None
        return None


def write_note(directory: Path, note: Note) -> None:
    with replacing(directory / _NOTE) as file:
        file.write(msgspec.json.format(msgspec.json.encode(note)))


def query_id(own: Path) -> str | None:
    """Return the id of the stream whose own checkpoint this is, or None if it has never started."""
    try:
        return str(msgspec.json.decode((own / "metadata").read_bytes())["id"])
    except FileNotFoundError:
        return None


def tokens_of(sql: str) -> list[str]:
    return _TOKENS.findall(sql)


def is_changed(directory: Path, old: Purpose, new: Purpose) -> bool:
    """Tell whether the query or its options have changed. Refuse a checkpoint of other topics."""
    differences = [
        (old.source != new.source, f"the source {old.source!r}"),
        (old.target != new.target, f"the target {old.target!r}"),
        (old.source_id != new.source_id, f"an earlier topic named {old.source!r}"),
        (old.target_id != new.target_id, f"an earlier topic named {old.target!r}"),
    ]
    for differs, what in differences:
        if differs:
            raise TinylogError(f"the checkpoint {directory} was made for {what}; {_ANEW}")
    return _change(old, new) is not None


def check_change(directory: Path, old: Purpose, new: Purpose, keep_position: bool) -> None:
    """Refuse the changed query of a job that has written rows, unless it may keep its position."""
    may_keep = old.event_time == new.event_time
    if not (may_keep and keep_position):
        keep = "to apply the change to new records only, pass --keep-position; " if may_keep else ""
        raise TinylogError(
            f"the checkpoint {directory} was made for {_change(old, new)}; {keep}{_ANEW}"
        )


def _change(old: Purpose, new: Purpose) -> str | None:
    if old.event_time != new.event_time:
        return _option("--event-time", old.event_time)
    if tokens_of(old.sql) != tokens_of(new.sql):
        return f"another query, {old.sql!r}"
    return _option("--key", old.key) if old.key != new.key else None


def _option(name: str, value: str | None) -> str:
    return f"a job with no {name}" if value is None else f"{name} {value!r}"
