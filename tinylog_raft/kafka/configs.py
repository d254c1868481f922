"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs: settings under Kafka's names."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import InvalidRequestError, InvalidSettingError, TinylogError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Fields, RequestContext
from tinylog_raft.kafka.schemas import ENTRIES_MAX, MalformedRequestError
from tinylog_raft.metadata.settings import (
    Settings,
    check_topic_name,
    field_of,
    is_internal,
    kafka_settings,
    show_settings,
)

_TOPIC, _BROKER = 2, 4
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)
_FROM_TOPIC, _FROM_DEFAULT = 1, 5

_DEFAULTS = Settings()
_WITHOUT_KAFKA_NAME = ("commit", "fsync", "replica_lag")
# These describe what tinylog always does, so any other value is rejected.
_FIXED = {
    "message.timestamp.type": "CreateTime",
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": str(2**63 - 1),
}
# These tune Kafka's files and guarantee nothing to a client, so they are accepted and ignored.
_HINTS = {
    "compression.type",
    "file.delete.delay.ms",
    "index.interval.bytes",
    "min.cleanable.dirty.ratio",
    "preallocate",
    "segment.index.bytes",
    "segment.jitter.ms",
}
_BROKER_NAMES = {
    "log.cleanup.policy": "cleanup.policy",
    "log.retention.bytes": "retention.bytes",
    "log.retention.ms": "retention.ms",
    "log.segment.bytes": "segment.bytes",
    "message.max.bytes": "max.message.bytes",
    "min.insync.replicas": "min.insync.replicas",
    "unclean.leader.election.enable": "unclean.leader.election.enable",
}


def given_settings(entries: Iterable[Any]) -> dict[str, str]:
    """Return a request's settings by name, without those that only Kafka has."""
    given = {}
    for entry in entries:
        name, value = entry.name or "", entry.value
        if value is None:
            raise InvalidSettingError(f"{name[:80]} cannot be null")
        if name in _FIXED:
            if value != _FIXED[name]:
                raise InvalidSettingError(f"in tinylog {name} is always {_FIXED[name]}")
        elif name not in _HINTS:
            given[name] = value
    return given


class Configs:
    """Serves the three config requests, translating between Kafka's names and `Settings`.

    A topic's settings can be read and changed. A broker's can only be read.
    """

    def __init__(self, cluster: ClusterView, admin: ClusterAdmin) -> None:
        self._cluster = cluster
        self._admin = admin

    async def describe(self, request: Any, version: int, client: RequestContext) -> Fields:
        if len(request.resources) > ENTRIES_MAX:
            raise MalformedRequestError("it names too many topics")
        # Describe each resource once, or a small request could ask for a very large response.
        resources = {(r.resource_type, r.resource_name): r for r in request.resources}
        results = []
        for resource in resources.values():
            await client.budget.yield_if_spent()
            results.append(self._describe(resource, request.include_synonyms))
        return {"results": results}

    def _describe(self, resource: Any, with_synonyms: bool) -> Fields:
        name = resource.resource_name or ""
        is_topic = resource.resource_type == _TOPIC
        try:
            values, own = self._of_topic(name) if is_topic else (self._of_node(resource), set())
        except TinylogError as error:
            return _about(resource) | outcomes.outcome(error)

        def entry(key: str) -> Fields:
            source = _FROM_TOPIC if key in own else _FROM_DEFAULT
            setting = {"name": key, "value": values[key]}
            return setting | {
                "read_only": not is_topic or key in (*_FIXED, "commit"),
                "config_source": source,
                "synonyms": [setting | {"source": source}] if with_synonyms else [],
                "documentation": None,
            }

        wanted = set(resource.configuration_keys or values)
        entries = [entry(key) for key in values if key in wanted]
        return _about(resource) | outcomes.outcome(None) | {"configs": entries}

    def _of_topic(self, name: str) -> tuple[dict[str, str], set[str]]:
        """Return a topic's settings, and the names of those that differ from their defaults."""
        if not is_internal(name):
            check_topic_name(name)
        topic = self._cluster.topic(name)
        min_isr = self._cluster.state.partitions[topic.partition_ids[0]].min_isr
        shown = show_settings(topic.settings, min_isr)
        values = kafka_settings(topic.settings, min_isr)
        values |= {key: str(shown[key]) for key in _WITHOUT_KAFKA_NAME}
        own = {key for key in values if _value(topic.settings, key) != _value(_DEFAULTS, key)}
        return values | _FIXED | {"compression.type": "producer"}, own

    def _of_node(self, resource: Any) -> dict[str, str]:
        name, me = resource.resource_name, self._cluster.me
        if resource.resource_type != _BROKER:
            raise InvalidRequestError("tinylog has settings for topics and brokers only")
        if not name:  # An empty name asks for the dynamic defaults of all brokers. There are none.
            return {}
        if name != str(me):
            raise InvalidRequestError(f"this is node {me}, not {name[:80]!r}")
        replicas, min_isr = self._cluster.default_copies()
        defaults = kafka_settings(_DEFAULTS, min_isr)
        return {key: defaults[topic_key] for key, topic_key in _BROKER_NAMES.items()} | {
            "broker.id": name,
            "node.id": name,
            "num.partitions": str(_DEFAULTS.partitions),
            "default.replication.factor": str(replicas),
        }

    async def replace(self, request: Any, version: int, client: RequestContext) -> Fields:
        return await _alter_each(request, client, self._replace)

    async def _replace(self, name: str, entries: list[Any], dry_run: bool) -> None:
        # Reset only Kafka's settings, so that a tool that does not know `fsync` cannot turn it off.
        reset = kafka_settings(_DEFAULTS, 1)
        await self._admin.alter_topic(name, given_settings(entries), reset=reset, dry_run=dry_run)

    async def change(self, request: Any, version: int, client: RequestContext) -> Fields:
        return await _alter_each(request, client, self._change)

    async def _change(self, name: str, entries: list[Any], dry_run: bool) -> None:
        given: dict[str, str] = {}
        reset = []
        for entry in entries:
            if entry.config_operation == _DELETE:
                if entry.name not in _FIXED and entry.name not in _HINTS:
                    reset.append(entry.name or "")
            elif entry.value is None:
                raise InvalidRequestError("a setting cannot be null; delete it instead")
            elif entry.config_operation == _SET:
                given |= given_settings([entry])
            elif entry.config_operation not in (_APPEND, _SUBTRACT):
                raise InvalidRequestError(f"there is no operation {entry.config_operation}")
            elif entry.name == "cleanup.policy":
                old = set(self._cluster.topic(name).settings.cleanup.split(","))
                named = {policy.strip() for policy in entry.value.split(",")}
                new = old | named if entry.config_operation == _APPEND else old - named
                given[entry.name] = ",".join(sorted(new))
            else:
                raise InvalidSettingError("only cleanup.policy is a list")
        await self._admin.alter_topic(name, given, reset=reset, dry_run=dry_run)


async def _alter_each(
    request: Any, client: RequestContext, alter: Callable[[str, list[Any], bool], Awaitable[None]]
) -> Fields:
    async def alter_one(resource: Any) -> None:
        await client.budget.yield_if_spent()
        if resource.resource_type != _TOPIC:
            raise InvalidRequestError("only a topic's settings can be changed while tinylog runs")
        if len({entry.name for entry in resource.configs}) < len(resource.configs):
            raise InvalidRequestError("a setting is named twice")
        await alter(resource.resource_name or "", resource.configs, request.validate_only)

    return {
        "responses": [_about(r) | await outcomes.attempt(alter_one(r)) for r in request.resources]
    }


def _about(resource: Any) -> Fields:
    return {"resource_type": resource.resource_type, "resource_name": resource.resource_name or ""}


def _value(settings: Settings, name: str) -> object:
    return getattr(settings, field_of(name))
