"""The users of a running node."""

import asyncio
import hashlib
import hmac
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Protocol

from tinylog_raft.errors import UnavailableError
from tinylog_raft.security import users_file
from tinylog_raft.security.passwords import HASHES, ITERATIONS, SALT_BYTES, Verifier
from tinylog_raft.security.reloading import Reloading
from tinylog_raft.security.roles import UserRole
from tinylog_raft.security.users_file import User

WAITING_MAX = 1000  # This many waiting passwords take some seconds to hash.
_REMEMBERED_MAX = 1 << 14


class StoredUser(Protocol):
    @property
    def role(self) -> UserRole: ...
    @property
    def verifiers(self) -> Mapping[str, str]: ...


class Users:
    """Looks up users and checks their passwords.

    A user of the file comes before one of the cluster, so whoever runs a node can always log in.
    It hashes a password on a thread, and remembers a correct one so that the next login is quick.
    """

    def __init__(self, path: Path) -> None:
        self.in_file = Reloading("users", [str(path)], partial(users_file.load, path))
        # This returns None until the node knows the cluster's users.
        self.in_cluster: Callable[[], Mapping[str, StoredUser] | None] = dict
        self._parsed: dict[str, tuple[StoredUser, User]] = {}
        self._key = secrets.token_bytes(32)
        # This holds a quick, keyed hash of each password that was correct.
        self._accepted: dict[Verifier, bytes] = {}
        # There is one thread, so guessing passwords can take one core at most.
        self._hashing = ThreadPoolExecutor(1, "passwords")
        self._waiting = 0

    def find(self, name: str) -> User | None:
        """Raise UnavailableError if the node cannot tell yet. Clients give up on a refusal."""
        if user := self.in_file().get(name):
            return user
        if (in_cluster := self.in_cluster()) is None:
            raise UnavailableError("this node has yet to learn the cluster's users; try again")
        return self._user_of(name, in_cluster[name]) if name in in_cluster else None

    def all(self) -> list[User]:
        stored = {
            name: self._user_of(name, user) for name, user in (self.in_cluster() or {}).items()
        }
        return [user for _, user in sorted((stored | self.in_file()).items())]

    def role_now(self, logged_in: User) -> UserRole | None:
        """Return the user's present role, or None if it was removed or has another password."""
        user = self.in_file().get(logged_in.name)
        if user is None and (stored := (self.in_cluster() or {}).get(logged_in.name)):
            user = self._user_of(logged_in.name, stored)
        if user is logged_in:
            return user.role
        return user.role if user and logged_in.verifiers.items() <= user.verifiers.items() else None

    def decoy(self, name: str, mechanism: str) -> Verifier:
        """Return a verifier that accepts nothing, so that an unknown name looks like a wrong
        password.
        """
        seed = f"{mechanism} {name}".encode(errors="replace")
        salt = hmac.digest(self._key, seed, "sha256")[:SALT_BYTES]
        key = secrets.token_bytes(hashlib.new(HASHES[mechanism]).digest_size)
        return Verifier(HASHES[mechanism], ITERATIONS, salt, key, key)

    async def log_in(self, name: str, password: bytes) -> User | None:
        """Return the user, or None if the name or the password is wrong.

        Raise UnavailableError if too many passwords are waiting to be checked.
        """
        user = self.find(name)
        # Kafka's API sets each mechanism's password by itself, and the newest one counts.
        verifier = [*user.verifiers.values()][-1] if user else self.decoy(name, [*HASHES][-1])
        digest = hmac.digest(self._key, password, "sha256")

        def is_remembered() -> bool:
            return hmac.compare_digest(self._accepted.get(verifier, b""), digest)

        def check() -> bool:
            # Look in the cache again, because a client's first requests all queue here together.
            if not is_remembered() and verifier.accepts_password(password):
                if len(self._accepted) >= _REMEMBERED_MAX:
                    self._accepted.clear()
                self._accepted[verifier] = digest
            return is_remembered()

        if is_remembered():
            return user
        if self._waiting >= WAITING_MAX:
            raise UnavailableError("too many passwords are waiting to be checked; try again")
        self._waiting += 1
        try:
            is_right = await asyncio.get_running_loop().run_in_executor(self._hashing, check)
        finally:
            self._waiting -= 1
        return user if is_right else None

    def _user_of(self, name: str, stored: StoredUser) -> User:
        """Each request looks its user up, so this parses one only when it has changed."""
        known = self._parsed.get(name)
        if known is None or known[0] is not stored:
            if len(self._parsed) >= _REMEMBERED_MAX:
                self._parsed.clear()
            texts = stored.verifiers.items()
            verifiers = {key: Verifier.from_text(text, HASHES[key]) for key, text in texts}
            known = self._parsed[name] = stored, User(name, stored.role, verifiers)
        return known[1]
