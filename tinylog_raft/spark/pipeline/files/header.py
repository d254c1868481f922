"""Decides which row of a table is its header."""

import re
from collections import Counter
from collections.abc import Sequence

from tinylog_raft.spark.pipeline.files.cells import Cells, usual_width
from tinylog_raft.spark.pipeline.files.rows import FileError, Remark, excerpt

_FIGURE = re.compile(r"\s*[-+]?[0-9][-0-9.,:/ TZ+]*")  # This matches a number or a date.
_PERIOD = re.compile(
    r"\s*((1[89]|2[01])[0-9]{2}([-/][0-9]{1,2}){0,2}|([0-9]{1,2}/){2}[0-9]{2,4})\s*"
)
_ADDRESS = re.compile(r"\s*(\S+@\S+\.\w+|https?://\S+)\s*")
_ADVICE = "pass --header-line N, or --columns if it has no header"


def find_header(sample: Sequence[Cells], remark: Remark) -> Cells:
    """Return the first row, or the one below a title.

    When in doubt, raise an error that asks the user, because a wrong guess would lose a row.
    """
    is_table = any(len(row.filled) > 1 for row in sample)
    titles = 0
    while is_table and not sample[titles].problem and len(sample[titles].filled) == 1:
        titles += 1
    first, header, below = sample[0], sample[titles], sample[titles + 1 :]
    if titles:
        last = sample[titles - 1]
        stands_apart = header.line > last.line + 1 or last.text.startswith("#")
        is_padded = len(last.cells) == len(header.cells) > 2
        has_figures = any(map(_figures, below))
        if _values_in(header, below) or not (stands_apart or is_padded or has_figures):
            if len(first.cells) == usual_width(sample) == 2 and not first.cells[0].strip():
                return first  # The table has an index and one column.
            if usual_width(sample) == len(first.cells) == 1:
                return first  # The table has one column, and a bad row.
            raise FileError(
                f"line {first.line} ({excerpt(first.filled[0])}) could be a title or the header; "
                + _ADVICE
            )
    if values := _values_in(header, below):
        raise FileError(
            f"line {header.line} has {excerpt(values[0])} where a column's name belongs; {_ADVICE}"
        )
    if below and (_names_more(below[0], header, below[1:]) or _stands_apart(header, below)):
        raise FileError(
            f"line {header.line} looks like a title or names of groups, above a header on line "
            f"{below[0].line}; pass --header-line N to say which is the header"
        )
    if titles:
        remark(
            f"the header is on line {header.line}; {excerpt(first.filled[0])} above it is left out"
        )
    return header


def _values_in(header: Cells, below: Sequence[Cells]) -> list[str]:
    """Return the cells that look like data and not like names.

    Years or dates are names if they stand above other values, as in `country,2019,2020`.
    """
    figures = _figures(header)
    under = [
        cell
        for row in below
        for name, cell in zip(header.cells, row.cells, strict=False)
        if name in figures and cell.strip()
    ]
    if (
        len(figures) > 1
        and all(map(_PERIOD.fullmatch, figures))
        and figures in (sorted(figures, key=_order), sorted(figures, key=_order, reverse=True))
        and 2 * sum(1 for cell in under if _PERIOD.fullmatch(cell)) < len(under)
    ):
        figures = []
    return figures or list(filter(_ADDRESS.fullmatch, header.cells))


def _order(period: str) -> list[int]:
    return list(map(int, re.findall("[0-9]+", period)))


def _names_more(row: Cells, header: Cells, below: Sequence[Cells]) -> bool:
    is_fuller = len(row.filled) > len(header.filled) + (header.cells[:1] == [""])
    is_unlike_data = any(map(_figures, below)) or len(row.cells) > len(header.cells)
    return (
        is_fuller
        and is_unlike_data
        and not _values_in(row, below)
        and len(row.cells) == usual_width(below)
    )


def _stands_apart(header: Cells, below: Sequence[Cells]) -> bool:
    """Tell whether the row is a title that is as wide as its table.

    Only a blank line below it, or a comment sign, shows that.
    """
    if len(below) < 2 or _figures(below[0]):
        return False
    if len(header.cells) > 1 and not any(map(_figures, below)):
        return False
    has_gap = below[0].line > header.line + 1 and below[1].line == below[0].line + 1
    return has_gap or header.text.startswith("# ")


def names_in(header: Cells) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    names = [name or f"column{at}" for at, name in enumerate(names, 1)]
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise FileError(
            f"line {header.line} names {times} columns {excerpt(name)}; "
            f"rename them, or pass --header-line {header.line} with --columns"
        )
    return names


def remark_on_units(rows: Sequence[Cells], remark: Remark) -> None:
    if len(rows) < 3 or rows[0].problem or re.search("[0-9]", rows[0].text):
        return
    if all(map(_figures, rows[1:])):
        remark(f"line {rows[0].line} looks like units or a second header, and is read as a row")


def _figures(row: Cells) -> list[str]:
    return list(filter(_FIGURE.fullmatch, row.cells))
