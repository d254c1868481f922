"""Parses, checks and shows a topic's name and settings."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from tinylog_raft.errors import (
    InvalidPartitionsError,
    InvalidReplicasError,
    InvalidSettingError,
    InvalidTopicError,
)
from tinylog_raft.util.units import format_duration, parse_duration, parse_size

BATCH_BYTES_MAX = 64 << 20
PARTITIONS_MAX = 10_000
_NAME_LENGTH_MAX = 249
_FOREVER = 1 << 62  # Kafka users write the largest 64-bit number to mean forever.

Given = Mapping[str, str | int | float | bool]


class Settings(msgspec.Struct, frozen=True):
    partitions: int = 1
    replicas: int | None = None  # None is `auto`.
    commit: Literal["isr", "majority"] = "isr"
    min_isr: int | None = None  # None leaves it to the commit rule.
    replica_lag: int = 2000  # Milliseconds.
    fsync: Literal["auto", "always", "never"] = "auto"
    unclean_election: bool = False
    segment_bytes: int = 128 << 20
    max_batch_bytes: int = 8 << 20
    cleanup: Literal["delete", "compact", "compact,delete"] = "delete"
    retention: int | None = None  # Milliseconds, as are the other times.
    retention_bytes: int | None = None
    tombstone_retention: int = 86_400_000
    segment_age: int | None = None  # None is `auto`.

    @property
    def compacts(self) -> bool:
        return self.cleanup != "delete"

    @property
    def expires(self) -> bool:
        return self.cleanup != "compact" and (self.retention, self.retention_bytes) != (None, None)


def _within(parse: Callable[[str], int], low: int, high: int, bounds: str) -> Callable[[str], int]:
    def parse_within(text: str) -> int:
        value = parse(text)
        if not low <= value <= high:
            raise ValueError(f"it must be from {bounds}")
        return value

    return parse_within


def _integer(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise ValueError("it must be a whole number")
    return int(text)


def _one_of(choices: dict[str, object]) -> Callable[[str], object]:
    def choose(text: str) -> object:
        if text.lower() not in choices:
            raise ValueError("it must be " + " or ".join(choices))
        return choices[text.lower()]

    return choose


def _milliseconds(text: str) -> int:
    return min(round(parse_duration(text) * 1000), _FOREVER)


def _or_none(word: str, parse: Callable[[str], int]) -> Callable[[str], int | None]:
    def parse_or_none(text: str) -> int | None:
        value = None if text in (word, "-1") else parse(text)
        return None if value is None or value >= _FOREVER else value

    return parse_or_none


def _cleanup(text: str) -> str:
    policies = {policy.strip() for policy in text.lower().split(",")}
    if not policies <= {"compact", "delete"}:
        raise ValueError("it must be delete, compact, or compact,delete")
    return ",".join(sorted(policies))


_copies = _within(_integer, 1, 99, "1 to 99")
_PARSERS: dict[str, Callable[[str], object]] = {
    "partitions": _within(_integer, 1, PARTITIONS_MAX, f"1 to {PARTITIONS_MAX}"),
    "replicas": lambda text: None if text == "auto" else _copies(text),
    "commit": _one_of({"isr": "isr", "majority": "majority"}),
    "min_isr": _copies,
    "replica_lag": _within(_milliseconds, 100, 600_000, "100ms to 10m"),
    "fsync": _one_of({"auto": "auto", "always": "always", "never": "never"}),
    "unclean_election": _one_of({"true": True, "false": False}),
    "segment_bytes": _within(parse_size, 1 << 10, 1 << 30, "1KiB to 1GiB"),
    "max_batch_bytes": _within(parse_size, 1 << 10, BATCH_BYTES_MAX, "1KiB to 64MiB"),
    "cleanup": _cleanup,
    "retention": _or_none("forever", _milliseconds),
    "retention_bytes": _or_none("forever", parse_size),
    "tombstone_retention": _milliseconds,
    "segment_age": _or_none("auto", _milliseconds),
}
_KAFKA_NAMES = {
    "min.insync.replicas": "min_isr",
    "unclean.leader.election.enable": "unclean_election",
    "segment.bytes": "segment_bytes",
    "max.message.bytes": "max_batch_bytes",
    "cleanup.policy": "cleanup",
    "retention.ms": "retention",
    "retention.bytes": "retention_bytes",
    "delete.retention.ms": "tombstone_retention",
    "segment.ms": "segment_age",
}
_DURATIONS = ("replica_lag", "retention", "tombstone_retention", "segment_age")
_ERRORS = {"partitions": InvalidPartitionsError, "replicas": InvalidReplicasError}


def field_of(name: str) -> str:
    """Return the field of `Settings` that has this name, in tinylog or in Kafka."""
    field = _KAFKA_NAMES.get(name, name)
    if field not in _PARSERS:
        close = difflib.get_close_matches(name, [*_PARSERS, *_KAFKA_NAMES], 1)
        hint = f"did you mean {close[0]}?" if close else "there are " + ", ".join(_PARSERS)
        raise InvalidSettingError(f"there is no topic setting {name[:80]!r}; {hint}")
    return field


def parse_settings(given: Given) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in given.items():
        field, text = field_of(name), str(value).strip()
        # A bare number is milliseconds under Kafka's names, and seconds under ours.
        unit = "ms" if name.endswith(".ms") and text.isdecimal() else ""
        try:
            parsed = _PARSERS[field](text + unit)
        except ValueError as error:
            kind = _ERRORS.get(field, InvalidSettingError)
            raise kind(f"{name} cannot be {text[:80]!r}: {error}") from None
        if fields.setdefault(field, parsed) != parsed:
            raise InvalidSettingError(f"{field} is given twice, with different values")
    return fields


def show_settings(settings: Settings, min_isr: int) -> dict[str, object]:
    """Return the settings in a form that `parse_settings` accepts."""
    shown = msgspec.structs.asdict(settings) | {"min_isr": min_isr}
    for name, value in shown.items():
        if value is None:
            shown[name] = "forever" if name.startswith("retention") else "auto"
        elif name in _DURATIONS:
            shown[name] = format_duration(value)
    return shown


def kafka_settings(settings: Settings, min_isr: int) -> dict[str, str]:
    values = msgspec.structs.asdict(settings) | {"min_isr": min_isr}
    return {
        name: "-1" if values[field] is None else str(values[field]).lower()
        for name, field in _KAFKA_NAMES.items()
    }


def is_internal(topic: str) -> bool:
    return topic.startswith("__")


def check_topic_name(name: str) -> None:
    if len(name) > _NAME_LENGTH_MAX:
        raise InvalidTopicError(
            f"a topic name has at most {_NAME_LENGTH_MAX} characters, and this has {len(name)}"
        )
    if name in (".", "..") or not re.fullmatch(r"[A-Za-z0-9._-]+", name):
        raise InvalidTopicError(
            f"{name!r} is not a topic name: use letters, digits, '.', '_' and '-', "
            "but not '.' or '..' alone"
        )
    if is_internal(name):
        raise InvalidTopicError(f"{name!r} is reserved: names that start with __ are internal")
