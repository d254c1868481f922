"""The TOML file that describes a cluster on Kubernetes."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.util.toml_file import check_key, read_toml


def _text(pattern: str, longest: int = 253) -> msgspec.Meta:
    return msgspec.Meta(pattern=rf"\A(?:{pattern})\Z", max_length=longest)


_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DottedName = Annotated[str, _text(rf"{_LABEL}(?:\.{_LABEL})*")]
# A unit is required: Kubernetes reads a bare 10 as ten bytes, and 512m as half of one.
_Size = Annotated[str, _text(r"[1-9][0-9]*(?:\.[0-9]+)?[MGT]i?")]


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    image: Annotated[str, _text(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*", 1000)]
    # A StatefulSet adds eleven characters to its name, in a label of at most 63.
    name: Annotated[str, _text(f"(?=[a-z]){_LABEL}", 52)] = "tinylog"
    namespace: Annotated[str, _text(_LABEL, 63)] = "default"
    nodes: Annotated[int, msgspec.Meta(ge=1, le=99)] = 3
    port: Annotated[int, msgspec.Meta(ge=1024, le=65535)] = 9092
    storage: _Size = "10Gi"
    storage_class: _DottedName | None = None
    cpu: Annotated[str, _text(r"[0-9]+m|[0-9]+(?:\.[0-9]{1,3})?")] = "500m"
    memory: _Size = "512Mi"
    anti_affinity: Literal["required", "preferred"] = "required"
    cluster_domain: _DottedName = "cluster.local"
    auth_secret: _DottedName | None = None
    tls_secret: _DottedName | None = None
    insecure: bool = False
    settings: dict[str, str | int | float | bool] = {}


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Spec)}
_EXPECTED = {
    "image": 'an image, such as "tinylog:0.1.0"',
    "name": "up to 52 lower-case letters, digits and '-', beginning with a letter",
    "namespace": "up to 63 lower-case letters, digits and '-'",
    "nodes": "a number from 1 to 99",
    "port": "a number from 1024 to 65535",
    **dict.fromkeys(("storage", "memory"), 'a size, such as "512Mi" or "10Gi"'),
    **dict.fromkeys(
        ("storage_class", "cluster_domain", "auth_secret", "tls_secret"),
        "a name of lower-case letters, digits, '-' and '.'",
    ),
    "cpu": 'a number of cores, such as 2 or "500m"',
    "anti_affinity": '"required" or "preferred"',
    "insecure": "true or false",
    "settings": "a table, [settings], of texts, numbers and booleans",
}
_SET_BY_MANIFESTS = re.compile(
    "data_dir|runtime_dir|listen|advertise|peers|insecure|tls_.*|users_file|cluster_secret_file"
)


def read_spec(path: Path) -> Spec:
    given = {key: _parse(path, key, value) for key, value in read_toml(path).items()}
    if "image" not in given:
        raise InvalidSettingError(f'{path} names no image; add a line like image = "tinylog:0.1.0"')
    spec = Spec(**given)
    for key in spec.settings:
        if key in _TYPES:
            raise InvalidSettingError(f"{path}: move {key} above the line [settings]")
        if _SET_BY_MANIFESTS.fullmatch(key):
            raise InvalidSettingError(f"{path}: the manifests set {key}; leave it out")
    if not (spec.auth_secret or spec.insecure):
        raise InvalidSettingError(
            f"{path}: any pod could read, write and delete everything; name an auth_secret, "
            "or set insecure = true if the network is trusted"
        )
    return spec


def _parse(path: Path, key: str, value: object) -> Any:
    check_key(path, key, _TYPES)
    try:
        given = str(value).strip() if key == "cpu" or isinstance(value, str) else value
        return msgspec.convert(given, _TYPES[key], strict=False)
    except msgspec.ValidationError:
        raise InvalidSettingError(
            f"{path}: {key} cannot be {value!r}; it must be {_EXPECTED[key]}"
        ) from None
