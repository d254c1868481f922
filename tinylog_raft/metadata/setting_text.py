"""Parses and shows settings, under tinylog's names and under Kafka's."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import asdict

from tinylog_raft.errors import InvalidPartitionsError, InvalidReplicasError, InvalidSettingError
from tinylog_raft.metadata.kafka_settings import BROKER_SETTINGS, KAFKA_SETTINGS, KafkaSetting
from tinylog_raft.metadata.settings import (
    BATCH_BYTES_MAX,
    PARTITIONS_MAX,
    ClusterSettings,
    Settings,
    Texts,
)
from tinylog_raft.util.units import format_duration, parse_duration, parse_size

DEFAULT = "default"  # This value resets any setting.
_FOREVER = 1 << 62  # Kafka users write the largest 64-bit number to mean forever.
_SEGMENT_BYTES_MAX = 1 << 30

Given = Mapping[str, str | int | float | bool]


class Change(NamedTuple):
    fields: dict[str, Any]
    # What was given under Kafka's names, which is reported back as it was. None removes a hint.
    texts: dict[str, str | None]
    resets: frozenset[str] = frozenset()  # The fields that were given their defaults.

    @property
    def kept_texts(self) -> Texts:
        return {name: text for name, text in self.texts.items() if text is not None}

    def with_hints_only(self) -> "Change":
        """Return it without the texts that only repeat a field, or a hint's default."""
        hints = {
            name: text
            for name, text in self.texts.items()
            if not _field_of(name) and text != _OF_KAFKA[name].default
        }
        return self._replace(texts=hints)


def _within(parse: Callable[[str], int], low: int, high: int, bounds: str) -> Callable[[str], int]:
    def parse_within(text: str) -> int:
        value = parse(text)
        if not low <= value <= high:
            raise ValueError(f"it must be from {bounds}")
        return value

    return parse_within


def _integer(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", text):
        raise ValueError("it must be a whole number")
    return int(text)


def _one_of(*choices: object) -> Callable[[str], object]:
    def choose(text: str) -> object:
        for choice in choices:
            if text.lower() == str(choice).lower():
                return choice
        raise ValueError("it must be " + " or ".join(map(as_text, choices)))

    return choose


def _milliseconds(text: str) -> int:
    return min(round(parse_duration(text) * 1000), _FOREVER)


def _or_none(word: str, parse: Callable[[str], int]) -> Callable[[str], int | None]:
    def parse_or_none(text: str) -> int | None:
        value = None if text in (word, "-1") else parse(text)
        return None if value is None or value >= _FOREVER else value

    return parse_or_none


def _positive(parse: Callable[[str], int]) -> Callable[[str], int]:
    return _within(parse, 1, 1 << 96, "1 up")


def _cleanup(text: str) -> str:
    policies = {policy.strip() for policy in text.lower().split(",")}
    if not (policies <= {"compact", "delete"} or policies == {"none"}):
        raise ValueError("it must be delete, compact, compact,delete or none")
    return ",".join(sorted(policies))


_copies = _within(_integer, 1, 99, "1 to 99")
_PARSERS: dict[str, Callable[[str], object]] = {
    "partitions": _within(_integer, 1, PARTITIONS_MAX, f"1 to {PARTITIONS_MAX}"),
    "replicas": lambda text: None if text == "auto" else _copies(text),
    "commit": _one_of("isr", "majority"),
    "min_isr": lambda text: None if text == "auto" else _copies(text),
    "replica_lag": _within(_milliseconds, 100, 600_000, "100ms to 10m"),
    "fsync": _one_of("auto", "always", "never"),
    "unclean_election": _one_of(True, False),
    "segment_bytes": _within(parse_size, 1 << 10, _SEGMENT_BYTES_MAX, "1KiB to 1GiB"),
    "max_batch_bytes": _within(parse_size, 0, BATCH_BYTES_MAX, "0 to 64MiB"),
    "cleanup": _cleanup,
    "retention": _or_none("forever", _milliseconds),
    "retention_bytes": _or_none("forever", parse_size),
    "tombstone_retention": _milliseconds,
    "segment_age": _or_none("auto", _milliseconds),
    "min_compaction_lag": _milliseconds,
    "max_compaction_lag": _or_none("unlimited", _positive(_milliseconds)),
    "timestamp_type": _one_of("CreateTime", "LogAppendTime"),
    "timestamp_before_max": _or_none("unlimited", _milliseconds),
    "timestamp_after_max": _or_none("unlimited", _milliseconds),
    "max_decompressed_bytes": _or_none("unlimited", _positive(parse_size)),
    "flush_messages": _or_none("unlimited", _positive(_integer)),
    "initial_rebalance_delay": _within(_milliseconds, 0, 300_000, "0 to 5m"),
}
_DURATIONS = {"replica_lag", "initial_rebalance_delay"} | {
    setting.field for name, setting in KAFKA_SETTINGS.items() if name.endswith(".ms")
}
_WORDS_FOR_NONE = dict.fromkeys(("replicas", "min_isr", "segment_age"), "auto") | dict.fromkeys(
    ("retention", "retention_bytes"), "forever"
)
# Kafka allows more. It also ends a segment sooner, or refuses a batch, for reasons of its own.
_CEILINGS = {"segment_bytes": _SEGMENT_BYTES_MAX, "max_batch_bytes": BATCH_BYTES_MAX}
_ERRORS = {"partitions": InvalidPartitionsError, "replicas": InvalidReplicasError}

_OF_KAFKA = KAFKA_SETTINGS | BROKER_SETTINGS
# Each name that may be given, and the name by which it is known here.
_TOPIC_NAMES = {name: name for name in (*Settings.__struct_fields__, *KAFKA_SETTINGS)}
_CLUSTER_NAMES = (
    {name: name for name in _PARSERS}
    | {name: name for name, setting in _OF_KAFKA.items() if setting.broker_name}
    | {setting.broker_name: name for name, setting in _OF_KAFKA.items() if setting.broker_name}
)


def parse_settings(given: Given, defaults: Settings, reset: Iterable[str] = ()) -> Change:
    """Parse a topic's settings. Those in `reset`, and not given, return to their `defaults`."""
    return _parse(given, reset, "topic", asdict(defaults))


def parse_cluster_settings(given: Given, reset: Iterable[str] = ()) -> Change:
    return _parse(given, reset, "cluster", ClusterSettings().fields)


def known_name(name: str, scope: str = "topic") -> str:
    names = _TOPIC_NAMES if scope == "topic" else _CLUSTER_NAMES
    if name not in names:
        close = difflib.get_close_matches(name[:80], names, 1)
        ours = ", ".join(each for each in names if each in _PARSERS)
        hint = f"did you mean {close[0]}?" if close else f"there are {ours}"
        raise InvalidSettingError(f"there is no {scope} setting {name[:80]!r}; {hint}")
    return names[name]


def _parse(given: Given, reset: Iterable[str], scope: str, defaults: dict[str, Any]) -> Change:
    texts = {name: _text_of(value) for name, value in given.items()}
    change, resets = Change({}, {}), Change({}, {})
    for name in (*reset, *(name for name, text in texts.items() if text == DEFAULT)):
        name = known_name(name, scope)
        if field := _field_of(name):
            resets.fields[field] = defaults[field]
        else:
            resets.texts[name] = None
    for given_name, text in texts.items():
        if text == DEFAULT:
            continue
        name = known_name(given_name, scope)
        field = _field_of(name)
        try:
            if name in _OF_KAFKA:
                value, change.texts[name] = _parse_as_kafka(name, text)
            else:
                value = _PARSERS[field](text)
        except ValueError as error:
            kind = _ERRORS.get(field, InvalidSettingError)
            raise kind(f"{given_name} cannot be {text[:80]!r}: {error}") from None
        if field and change.fields.setdefault(field, value) != value:
            raise InvalidSettingError(f"{field} is given twice, with different values")
    defaulted = frozenset(resets.fields.keys() - change.fields.keys())
    return Change(resets.fields | change.fields, resets.texts | change.texts, defaulted)


def _field_of(name: str) -> str:
    return _OF_KAFKA[name].field if name in _OF_KAFKA else name


def _text_of(value: object) -> str:
    # JSON and TOML writers often give a whole number as a float.
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else str(value).strip()


def _parse_as_kafka(name: str, text: str) -> tuple[object, str]:
    """Return the value of the setting's field, if it has one, and the text to report."""
    setting = _OF_KAFKA[name]
    field, is_number = setting.field, setting.kind in ("int", "long")
    # A size or a duration may have a unit, or be a word such as `forever`.
    if field and name.endswith((".ms", ".bytes")) and text[-1:].isalpha():
        value = _PARSERS[field](text)
        return value, _kafka_text(setting, value)
    text = setting.normalize(text)
    if (name, text) == ("remote.storage.enable", "true"):
        raise ValueError("tinylog has no tiered storage")
    if (name, text) == ("compression.gzip.level", "0"):
        raise ValueError("it must be from 1 to 9, or -1")
    if not field:
        return None, text
    if not is_number:
        value = _PARSERS[field](text or "none")
        is_same_list = field == "cleanup" and value != "none"
        return value, text.lower() if is_same_list else _kafka_text(setting, value)
    number = int(text)
    if number < 0 or text == setting.default:
        return None, text
    number = min(number, _CEILINGS.get(field, number))
    return _PARSERS[field](f"{number}ms" if field in _DURATIONS else str(number)), text


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _kafka_text(setting: KafkaSetting, value: object) -> str:
    if value is None:
        return setting.default or "-1"
    return "" if value == "none" else as_text(value)


def show_settings(fields: Mapping[str, Any], texts: Texts) -> dict[str, Any]:
    """Return the fields and the hints, in a form that can be parsed again."""
    shown = dict(fields)
    for name, value in fields.items():
        if value is None:
            shown[name] = _WORDS_FOR_NONE.get(name, "unlimited")
        elif name in _DURATIONS:
            shown[name] = format_duration(value)
    return shown | {name: text for name, text in texts.items() if not _field_of(name)}


def kafka_settings(fields: Mapping[str, Any], texts: Texts) -> dict[str, str]:
    """Return the value of each of Kafka's topic settings."""
    return {
        name: texts.get(name, _kafka_text(each, fields[each.field] if each.field else each.default))
        for name, each in KAFKA_SETTINGS.items()
    }
