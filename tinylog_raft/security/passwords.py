"""Stores a password as a SCRAM verifier (RFC 5802), which can also check a plain password."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Self

HASHES = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
ITERATIONS = 16_384  # This is the most that Kafka allows, so every client copes with it.
ITERATIONS_MIN = 4096
SALT_BYTES = 16

_BASE64 = "([A-Za-z0-9+/]+={0,2})"
_TEXT = re.compile(rf"([1-9][0-9]{{3,5}}):{_BASE64}\${_BASE64}:{_BASE64}")


@dataclass(frozen=True, repr=False)
class Verifier:
    """The salted keys that are stored in place of a password, for one SCRAM mechanism."""

    hash_name: str
    iterations: int
    salt: bytes
    stored_key: bytes
    server_key: bytes

    @classmethod
    def of(cls, password: bytes, hash_name: str) -> Self:
        salt = secrets.token_bytes(SALT_BYTES)
        salted = hashlib.pbkdf2_hmac(hash_name, password, salt, ITERATIONS)
        return cls.of_salted(salted, hash_name, salt, ITERATIONS)

    @classmethod
    def of_salted(cls, salted: bytes, hash_name: str, salt: bytes, iterations: int) -> Self:
        client_key, server_key = _keys(salted, hash_name)
        stored_key = hashlib.new(hash_name, client_key).digest()
        return cls(hash_name, iterations, salt, stored_key, server_key)

    @classmethod
    def from_text(cls, text: str, hash_name: str) -> Self:
        """Parse the result of `to_text`, or raise ValueError."""
        if match := _TEXT.fullmatch(text):
            salt, stored_key, server_key = map(b64decode, match.groups()[1:])
            if len(stored_key) == len(server_key) == hashlib.new(hash_name).digest_size:
                return cls(hash_name, int(match[1]), salt, stored_key, server_key)
        raise ValueError("not a password's hash")

    def to_text(self) -> str:
        """Format the verifier as in RFC 5803."""
        parts = (b64encode(part).decode() for part in (self.salt, self.stored_key, self.server_key))
        return "{}:{}${}:{}".format(self.iterations, *parts)

    def accepts_key(self, client_key: bytes) -> bool:
        digest = hashlib.new(self.hash_name, client_key).digest()
        return hmac.compare_digest(digest, self.stored_key)

    def accepts_password(self, password: bytes) -> bool:
        """Check a plain password. This is slow on purpose, so keep it off the event loop."""
        client_key, _ = derive_keys(password, self.hash_name, self.salt, self.iterations)
        return self.accepts_key(client_key)


def derive_keys(
    password: bytes, hash_name: str, salt: bytes, iterations: int
) -> tuple[bytes, bytes]:
    """Return the client key and the server key. As in Kafka, the password is not normalised."""
    return _keys(hashlib.pbkdf2_hmac(hash_name, password, salt, iterations), hash_name)


def _keys(salted: bytes, hash_name: str) -> tuple[bytes, bytes]:
    return (
        hmac.digest(salted, b"Client Key", hash_name),
        hmac.digest(salted, b"Server Key", hash_name),
    )
