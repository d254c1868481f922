"""Keeps two jobs from using the same directory."""

import fcntl
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.storage import Place, make_directory
from tinylog_raft.util.files import opened

_OWNER = "_owner"


@contextmanager
def held(directory: Place) -> Iterator[Callable[[], None]]:
    """Create the directory and take it. Give a function that raises an error if it is lost.

    A local directory is locked until the process ends, however that ends. An object store has no
    such locks, so there the newest job takes the directory over.
    """
    make_directory(directory)
    if isinstance(directory, Path):
        with opened(directory) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TinylogError(f"another job is using {directory}; stop it first") from None
            yield lambda: None
        return

    def check() -> None:
        with (directory / _OWNER).open("rb") as file:
            if file.read() != token:
                raise TinylogError(f"a newer job has taken over {directory}")

    token = uuid.uuid4().hex.encode()
    with (directory / _OWNER).open("wb") as file:
        file.write(token)
    yield check
