"""The requests that list, describe and alter settings, under Kafka's names."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from msgspec.structs import asdict

from tinylog_raft.broker.admin import ClusterAdmin, NewTopic
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import InvalidRequestError, InvalidSettingError, TinylogError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Fields, RequestContext
from tinylog_raft.kafka.schemas import ENTRIES_MAX, ListResponse, MalformedRequestError
from tinylog_raft.metadata.kafka_settings import BROKER_SETTINGS, KAFKA_SETTINGS, KafkaSetting
from tinylog_raft.metadata.setting_text import kafka_settings, show_settings
from tinylog_raft.metadata.settings import ClusterSettings, check_topic_name, is_internal
from tinylog_raft.metadata.state import Topic
from tinylog_raft.protocol.codes import Code

_TOPIC, _BROKER, _BROKER_LOGGER, _CLIENT_METRICS, _GROUP = 2, 4, 8, 16, 32
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)
_FROM_TOPIC, _FROM_CLUSTER, _FROM_NODE, _FROM_DEFAULT = 1, 3, 4, 5
_TYPES = {"boolean": 1, "string": 2, "int": 3, "long": 5, "double": 6, "list": 7}

_BUILT_IN = ClusterSettings().fields
_WITHOUT_KAFKA_NAME = {
    name: KafkaSetting("string", name, name) for name in ("commit", "fsync", "replica_lag")
}
_OF_TOPIC = KAFKA_SETTINGS | _WITHOUT_KAFKA_NAME
_OF_CLUSTER = {name: s for name, s in (_OF_TOPIC | BROKER_SETTINGS).items() if s.broker_name}


class _Entry(NamedTuple):
    value: str
    kind: str
    source: int
    read_only: bool = False


def given_settings(entries: Iterable[Any]) -> dict[str, str]:
    for entry in entries:
        if entry.value is None:
            raise InvalidSettingError(f"{(entry.name or '')[:80]} cannot be null")
    return {entry.name or "": entry.value for entry in entries}


class Configs:
    """Serves the config requests, for topics and for the defaults of all brokers."""

    def __init__(self, cluster: ClusterView, admin: ClusterAdmin, auto_create: bool) -> None:
        self._cluster = cluster
        self._admin = admin
        self._auto_create = _Entry(str(auto_create).lower(), "boolean", _FROM_NODE, read_only=True)

    async def list_resources(self, request: Any, version: int, client: RequestContext) -> Fields:
        names: dict[int, Iterable[object]] = {
            _TOPIC: self._cluster.state.topics,
            _BROKER: self._cluster.brokers(),
            **dict.fromkeys([_BROKER_LOGGER, _CLIENT_METRICS, _GROUP], ()),
        }
        kinds = set(request.resource_types or names) if version else {_CLIENT_METRICS}
        if not kinds <= names.keys():
            return {"error_code": Code.UNSUPPORTED_VERSION}
        return {
            "config_resources": [
                {"resource_name": str(name), "resource_type": kind}
                for kind in sorted(kinds)
                for name in names[kind]
            ]
        }

    def of_new_topic(self, new: NewTopic) -> list[Fields]:
        """Return a topic's settings as CreateTopics reports them."""
        return [
            {"name": key, "value": value, "config_source": source, "read_only": read_only}
            for key, (value, _, source, read_only) in self._shown(new.topic, new.min_isr).items()
        ]

    async def describe(self, request: Any, version: int, client: RequestContext) -> ListResponse:
        if len(request.resources) > ENTRIES_MAX:
            raise MalformedRequestError("it names too many topics")
        # Describe each resource once, or a small request could ask for a very large response.
        resources = {(r.resource_type, r.resource_name): r for r in request.resources}
        results = ListResponse("DescribeConfigs", "results", version, request.header.correlation_id)
        for resource in resources.values():
            await client.budget.yield_if_spent()
            results.add(self._describe(resource, request.include_synonyms))
        return results

    def _describe(self, resource: Any, with_synonyms: bool) -> Fields:
        name = resource.resource_name or ""
        try:
            entries = self._entries(resource.resource_type, name)
        except TinylogError as error:
            return _about(resource) | outcomes.outcome(error)

        def describe(key: str, entry: _Entry) -> Fields:
            setting = {"name": key, "value": entry.value}
            return setting | {
                "read_only": entry.read_only,
                "config_source": entry.source,
                "config_type": _TYPES[entry.kind],
                "synonyms": [setting | {"source": entry.source}] if with_synonyms else [],
                "documentation": None,
            }

        wanted = set(resource.configuration_keys or entries)
        configs = [describe(key, entry) for key, entry in entries.items() if key in wanted]
        return _about(resource) | outcomes.outcome(None) | {"configs": configs}

    def _entries(self, kind: int, name: str) -> dict[str, _Entry]:
        if kind == _TOPIC:
            return self._of_topic(name)
        if kind != _BROKER:
            raise InvalidRequestError("tinylog has settings for topics and brokers only")
        if name not in ("", str(self._cluster.me)):
            raise InvalidRequestError(f"this is node {self._cluster.me}, not {name[:80]!r}")
        entries = self._of_cluster()
        if not name:  # An empty name asks for what was set for all brokers.
            return {key: entry for key, entry in entries.items() if entry.source == _FROM_CLUSTER}
        node_id = _Entry(name, "int", _FROM_NODE, read_only=True)
        return entries | {
            "broker.id": node_id,
            "node.id": node_id,
            "auto.create.topics.enable": self._auto_create,
        }

    def _of_topic(self, name: str) -> dict[str, _Entry]:
        if not is_internal(name):
            check_topic_name(name)
        topic = self._cluster.topic(name)
        return self._shown(topic, self._cluster.state.partitions[topic.partition_ids[0]].min_isr)

    def _shown(self, topic: Topic, min_isr: int) -> dict[str, _Entry]:
        name, state = topic.name, self._cluster.state
        fields, cluster = asdict(topic.settings), state.settings.applying_to(name)
        shape = {"replicas": topic.settings.replicas, "commit": topic.settings.commit}
        defaults = cluster.fields | {"min_isr": state.settings_for(name, shape).min_isr}
        sources, texts = _default_sources(cluster), {}
        for key, setting in _OF_TOPIC.items():
            if key in topic.texts or fields.get(setting.field) != defaults.get(setting.field):
                sources[key] = _FROM_TOPIC
            elif key in cluster.texts and setting.field != "min_isr":
                texts[key] = cluster.texts[key]
        fields["min_isr"] = min_isr
        values = _values(fields, texts | topic.texts)
        return {
            key: _Entry(values[key], setting.kind, sources[key], read_only=key == "commit")
            for key, setting in _OF_TOPIC.items()
        }

    def _of_cluster(self) -> dict[str, _Entry]:
        cluster = self._cluster.state.settings
        replicas = self._cluster.state.copies_wanted("", cluster.topic)
        fields = cluster.fields | {"min_isr": cluster.topic.min_isr or min(2, replicas)}
        fields["replicas"] = replicas
        values, sources = _values(fields, cluster.texts), _default_sources(cluster)
        values |= {key: str(fields[setting.field]) for key, setting in BROKER_SETTINGS.items()}
        return {
            setting.broker_name: _Entry(values[key], setting.kind, sources[key])
            for key, setting in _OF_CLUSTER.items()
        }

    async def replace(self, request: Any, version: int, client: RequestContext) -> Fields:
        return await _alter_each(request, client, self._replace)

    async def _replace(self, resource: Any, dry_run: bool) -> None:
        # Reset only Kafka's settings, so that a tool that does not know `fsync` cannot turn it off.
        known = _OF_TOPIC if resource.resource_type == _TOPIC else _OF_CLUSTER
        reset = [name for name in known if name not in _WITHOUT_KAFKA_NAME]
        await self._alter(resource, given_settings(resource.configs), reset, dry_run)

    async def change(self, request: Any, version: int, client: RequestContext) -> Fields:
        return await _alter_each(request, client, self._change)

    async def _change(self, resource: Any, dry_run: bool) -> None:
        given: dict[str, str] = {}
        reset = []
        for entry in resource.configs:
            if entry.config_operation == _DELETE:
                reset.append(entry.name or "")
            elif entry.value is None:
                raise InvalidRequestError("a setting cannot be null; delete it instead")
            elif entry.config_operation == _SET:
                given[entry.name or ""] = entry.value
            elif entry.config_operation in (_APPEND, _SUBTRACT):
                given[entry.name] = self._changed_list(resource, entry)
            else:
                raise InvalidRequestError(f"there is no operation {entry.config_operation}")
        await self._alter(resource, given, reset, dry_run)

    def _changed_list(self, resource: Any, entry: Any) -> str:
        is_topic = resource.resource_type == _TOPIC
        entries = self._of_topic(resource.resource_name or "") if is_topic else self._of_cluster()
        if entry.name not in entries or entries[entry.name].kind != "list":
            raise InvalidSettingError(f"{(entry.name or '')[:80]!r} is not a list")
        old = [item for item in entries[entry.name].value.split(",") if item]
        named = dict.fromkeys(item.strip() for item in entry.value.split(","))
        if entry.config_operation == _APPEND:
            return ",".join([*old, *named])
        return ",".join(item for item in old if item not in named)

    async def _alter(
        self, resource: Any, given: dict[str, str], reset: list[str], dry_run: bool
    ) -> None:
        name = resource.resource_name or ""
        if resource.resource_type == _TOPIC:
            await self._admin.alter_topic(name, given, reset=reset, dry_run=dry_run)
        elif resource.resource_type == _BROKER and not name:
            try:
                await self._admin.alter_defaults(given, reset=reset, dry_run=dry_run)
            except InvalidRequestError as error:  # Kafka has one code for any bad broker setting.
                raise InvalidRequestError(str(error)) from None
        elif resource.resource_type != _BROKER or given:  # One broker has nothing to reset.
            raise InvalidRequestError(
                "only a topic's settings and the defaults of all brokers can be changed; "
                "for those, use --entity-default"
            )


def _values(fields: dict[str, Any], texts: dict[str, str]) -> dict[str, str]:
    ours = show_settings({name: fields[name] for name in _WITHOUT_KAFKA_NAME}, {})
    return kafka_settings(fields, texts) | ours


def _default_sources(cluster: ClusterSettings) -> dict[str, int]:
    """Return where the default of each setting comes from."""
    changed = {field for field, value in cluster.fields.items() if value != _BUILT_IN[field]}
    return {
        name: _FROM_CLUSTER if name in cluster.texts or setting.field in changed else _FROM_DEFAULT
        for name, setting in (_OF_TOPIC | BROKER_SETTINGS).items()
    }


async def _alter_each(
    request: Any, client: RequestContext, alter: Callable[[Any, bool], Awaitable[None]]
) -> Fields:
    async def alter_one(resource: Any) -> None:
        await client.budget.yield_if_spent()
        if len({entry.name for entry in resource.configs}) < len(resource.configs):
            raise InvalidRequestError("a setting is named twice")
        await alter(resource, request.validate_only)

    return {
        "responses": [_about(r) | await outcomes.attempt(alter_one(r)) for r in request.resources]
    }


def _about(resource: Any) -> Fields:
    return {"resource_type": resource.resource_type, "resource_name": resource.resource_name or ""}
