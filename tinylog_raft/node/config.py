"""A node's settings. A flag wins over a TINYLOG_* variable, which wins over the TOML file."""

import codecs
import difflib
import ipaddress
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from tinylog_raft.address import split_address
from tinylog_raft.errors import InvalidSettingError


class Config(msgspec.Struct, frozen=True, kw_only=True):
    data_dir: str
    listen: str = "127.0.0.1:9092"
    advertise: str = ""
    peers: tuple[str, ...] = ()
    auto_create_topics: bool = True
    insecure: bool = False
    runtime_dir: str = "/dev/shm"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def address(self) -> str:
        return self.advertise or self.listen


_NAMES = Config.__struct_fields__


def load_config(
    flags: Mapping[str, object], environment: Mapping[str, str], path: str | None
) -> Config:
    given = _read_file(Path(path)) if path else {}
    for name in _NAMES:
        if value := environment.get(f"TINYLOG_{name.upper()}"):
            given[name] = value
    given.update({name: value for name, value in flags.items() if value is not None})
    if isinstance(peers := given.get("peers"), str):
        given["peers"] = [peer.strip() for peer in peers.split(",") if peer.strip()]
    if not given.get("data_dir"):
        raise InvalidSettingError("say where to keep the data, with --data-dir")
    try:
        config = msgspec.convert(given, Config, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidSettingError(f"bad setting: {str(error).replace('$.', '')}") from None
    _check_addresses(config)
    return config


def _read_file(path: Path) -> dict[str, object]:
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        given = tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except OSError as error:
        raise InvalidSettingError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidSettingError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidSettingError(f"{path} is not valid TOML: {error}") from None
    for name in given:
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            hint = f"did you mean {close[0]}?" if close else "there are " + ", ".join(_NAMES)
            raise InvalidSettingError(f"{path}: there is no setting {name!r}; {hint}")
    for name in ("data_dir", "runtime_dir"):
        if isinstance(given.get(name), str) and given[name]:
            given[name] = str(path.parent / Path(given[name]).expanduser())
    return given


def _check_addresses(config: Config) -> None:
    try:
        listen_host, _ = split_address(config.listen)
        host, _ = split_address(config.address)
        for peer in config.peers:
            split_address(peer)
    except ValueError as error:
        raise InvalidSettingError(str(error)) from None
    if (ip := _as_ip(host)) and ip.is_unspecified:
        raise InvalidSettingError(
            f"nobody can connect to {config.address}; give --advertise an address that they can"
        )
    ip = _as_ip(listen_host)
    if not (config.insecure or listen_host == "localhost" or (ip and ip.is_loopback)):
        raise InvalidSettingError(
            f"anyone who can reach {config.listen} could read, write and delete everything; "
            "pass --insecure if that network is trusted"
        )
    if len(set(config.peers)) < len(config.peers):
        raise InvalidSettingError("--peers names an address twice")
    if config.peers and config.address not in config.peers:
        raise InvalidSettingError(f"--peers must include this node's own address, {config.address}")


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
