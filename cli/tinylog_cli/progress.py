"""A progress line that is updated in place. It is shown only if stderr is a terminal."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from tinylog_cli.output import printable

_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    shown = ""

    def show(text: str) -> None:
        nonlocal shown
        if text != shown and sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            click.echo(_CLEAR_LINE + printable(text)[:width], nl=False, err=True)
            shown = text

    try:
        yield show
    finally:
        show("")
