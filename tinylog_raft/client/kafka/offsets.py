"""The ways to say which offsets of a partition to read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Between:
    first: int | None = None  # None means the log start, wherever retention has left it.
    until: int | None = None


@dataclass(frozen=True)
class FromEnd:
    count: int


@dataclass(frozen=True)
class Since:
    timestamp: int


Selection = Between | FromEnd | Since
