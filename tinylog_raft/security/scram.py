"""Both sides of SCRAM (RFC 5802), without channel binding, which Kafka's clients lack too."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode

from tinylog_raft.security.passwords import HASHES, ITERATIONS_MIN, Verifier, derive_keys

_NONCE = rb"([!-+\--~]+)"
_BASE64 = rb"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"
_EXTENSIONS = rb"(?:,[A-Za-z]+=[^,]*)*"
_CLIENT_FIRST = re.compile(rb"([ny],(?:a=([^,]+))?,)(n=([^,]+),r=%b%b)" % (_NONCE, _EXTENSIONS))
_SERVER_FIRST = re.compile(rb"r=%b,s=%b,i=([1-9][0-9]{3,5})" % (_NONCE, _BASE64))
_CLIENT_FINAL = re.compile(rb"(c=%b,r=%b%b),p=%b" % (_BASE64, _NONCE, _EXTENSIONS, _BASE64))


class ScramError(Exception):
    """A message is malformed, or its proof is wrong."""


class ScramServer:
    def __init__(self, client_first: bytes) -> None:
        match = _CLIENT_FIRST.fullmatch(client_first)
        if not match or match[2] not in (None, match[4]):  # A user may not ask to act as another.
            raise ScramError
        self._header, _, self._transcript, name, self._client_nonce = match.groups()
        self.name = name.decode(errors="replace")

    def challenge(self, verifier: Verifier) -> bytes:
        self._verifier = verifier
        self._nonce = self._client_nonce + _new_nonce()
        first = b"r=%b,s=%b,i=%d" % (self._nonce, b64encode(verifier.salt), verifier.iterations)
        self._transcript += b"," + first
        return first

    def finish(self, client_final: bytes) -> bytes:
        match, verifier = _CLIENT_FINAL.fullmatch(client_final), self._verifier
        if not match or b64decode(match[2]) != self._header:
            raise ScramError
        # Before 2.6.1, librdkafka puts its own nonce in front once more.
        if match[3] not in (self._nonce, self._client_nonce + self._nonce):
            raise ScramError
        transcript = self._transcript + b"," + match[1]
        signature = hmac.digest(verifier.stored_key, transcript, verifier.hash_name)
        if not verifier.accepts_key(_xor(b64decode(match[4]), signature)):
            raise ScramError
        return b"v=" + b64encode(hmac.digest(verifier.server_key, transcript, verifier.hash_name))


class ScramClient:
    def __init__(self, mechanism: str, name: str, password: bytes) -> None:
        self._hash_name = HASHES[mechanism]
        self._password = password
        self._nonce = _new_nonce()
        escaped = name.replace("=", "=3D").replace(",", "=2C").encode(errors="surrogateescape")
        self._transcript = b"n=%b,r=%b" % (escaped, self._nonce)
        self.first = b"n,," + self._transcript

    def prove(self, server_first: bytes) -> bytes:
        match, hash_name = _SERVER_FIRST.fullmatch(server_first), self._hash_name
        if not match or not match[1].startswith(self._nonce) or int(match[3]) < ITERATIONS_MIN:
            raise ScramError
        key, server_key = derive_keys(self._password, hash_name, b64decode(match[2]), int(match[3]))
        final = b"c=biws,r=" + match[1]
        transcript = b",".join([self._transcript, server_first, final])
        self._expected = b"v=" + b64encode(hmac.digest(server_key, transcript, hash_name))
        signature = hmac.digest(hashlib.new(hash_name, key).digest(), transcript, hash_name)
        return final + b",p=" + b64encode(_xor(key, signature))

    def check(self, server_final: bytes) -> None:
        if not hmac.compare_digest(server_final, self._expected):
            raise ScramError


def _new_nonce() -> bytes:
    return secrets.token_hex(18).encode()


def _xor(one: bytes, other: bytes) -> bytes:
    if len(one) != len(other):
        raise ScramError
    return bytes(a ^ b for a, b in zip(one, other, strict=True))
