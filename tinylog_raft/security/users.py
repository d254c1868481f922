"""The users of a running node."""

import asyncio
import hashlib
import hmac
import logging
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tinylog_raft.errors import InvalidSettingError, UnavailableError
from tinylog_raft.security import users_file
from tinylog_raft.security.passwords import HASHES, ITERATIONS, SALT_BYTES, Verifier
from tinylog_raft.security.roles import UserRole
from tinylog_raft.security.users_file import User

logger = logging.getLogger(__name__)

WAITING_MAX = 1000  # This many waiting passwords take some seconds to hash.
_REREAD_S = 1.0
_PLAIN_CHECKED_BY = "SCRAM-SHA-256"


class Users:
    """Looks up users and checks their passwords.

    It rereads the users file at most once a second, and keeps the old users if the file is bad. It
    hashes a password on a thread, and remembers a correct one so that the next login is quick.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = users_file.read(path)
        self._users = users_file.parse(self._content, path)
        self._reread_at = time.monotonic() + _REREAD_S
        self._trouble = ""
        self._key = secrets.token_bytes(32)
        # This holds a quick, keyed hash of each password that was correct.
        self._accepted: dict[Verifier, bytes] = {}
        # There is one thread, so guessing passwords can take one core at most.
        self._hashing = ThreadPoolExecutor(1, "passwords")
        self._waiting = 0

    def find(self, name: str) -> User | None:
        if (now := time.monotonic()) >= self._reread_at:
            self._reread_at = now + _REREAD_S
            self._reread()
        return self._users.get(name)

    def role_now(self, logged_in: User) -> UserRole:
        """Return the user's present role.

        A login ends when its user is removed or gets another password.
        """
        user = self.find(logged_in.name)
        is_same = user is logged_in or (user and user.verifiers == logged_in.verifiers)
        return user.role if user and is_same else UserRole.ANYONE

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
        mechanism = _PLAIN_CHECKED_BY
        verifier = user.verifiers[mechanism] if user else self.decoy(name, mechanism)
        digest = hmac.digest(self._key, password, "sha256")

        def is_remembered() -> bool:
            return hmac.compare_digest(self._accepted.get(verifier, b""), digest)

        def check() -> bool:
            # Look in the cache again, because a client's first requests all queue here together.
            if not is_remembered() and verifier.accepts_password(password):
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

    def _reread(self) -> None:
        try:
            content = users_file.read(self._path)
            if content != self._content:
                self._users, self._content = users_file.parse(content, self._path), content
                logger.info("read %d users from %s", len(self._users), self._path)
            self._trouble = ""
        except InvalidSettingError as error:
            if str(error) != self._trouble:
                self._trouble = str(error)
                logger.warning("keeping the users as they were: %s", error)
