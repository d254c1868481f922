"""Parses Spark's options on the driver. They have the names and forms of its Kafka source."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.security.tls import client_context
from tinylog_raft.spark.link import Access
from tinylog_raft.util.address import split_address

Place = tuple[str, int]  # A topic and a partition.

LATEST, EARLIEST = -1, -2
OWN_TOPICS = "_spark."
_OWN_ENDINGS = tuple(OWN_TOPICS + name for name in ("staging", "ledger", "history"))
PREFIX_HINT = "a team with its own prefix sets TINYLOG_STAGING_PREFIX to that"


class Options:
    """Reads options by name, ignoring case. A bad value raises InvalidRequestError."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = {name.lower(): value for name, value in given.items()}

    def text(self, name: str) -> str | None:
        value = self._given.get(name.lower())
        if value is not None and not value.strip():
            raise InvalidRequestError(f"the option {name} is empty; give a value, or leave it out")
        return value

    def choice(self, name: str, *choices: str) -> str:
        """Return the option's value, which must be one of `choices`. The first is the default."""
        value = (self.text(name) or choices[0]).strip().lower()
        if value not in choices:
            raise self.wrong(name, " or ".join(choices))
        return value

    def number(self, name: str, least: int) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or int(text) < least:
            raise self.wrong(name, f"a whole number, {least} or more")
        return int(text)

    def by_topic(self, name: str, form: str) -> dict[str, Any]:
        try:
            parsed = json.loads(self.text(name) or "")
        except ValueError:
            raise self.wrong(name, form) from None
        if not isinstance(parsed, dict) or not parsed:
            raise self.wrong(name, form)
        return parsed

    def by_partition(self, name: str, least: int, form: str) -> dict[Place, int]:
        numbers = {}
        for topic, partitions in self.by_topic(name, form).items():
            if not isinstance(partitions, dict):
                raise self.wrong(name, form)
            for index, number in partitions.items():
                if not index.isdecimal() or type(number) is not int or not least <= number < 2**63:
                    raise self.wrong(name, form)
                numbers[topic, int(index)] = number
        return numbers

    def wrong(self, name: str, form: str) -> InvalidRequestError:
        return InvalidRequestError(f"the option {name} is {form}, not {self.text(name)!r}")

    def is_uncommitted(self) -> bool:
        name = "isolation" if self.text("isolation") else "kafka.isolation.level"
        return self.choice(name, "read_committed", "read_uncommitted") == "read_uncommitted"

    def access(self) -> Access:
        brokers = (
            self.text("brokers")
            or self.text("kafka.bootstrap.servers")
            or os.environ.get("TINYLOG_BROKERS")
            or "127.0.0.1:9092"
        )
        addresses = [address.strip() for address in brokers.split(",") if address.strip()]
        try:
            for address in addresses or [brokers]:
                split_address(address)
        except ValueError as error:
            raise InvalidRequestError(f"the option brokers: {error}") from None
        ca_file = os.path.expanduser(self._or_variable("tlsca", "TINYLOG_TLS_CA"))
        user = self._or_variable("user", "TINYLOG_USER")
        password = self._or_variable("password", "TINYLOG_PASSWORD" if user else "")
        if bool(user) != bool(password):
            raise InvalidRequestError(
                "a user and a password go together; set both options, "
                "or TINYLOG_USER and TINYLOG_PASSWORD"
            )
        ca_pem = None
        if ca_file:
            # This refuses a file that is no certificate, under the name that the user gave.
            client_context(ca_file)
            # Pass on the file's content, because the executors' machines may not have the file.
            ca_pem = Path(ca_file).read_text(errors="replace")
        prefix = self._or_variable("stagingprefix", "TINYLOG_STAGING_PREFIX")
        atomic = self._or_variable("atomic", "TINYLOG_ATOMIC").lower() or "true"
        if atomic not in ("true", "false"):
            raise InvalidRequestError(
                f"the option atomic, or TINYLOG_ATOMIC, is true or false, not {atomic!r}"
            )
        login = user or None, password or None
        return Access(",".join(addresses), ca_pem, *login, prefix, atomic == "true")

    def _or_variable(self, name: str, variable: str) -> str:
        return self._given.get(name, os.environ.get(variable, ""))


@dataclass(frozen=True)
class Subscription:
    topics: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None
    assigned: frozenset[Place] = frozenset()  # An empty set means all partitions of the topics.

    def matches(self, topic: str) -> bool:
        if self.pattern is None:
            return topic in self.topics
        is_own = topic.startswith(OWN_TOPICS) or topic.endswith(_OWN_ENDINGS)
        return bool(self.pattern.fullmatch(topic)) and not is_own


@dataclass(frozen=True)
class Edge:
    """Where reading starts or ends. It has one number for all partitions, or one for each."""

    option: str
    numbers: int | dict[Place, int]
    is_time: bool = False


@dataclass(frozen=True)
class Reading:
    access: Access
    subscription: Subscription
    start: Edge
    end: Edge
    needs_record_at_start: bool
    fail_on_loss: bool
    with_headers: bool
    min_tasks: int
    max_per_task: int | None
    max_per_trigger: int | None
    group: str | None
    uncommitted: bool  # If set, the records of open and aborted transactions are read too.


def reading(options: Options, *, is_stream: bool) -> Reading:
    start = _edge(options, "starting", LATEST if is_stream else EARLIEST)
    end = _edge(options, "ending", LATEST)
    if is_stream and options.text(end.option):
        raise InvalidRequestError(f"a stream has no end; leave out {end.option}, or use spark.read")
    for edge, word, number in [(start, "latest", LATEST), (end, "earliest", EARLIEST)]:
        numbers = edge.numbers.values() if isinstance(edge.numbers, dict) else [edge.numbers]
        if not is_stream and number in numbers:
            raise InvalidRequestError(f"{edge.option} cannot be {word} ({number}) in a batch query")
    strategy = options.choice("startingOffsetsByTimestampStrategy", "error", "latest")
    return Reading(
        access=options.access(),
        subscription=_subscription(options),
        start=start,
        end=end,
        needs_record_at_start=strategy == "error",
        fail_on_loss=options.choice("failOnDataLoss", "true", "false") == "true",
        with_headers=options.choice("includeHeaders", "false", "true") == "true",
        min_tasks=options.number("minPartitions", 1) or 1,
        max_per_task=options.number("maxRecordsPerPartition", 1),
        max_per_trigger=options.number("maxOffsetsPerTrigger", 1),
        group=options.text("groupId") or options.text("kafka.group.id"),
        uncommitted=options.is_uncommitted(),
    )


def _subscription(options: Options) -> Subscription:
    names, pattern, assign = map(options.text, ["subscribe", "subscribePattern", "assign"])
    if [names, pattern, assign].count(None) != 2:
        raise InvalidRequestError("give one of the options subscribe, subscribePattern and assign")
    if names:
        if topics := {name.strip() for name in names.split(",")} - {""}:
            return Subscription(tuple(sorted(topics)))
        raise options.wrong("subscribe", "topics with commas between them")
    if pattern:
        try:
            return Subscription(pattern=re.compile(pattern.strip()))
        except re.error:
            raise options.wrong("subscribePattern", "a regular expression") from None
    form = 'JSON such as {"orders": [0, 1]}'
    assigned = options.by_topic("assign", form)
    for indexes in assigned.values():
        if not isinstance(indexes, list) or set(map(type, indexes)) != {int}:
            raise options.wrong("assign", form)
    places = frozenset((topic, index) for topic in assigned for index in assigned[topic])
    return Subscription(tuple(sorted(assigned)), assigned=places)


def _edge(options: Options, side: str, default: int) -> Edge:
    if (time_ms := options.number(name := f"{side}Timestamp", 0)) is not None:
        return Edge(name, time_ms, is_time=True)
    if options.text(name := f"{side}OffsetsByTimestamp"):
        form = 'JSON such as {"orders": {"0": 1700000000000}}'
        return Edge(name, options.by_partition(name, 0, form), is_time=True)
    if (text := options.text(name := f"{side}Offsets")) is None:
        return Edge(name, default)
    if number := {"earliest": EARLIEST, "latest": LATEST}.get(text.strip().lower()):
        return Edge(name, number)
    form = 'earliest, latest, or JSON such as {"orders": {"0": 23}}'
    return Edge(name, options.by_partition(name, EARLIEST, form))
