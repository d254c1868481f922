"""Reads and edits the users file, which is TOML with a table for each user.

No error quotes a value from the file.
"""

import fcntl
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.security.passwords import HASHES, Verifier
from tinylog_raft.security.roles import USER_ROLES, UserRole
from tinylog_raft.util.files import opened, put_in_place, synced_file

PASSWORD_BYTES_MAX = 1024

# A name has no character that is special in SCRAM or in HTTP Basic.
_NAME = re.compile(r"[A-Za-z0-9._@+-]{1,128}")
_HEADING = "# tinylog's users. Edit them with `tinylog user`.\n"


class User(NamedTuple):
    name: str
    role: UserRole
    verifiers: dict[str, Verifier]  # By SCRAM mechanism. A user of the file has each.


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidSettingError("a user's name is 1 to 128 letters, digits and . _ @ + -")


def check_password(password: bytes) -> None:
    is_text = password.decode(errors="replace").encode() == password
    if not (is_text and 0 < len(password) <= PASSWORD_BYTES_MAX) or b"\0" in password:
        raise InvalidSettingError(
            f"a password is 1 to {PASSWORD_BYTES_MAX} bytes of UTF-8 text, with no NUL"
        )


def hash_password(password: bytes) -> dict[str, Verifier]:
    check_password(password)
    return {mechanism: Verifier.of(password, name) for mechanism, name in HASHES.items()}


def load(path: Path) -> dict[str, User]:
    return _parse(_read(path), path)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        hint = "; `tinylog user add` makes it" if isinstance(error, FileNotFoundError) else ""
        raise InvalidSettingError(f"cannot read {path}: {error.strerror}{hint}") from None


def _parse(content: bytes, path: Path) -> dict[str, User]:
    try:
        tables = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise InvalidSettingError(
            f"{path} is not a users file; make one with `tinylog user add`"
        ) from None
    users = {}
    for number, (name, table) in enumerate(tables.items(), 1):
        try:
            check_name(name)
            verifiers = {
                mechanism: Verifier.from_text(table[mechanism], hash_name)
                for mechanism, hash_name in HASHES.items()
            }
            users[name] = User(name, USER_ROLES[USER_ROLES.index(table["role"])], verifiers)
        except (InvalidSettingError, KeyError, TypeError, ValueError):
            raise InvalidSettingError(
                f"entry {number} of {path} is not a user with a role and a hashed password; "
                "delete it, and use `tinylog user add`"
            ) from None
    return users


@contextmanager
def editing(path: Path) -> Iterator[dict[str, User]]:
    """Yield the users for the caller to change, and then save them.

    A lock admits one editor at a time. The file is replaced atomically, so a node never sees half
    of it. A missing file has no users.
    """
    path = path.resolve()
    with opened(path.parent) as directory:
        fcntl.flock(directory, fcntl.LOCK_EX)
        users = load(path) if path.exists() else {}
        yield users
        _replace(path, _HEADING + "".join(map(_table, users.values())))


def _table(user: User) -> str:
    hashes = (f'{name} = "{verifier.to_text()}"\n' for name, verifier in user.verifiers.items())
    return f'\n["{user.name}"]\nrole = "{user.role}"\n' + "".join(hashes)


def _replace(path: Path, text: str) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with synced_file(descriptor) as file:
            # Keep the old mode and owner, so that the node can still read the file.
            with suppress(FileNotFoundError, PermissionError):
                old = path.stat()
                os.fchmod(descriptor, old.st_mode)
                os.fchown(descriptor, old.st_uid, old.st_gid)
            file.write(text.encode())
        put_in_place(Path(draft), path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
