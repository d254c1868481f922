"""Loads a node's security settings: its TLS contexts, its users and the cluster secret."""

import secrets
import ssl
from dataclasses import dataclass
from pathlib import Path

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.security import tls
from tinylog_raft.security.users import Users

_SECRET_BYTES_MIN = 16


@dataclass(frozen=True, repr=False)
class Security:
    server_tls: ssl.SSLContext | None = None
    client_tls: ssl.SSLContext | None = None  # The node calls its peers with this.
    users: Users | None = None
    secret: bytes | None = None


UNSECURED = Security()


def load_security(
    *, tls_cert: str, tls_key: str, tls_ca: str, users_file: str, cluster_secret_file: str
) -> Security:
    secret = None
    if cluster_secret_file:
        secret = _read_secret(Path(cluster_secret_file))
    elif users_file:
        # A peer needs no password. Without a shared secret, use a random one, so that nobody can
        # connect as a peer.
        secret = secrets.token_bytes(32)
    return Security(
        server_tls=tls.server_context(tls_cert, tls_key) if tls_cert else None,
        client_tls=tls.client_context(tls_ca) if tls_cert else None,
        users=Users(Path(users_file)) if users_file else None,
        secret=secret,
    )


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
