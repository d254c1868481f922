"""Names files on a local disk, in an object store or in a zip file, all in the manner of `Path`."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pyarrow import fs

from tinylog_raft.errors import TinylogError
from tinylog_raft.util import files

_BUFFER_BYTES = 8 << 20  # Each read from an object store is a request.
_S3_SETTINGS = {
    "access_key": ["AWS_ACCESS_KEY_ID"],
    "secret_key": ["AWS_SECRET_ACCESS_KEY"],
    "session_token": ["AWS_SESSION_TOKEN"],
    "region": ["AWS_DEFAULT_REGION", "AWS_REGION"],
    "endpoint_override": ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"],
}


@dataclass(frozen=True)
class Remote:
    """An object or a prefix in an object store. It carries the driver's settings to executors."""

    scheme: str
    key: str  # This begins with the bucket.
    store: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0])

    def resolve(self) -> Self:
        return self

    def exists(self) -> bool:
        return bool(self.store.get_file_info(self.key).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.store.get_file_info(self.key).is_file)

    def is_dir(self) -> bool:
        return bool(self.store.get_file_info(self.key).type == fs.FileType.Directory)

    def iterdir(self) -> list[Self]:
        found = self.store.get_file_info(fs.FileSelector(self.key, allow_not_found=True))
        return [replace(self, key=info.path) for info in found]

    def open(self, mode: str) -> Any:
        if mode == "rb":
            return io.BufferedReader(self.store.open_input_file(self.key), _BUFFER_BYTES)
        return self.store.open_output_stream(self.key, compression=None)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self.store.delete_file(self.key)


Place = Path | Remote


@dataclass(frozen=True)
class Zipped:
    """A file inside a zip file."""

    archive: Place
    member: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.member}"

    def resolve(self) -> Self:
        return replace(self, archive=self.archive.resolve())

    @contextmanager
    def open(self, mode: str) -> Iterator[Any]:
        with self.archive.open(mode) as file, zipfile.ZipFile(file) as archive:
            try:
                member = archive.open(self.member)
            except (RuntimeError, NotImplementedError) as error:
                raise zipfile.BadZipFile(error) from None  # It has a password or a rare method.
            with member:
                yield member


Source = Place | Zipped


def locate(text: str) -> Place:
    """Return the place that a path or a URL names."""
    scheme, is_url, key = text.partition("://")
    if not is_url or not scheme.isalnum():
        return Path(text)
    key = key.rstrip("/")
    if scheme != "s3" or not key:
        raise ValueError(f"{text!r} is not a path or s3://BUCKET/KEY; mount other storage")
    settings = {
        setting: os.environ[name]
        for setting, names in _S3_SETTINGS.items()
        for name in names
        if os.environ.get(name)
    }
    return Remote(scheme, key, fs.S3FileSystem(**settings))


def pure(place: Source) -> PurePosixPath:
    return PurePosixPath(str(place))


def size_of(place: Source) -> int:
    """Return the bytes that the file takes where it is stored."""
    if isinstance(place, Zipped):
        return size_of(place.archive)
    if isinstance(place, Remote):
        return int(place.store.get_file_info(place.key).size)
    return place.stat().st_size


def entries(directory: Place) -> list[Place]:
    found: list[Place] = [*directory.iterdir()]
    return sorted(found, key=lambda path: path.name)


def files_under(directory: Place) -> list[Place]:
    if isinstance(directory, Path):
        return [file for file in sorted(directory.rglob("*")) if not file.is_dir()]
    found = directory.store.get_file_info(fs.FileSelector(directory.key, recursive=True))
    paths = sorted((info.path for info in found if info.is_file), key=PurePosixPath)
    return [replace(directory, key=path) for path in paths]


def members_of(archive: Place) -> list[Zipped]:
    try:
        with archive.open("rb") as file, zipfile.ZipFile(file) as listed:
            names = sorted(info.filename for info in listed.infolist() if not info.is_dir())
    except zipfile.BadZipFile as error:
        raise TinylogError(f"{archive}: it is damaged or cut short ({error})") from None
    return [Zipped(archive, name) for name in names]


def make_directory(directory: Place) -> None:
    """Create a local directory durably. An object store needs none."""
    if isinstance(directory, Path):
        missing = [path for path in (directory, *directory.parents) if not path.exists()]
        directory.mkdir(parents=True, exist_ok=True)
        for path in missing:
            files.sync(path.parent)


def put_in_place(draft: Place, path: Place) -> None:
    """Move a finished draft to `path`. A reader sees either the old file there or the new one."""
    if isinstance(draft, Path) and isinstance(path, Path):
        files.sync(draft)
        files.put_in_place(draft, path)
    elif isinstance(draft, Remote) and isinstance(path, Remote):
        path.store.move(draft.key, path.key)


@contextmanager
def replacing(path: Place) -> Iterator[Any]:
    """Open a file to write, which takes the place of `path` if the block ends without an error."""
    draft = path.parent / f".{path.name}.{os.urandom(4).hex()}.draft"
    try:
        with draft.open("wb") as file:
            yield file
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)
