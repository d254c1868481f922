"""Loads a node's security settings: its TLS contexts, its users and the cluster secret."""

import secrets
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.security import tls
from tinylog_raft.security.reloading import Reloading
from tinylog_raft.security.users import Users

_SECRET_BYTES_MIN = 16


@dataclass(frozen=True, repr=False)
class Security:
    # Each new connection calls for its TLS context, and so gets the newest certificates.
    server_tls: Callable[[], ssl.SSLContext] | None = None
    client_tls: Callable[[], ssl.SSLContext] | None = None  # The node calls its peers with this.
    users: Users | None = None
    # A peer must know one of these. While the secret is being changed, the old one is the second.
    secrets: tuple[bytes, ...] = ()


UNSECURED = Security()


def load_security(
    *,
    tls_cert: str,
    tls_key: str,
    tls_ca: str,
    users_file: str,
    cluster_secret_file: str,
    old_cluster_secret_file: str = "",
) -> Security:
    paths = filter(None, (cluster_secret_file, old_cluster_secret_file))
    known = tuple(_read_secret(Path(path)) for path in paths)
    if users_file and not known:
        # A peer needs no password. Without a shared secret, use a random one, so that nobody can
        # connect as a peer.
        known = (secrets.token_bytes(32),)
    server_tls = client_tls = None
    if tls_cert:
        load = partial(tls.server_context, tls_cert, tls_key)
        server_tls = Reloading("certificate and its key", [tls_cert, tls_key], load)
        client_tls = Reloading("trusted CAs", [tls_ca], partial(tls.client_context, tls_ca))
    return Security(server_tls, client_tls, Users(Path(users_file)) if users_file else None, known)


def _read_secret(path: Path) -> bytes:
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise InvalidSettingError(f"cannot read {path}: {error.strerror}") from None
    if len(secret) < _SECRET_BYTES_MIN:
        raise InvalidSettingError(
            f"the secret in {path} is shorter than {_SECRET_BYTES_MIN} bytes; make one with "
            "`openssl rand -hex 32`"
        )
    return secret
