"""A node's settings. A flag wins over a TINYLOG_* variable, which wins over the TOML file."""

import contextlib
import ipaddress
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.metadata.state import NodeRole
from tinylog_raft.util.address import split_address
from tinylog_raft.util.toml_file import check_key, read_toml
from tinylog_raft.util.units import parse_duration, parse_size

ROLES: tuple[NodeRole, ...] = ("logs", "groups")


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """A node's settings. docs/configuration.md describes each one."""

    data_dir: str
    listen: str = "127.0.0.1:9092"
    advertise: str = ""
    external_listen: str = ""
    external_advertise: str = ""
    peers: tuple[str, ...] = ()
    roles: tuple[NodeRole, ...] = ROLES
    rack: str = ""
    rebuild_after: float = 600.0  # Seconds.
    move_rate: int = 16 << 20  # Bytes per second.
    auto_create_topics: bool = True
    tls_cert: str = ""
    tls_key: str = ""
    tls_ca: str = ""
    users_file: str = ""
    cluster_secret_file: str = ""
    old_cluster_secret_file: str = ""
    allowed_hosts: tuple[str, ...] = ()
    insecure: bool = False
    runtime_dir: str = "/dev/shm"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def address(self) -> str:
        return self.advertise or self.listen

    @property
    def external_address(self) -> str:
        """The advertised address of the second listener, or empty if there is none."""
        return self.external_advertise or self.external_listen

    @property
    def exposed(self) -> str | None:
        """The first non-loopback address that the node listens on, or None."""
        for address in filter(None, (self.listen, self.external_listen)):
            ip = _as_ip(host := _host_of(address))
            if not (host == "localhost" or (ip and ip.is_loopback)):
                return address
        return None


_NAMES = Config.__struct_fields__
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Config)}
_PATHS = (
    "data_dir",
    "runtime_dir",
    "tls_cert",
    "tls_key",
    "tls_ca",
    "users_file",
    "cluster_secret_file",
    "old_cluster_secret_file",
)
_ADDRESSES = ("listen", "advertise", "external_listen", "external_advertise")
_QUANTITIES: dict[str, Callable[[str], float]] = {
    "rebuild_after": parse_duration,
    "move_rate": parse_size,
}
_EXPECTED = {
    **dict.fromkeys(_PATHS, "a path"),
    **dict.fromkeys(_ADDRESSES, 'an address, such as "127.0.0.1:9092"'),
    **dict.fromkeys(("auto_create_topics", "insecure"), "true or false"),
    "peers": "a list of addresses",
    "allowed_hosts": "a list of host names",
    "roles": "logs, groups or both, as in logs,groups",
    "rack": "a name",
    "rebuild_after": "a duration above zero, such as 10m",
    "move_rate": "bytes a second, above zero, such as 32MiB",
    "log_level": "debug, info, warning or error",
}


def load_config(
    flags: Mapping[str, object], environment: Mapping[str, str], path: str | None
) -> Config:
    given = _read_file(Path(path)) if path else {}
    for name in _NAMES:
        if value := environment.get(f"TINYLOG_{name.upper()}"):
            given[name] = _parse(name, value, f"TINYLOG_{name.upper()}")
    for name, flag in flags.items():
        if flag is not None:
            given[name] = _parse(name, flag, "--" + name.replace("_", "-"))
    if not given.get("data_dir"):
        raise InvalidSettingError("say where to keep the data, with --data-dir")
    config = Config(**given)
    _check_addresses(config)
    _check_security(config)
    return config


def _parse(name: str, value: object, source: str) -> Any:
    refusal = InvalidSettingError(f"{source} cannot be {value!r}; it must be {_EXPECTED[name]}")
    if name in _QUANTITIES:
        with contextlib.suppress(ValueError):
            if (quantity := _QUANTITIES[name](str(value))) > 0:
                return quantity
        raise refusal
    if isinstance(value, str):
        if name in _PATHS:
            if "\0" in value:
                raise refusal
            return os.path.expanduser(value)
        if name in ("peers", "roles", "allowed_hosts"):
            value = [item.strip() for item in value.split(",") if item.strip()]
        else:
            value = value.strip().lower() if name == "log_level" else value.strip()
    if name == "roles" and not value:
        raise refusal
    try:
        return msgspec.convert(value, _TYPES[name], strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise refusal from None


def _read_file(path: Path) -> dict[str, Any]:
    given = read_toml(path)
    for name in given:
        check_key(path, name, _NAMES)
        given[name] = _parse(name, given[name], f"{path}: {name}")
        if name in _PATHS and given[name]:
            given[name] = str(path.parent / given[name])
    return {name: value for name, value in given.items() if value != ""}


def _check_addresses(config: Config) -> None:
    for address in (config.listen, *config.peers):
        _host_of(address)
    if config.external_advertise and not config.external_listen:
        raise InvalidSettingError("--external-advertise needs --external-listen")
    advertised = {"--advertise": config.address}
    if config.external_listen:
        _host_of(config.external_listen)
        advertised["--external-advertise"] = config.external_address
    for flag, address in advertised.items():
        if (ip := _as_ip(_host_of(address))) and ip.is_unspecified:
            raise InvalidSettingError(
                f"nobody can connect to {address}; give {flag} an address that others can reach"
            )
    if len(set(config.peers)) < len(config.peers):
        raise InvalidSettingError("--peers names an address twice")


def _check_security(config: Config) -> None:
    if config.exposed and not (config.insecure or config.users_file or config.cluster_secret_file):
        raise InvalidSettingError(
            f"anyone who can reach {config.exposed} could read, write and delete everything; give "
            "--users-file and --cluster-secret-file, or pass --insecure if that network is trusted"
        )
    if (
        config.users_file
        and not config.cluster_secret_file
        and set(config.peers) - {config.address}
    ):
        raise InvalidSettingError(
            "with --users-file, nodes must authenticate each other too; give each the same "
            "--cluster-secret-file"
        )
    if config.old_cluster_secret_file and not config.cluster_secret_file:
        raise InvalidSettingError("--old-cluster-secret-file needs --cluster-secret-file")
    if any(":" in host or "/" in host for host in config.allowed_hosts):
        raise InvalidSettingError("--allowed-hosts takes host names, with no scheme or port")
    if any((config.tls_cert, config.tls_key, config.tls_ca)) and not (
        config.tls_cert and config.tls_key
    ):
        raise InvalidSettingError(
            "TLS needs both --tls-cert and --tls-key; for no TLS, give neither, and no --tls-ca or "
            "TINYLOG_TLS_CA"
        )


def _host_of(address: str) -> str:
    try:
        host, _ = split_address(address)
        # A DNS look-up encodes the name like this, and would raise UnicodeError, not OSError.
        host.encode("idna")
    except UnicodeError:
        raise InvalidSettingError(f"{address!r} has no valid host name") from None
    except ValueError as error:
        raise InvalidSettingError(str(error)) from None
    return host


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
