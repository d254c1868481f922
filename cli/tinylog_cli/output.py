"""Printing. Results go to stdout and remarks to stderr, always as plain text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from tinylog_raft.errors import TinylogError


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot send escape sequences to the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_line(text: str = "") -> None:
    click.echo(printable(text))


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Rows are never wrapped or cut, so `grep` and `awk` can read them."""
    cells = [[printable(_cell(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_columns(rows: Iterable[Mapping[str, object]], columns: list[str]) -> None:
    heading = [column.upper() for column in columns]
    print_table([heading, *([row[column] for column in columns] for row in rows)])


def confirm(action: str) -> None:
    if sys.stdin is None or not sys.stdin.isatty():
        raise click.UsageError(f"There is no terminal to ask on; pass --force to {action}.")
    if not click.confirm(printable(f"Really {action}?"), err=True):
        raise TinylogError("nothing was changed")


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    return "-" if value is None else str(value)
