"""A table of results, for the terminal and the report alike."""

from typing import NamedTuple


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    label_columns: int  # The columns after these hold figures.


def figure(value: float | None) -> str:
    """Format a number with three significant digits, or with all the digits of its whole part."""
    if value is None:
        return "-"
    decimals = 0 if value >= 100 or not value else 1 if value >= 10 else 2 if value >= 1 else 3
    return f"{value:,.{decimals}f}"
