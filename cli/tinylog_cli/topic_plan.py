"""Plans and carries out the changes that make a cluster's topics match the file of `apply`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict

from tinylog_cli.acl_plan import parse_acls
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.errors import InvalidRequestError, InvalidSettingError
from tinylog_raft.metadata.setting_text import (
    DEFAULT,
    Change,
    known_name,
    parse_cluster_settings,
    parse_settings,
    show_settings,
)
from tinylog_raft.metadata.settings import ClusterSettings, Settings, check_topic_name
from tinylog_raft.security.acls import Acl
from tinylog_raft.util.toml_file import read_toml

_AUTO_REPLICAS = 3
# These cannot be reset to their defaults, so they keep their values if the file omits them.
_KEPT_UNLESS_GIVEN = ("partitions", "commit")
_BUILT_IN = show_settings(ClusterSettings().fields, {})


class Wanted(NamedTuple):
    topics: dict[str, Change]
    defaults: Change | None  # None leaves the cluster's defaults as they are.
    acls: list[Acl] | None  # None leaves the ACLs as they are.


class Step(NamedTuple):
    action: Literal["defaults", "create", "alter", "delete"]
    topic: str
    before: Json
    after: Json


def read_file(path: Path) -> Wanted:
    """Parse the file, and return what it sets for each topic, the defaults and the ACLs."""
    document = read_toml(path)
    topics, defaults = document.pop("topics", {}), document.pop("defaults", None)
    with _naming(f"{path}: acls"):
        acls = parse_acls(document.pop("acls")) if "acls" in document else None
    is_empty = not topics and defaults is None and acls is None
    if document or not isinstance(topics, dict) or is_empty:
        found = f"has {next(iter(document))!r} outside any topic" if document else "has no topic"
        raise InvalidSettingError(f"{path} {found}; begin each with a line like [topics.orders]")
    wanted = {}
    for name, table in topics.items():
        with _naming(f"{path}: topic {name!r}"):
            check_topic_name(name)
            wanted[name] = _parse(name, table)
    if defaults is None:
        return Wanted(wanted, None, acls)
    with _naming(f"{path}: defaults"):
        return Wanted(wanted, parse_cluster_settings(_given(defaults, "[defaults]")), acls)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidRequestError as error:
        raise type(error)(f"{place}: {error}") from None


def _parse(name: str, table: Json) -> Change:
    given = _given(table, f"[topics.{name}]")
    for key in given:
        try:
            known_name(key)
        except InvalidSettingError as error:
            if isinstance(table.get(head := key.partition(".")[0]), dict):
                hint = f'a topic name with a dot needs quotes, as in [topics."{name}.{head}"]'
                raise InvalidSettingError(f"{error} ({hint})") from None
            raise
    return parse_settings({key: v for key, v in given.items() if v != DEFAULT}, Settings())


def _given(table: object, heading: str) -> Json:
    if not isinstance(table, dict):
        raise InvalidSettingError(f"put its settings under a line {heading}")
    return dict(_flatten(table))


def _flatten(table: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys, because TOML parses an unquoted `retention.ms` as a nested table."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def make_plan(admin: AdminClient, wanted: Wanted) -> list[Step]:
    """Return the steps to take, with the defaults first and deletions last.

    Raises for any step that is known to be invalid, so that `apply` fails before its first change.
    """
    existing = [topic["name"] for topic in admin.topics()]
    hosts = sum(
        "logs" in node["roles"] and not node.get("leaving") for node in admin.status()["nodes"]
    )
    current = admin.defaults()
    change = wanted.defaults or parse_cluster_settings(current)
    defaults = ClusterSettings().changed(change.fields, change.texts)
    steps = [_difference("defaults", "", current, show_settings(defaults.fields, defaults.texts))]
    for name, change in wanted.topics.items():
        its_defaults = defaults.applying_to(name)
        if name in existing:
            steps.append(_alteration(admin.describe_topic(name), change, its_defaults, hosts))
        else:
            settings = its_defaults.for_topic(change.fields, min(_AUTO_REPLICAS, hosts))
            _check(name, settings, hosts)
            steps.append(Step("create", name, {}, show_settings(change.fields, change.kept_texts)))
    steps += [Step("delete", name, {}, {}) for name in existing if name not in wanted.topics]
    return [step for step in steps if step.after or step.action in ("create", "delete")]


def _alteration(description: Json, change: Change, defaults: ClusterSettings, hosts: int) -> Step:
    name, config = description["name"], description["config"]
    fields = {key: config[key] for key in _KEPT_UNLESS_GIVEN} | change.fields
    settings = defaults.for_topic(fields, min(_AUTO_REPLICAS, hosts))
    if settings.commit != config["commit"]:
        raise InvalidSettingError(
            f"{name!r} has commit={config['commit']}, which cannot be changed; use another name"
        )
    if settings.partitions < config["partitions"]:
        raise InvalidSettingError(
            f"{name!r} has {config['partitions']} partitions, and partitions cannot be removed; "
            f"the file asks for {settings.partitions}"
        )
    min_isr = _check(name, settings, hosts)
    shown = show_settings(asdict(settings) | {"min_isr": min_isr}, change.kept_texts)
    has_default_min_isr = config["min_isr"] == min(2, len(description["partitions"][0]["replicas"]))
    if settings.commit == "majority" or (settings.min_isr is None and has_default_min_isr):
        # The cluster derives min_isr from the replica count. Sending a value would pin it.
        shown["min_isr"] = config["min_isr"]
    return _difference("alter", name, config, shown)


def _difference(action: Literal["defaults", "alter"], name: str, now: Json, wanted: Json) -> Step:
    # A hint is shown only while it is set, and an older node does not show the newer settings.
    before = {key: now.get(key, _BUILT_IN.get(key, DEFAULT)) for key in wanted | now}
    after = {key: value for key in before if (value := wanted.get(key, DEFAULT)) != before[key]}
    return Step(action, name, {key: before[key] for key in after}, after)


def _check(name: str, settings: Settings, hosts: int) -> int:
    """Validate the settings, and return the `min_isr` that they lead to."""
    with _naming(repr(name)):
        settings.check()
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
    return min_isr


def carry_out(admin: AdminClient, step: Step) -> str | None:
    """Take the step, and return the cluster's warning about its topic, if there is one."""
    if step.action == "create":
        return admin.create_topic(step.topic, config=step.after).get("warning")
    if step.action == "alter":
        return admin.alter_topic(step.topic, step.after).get("warning")
    if step.action == "defaults":
        admin.alter_defaults(step.after)
    else:
        admin.delete_topic(step.topic)
    return None
