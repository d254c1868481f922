"""Splits delimited text into cells, and works out its delimiter."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from tinylog_raft.spark.pipeline.files.rows import FileError, without_end
from tinylog_raft.spark.pipeline.files.text import LINE_LENGTH_MAX

Line = tuple[int, str]

_DELIMITERS = ",;\t|"


class Cells(NamedTuple):
    line: int
    text: str
    cells: list[str]
    problem: str | None = None

    @property
    def lines(self) -> int:
        return len(re.findall(r"\r\n|\r|\n", without_end(self.text))) + 1

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def split(
    lines: Iterable[Line],
    delimiter: str,
    is_spaced: bool = False,
    has_quotes: bool = True,
    on_empty: Callable[[Line], None] = lambda _: None,
) -> Iterator[Cells]:
    """Yield all rows but the empty ones. A quote that is not closed spoils only its own line."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_LENGTH_MAX))
    source = iter(lines)
    again: deque[Line] = deque()
    taken: list[Line] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(source, None)):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(
                feed(),
                delimiter=delimiter,
                skipinitialspace=is_spaced,
                strict=True,
                quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
            ):
                if any(map(str.strip, cells)):
                    yield Cells(taken[0][0], "".join([text for _, text in taken]), cells)
                else:
                    on_empty(taken[0])
                taken.clear()
            return
        except csv.Error:
            problem = "a quote is not closed, or one inside a quoted value is not doubled"
            problem += " (if quotes are plain text in this file, pass --no-quotes)"
            yield Cells(*taken[0], [], problem)
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def usual_width(rows: Sequence[Cells]) -> int:
    """Return the most common number of cells. A tie goes to the wider, since titles are narrow."""
    widths = Counter(len(row.cells) for row in rows if not row.problem)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_delimiter(head: Sequence[Line], preferred: str | None) -> str:
    """Choose the delimiter that splits the most rows into the same number of cells.

    Of two such delimiters, choose the one whose table begins higher up.
    """
    scores = {}
    for delimiter in _DELIMITERS:
        rows = list(dropwhile(lambda row: len(row.cells) < 2, split(head, delimiter, True)))
        if rows:
            width = usual_width([row for row in rows if len(row.cells) > 1])
            # Score by lines. Otherwise a wrong delimiter would gain by splitting a row at a quoted
            # line break.
            fit = sum(row.lines * (2 if len(row.cells) == width else -1) for row in rows)
            scores[delimiter] = (fit, -rows[0].line)
    top = max(scores.values(), default=None)
    best = [delimiter for delimiter, score in scores.items() if score == top]
    if not best or preferred in best:
        return preferred or ","
    if len(best) > 1:
        # A comma turns up in names and numbers; the others hardly ever do.
        others = [delimiter for delimiter in best if delimiter != ","]
        widths = {d: usual_width(list(split(head, d, is_spaced=True))) for d in best}
        if len(others) > 1 or widths[others[0]] <= widths[","]:
            choices = " or ".join(map(repr, best))
            raise FileError(f"its delimiter could be {choices}; pass --delimiter")
        return others[0]
    return best[0]
