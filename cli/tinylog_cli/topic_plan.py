"""Plans and carries out the changes that make a cluster's topics match the file of `apply`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.errors import InvalidRequestError, InvalidSettingError
from tinylog_raft.metadata.settings import (
    Settings,
    check_topic_name,
    field_of,
    parse_settings,
    show_settings,
)
from tinylog_raft.util.toml_file import read_toml

_AUTO_REPLICAS = 3
# These cannot be reset to their defaults, so they keep their values if the file omits them.
_KEPT_UNLESS_GIVEN = ("partitions", "commit")

Fields = dict[str, Any]


class Step(NamedTuple):
    action: Literal["create", "alter", "delete"]
    topic: str
    before: Json
    after: Json


def read_topics(path: Path) -> dict[str, Fields]:
    """Parse the file, and return the `Settings` fields that it sets for each topic."""
    document = read_toml(path)
    topics = document.pop("topics", None)
    if document or not topics or not isinstance(topics, dict):
        found = f"has {next(iter(document))!r} outside any topic" if document else "has no topic"
        raise InvalidSettingError(f"{path} {found}; begin each with a line like [topics.orders]")
    wanted = {}
    for name, table in topics.items():
        try:
            check_topic_name(name)
            if not isinstance(table, dict):
                raise InvalidSettingError(f"put its settings under a line [topics.{name}]")
            wanted[name] = _parse(name, table)
        except InvalidRequestError as error:
            raise type(error)(f"{path}: topic {name!r}: {error}") from None
    return wanted


def _parse(name: str, table: Json) -> Fields:
    given = dict(_flatten(table))
    for key in given:
        try:
            field_of(key)
        except InvalidSettingError as error:
            if isinstance(table.get(head := key.partition(".")[0]), dict):
                hint = f'a topic name with a dot needs quotes, as in [topics."{name}.{head}"]'
                raise InvalidSettingError(f"{error} ({hint})") from None
            raise
    return parse_settings(given)


def _flatten(table: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys, because TOML parses an unquoted `retention.ms` as a nested table."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def make_plan(admin: AdminClient, wanted: dict[str, Fields]) -> list[Step]:
    """Return the steps to take, with deletions last.

    Raises for any step that is known to be invalid, so that `apply` fails before its first change.
    """
    existing = [topic["name"] for topic in admin.topics()]
    hosts = sum(
        "logs" in node["roles"] and not node.get("leaving") for node in admin.status()["nodes"]
    )
    steps = []
    for name, fields in wanted.items():
        if name not in existing:
            shown = _show(name, Settings(**fields), hosts)
            steps.append(Step("create", name, {}, {key: shown[key] for key in fields}))
        elif step := _alteration(name, admin.describe_topic(name), fields, hosts):
            steps.append(step)
    return steps + [Step("delete", name, {}, {}) for name in existing if name not in wanted]


def _alteration(name: str, description: Json, fields: Fields, hosts: int) -> Step | None:
    config, replicas = description["config"], len(description["partitions"][0]["replicas"])
    settings = Settings(**{key: config[key] for key in _KEPT_UNLESS_GIVEN} | fields)
    if settings.commit != config["commit"]:
        raise InvalidSettingError(
            f"{name!r} has commit={config['commit']}, which cannot be changed; use another name"
        )
    if settings.partitions < config["partitions"]:
        raise InvalidSettingError(
            f"{name!r} has {config['partitions']} partitions, and partitions cannot be removed; "
            f"the file asks for {settings.partitions}"
        )
    shown = _show(name, settings, hosts)
    has_default_min_isr = config["min_isr"] == min(2, replicas)
    if settings.commit == "majority" or (settings.min_isr is None and has_default_min_isr):
        # The cluster derives min_isr from the replica count. Sending a value would pin it.
        del shown["min_isr"]
    changed = [key for key, value in shown.items() if config[key] != value]
    before, after = ({key: values[key] for key in changed} for values in (config, shown))
    return Step("alter", name, before, after) if changed else None


def _show(name: str, settings: Settings, hosts: int) -> Json:
    """Validate the settings, and return them in the form that `describe_topic` uses."""
    replicas = settings.replicas or min(_AUTO_REPLICAS, hosts)
    if replicas > hosts:
        raise InvalidSettingError(
            f"{name!r} asks for {replicas} replicas, but the cluster can place at most {hosts}"
        )
    min_isr = settings.min_isr or min(2, replicas)
    if min_isr > replicas:
        raise InvalidSettingError(f"{name!r} asks for min_isr={min_isr} of {replicas} replicas")
    if settings.commit == "majority" and settings.min_isr not in (None, replicas // 2 + 1):
        raise InvalidSettingError(f"{name!r} commits by majority; leave min_isr out")
    return show_settings(settings, min_isr)


def carry_out(admin: AdminClient, step: Step) -> None:
    if step.action == "create":
        admin.create_topic(step.topic, config=step.after)
    elif step.action == "alter":
        admin.alter_topic(step.topic, step.after)
    else:
        admin.delete_topic(step.topic)
