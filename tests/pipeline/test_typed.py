"""The types that `load` gives to text. No Spark and no cluster."""

import json

import pytest

from tinylog_raft.spark.pipeline.typed import Evidence, Typer, Typing, infer, parse_schema


def typed(cells, **choices):
    """Return a column's values as JSON text, and the notices."""
    typing, remarks = Typing(infer_types=True, **choices), []
    rows = [json.dumps({"x": cell}).encode() for cell in cells]
    evidence = Evidence(typing)
    for row in rows:
        evidence.add(row)
    typer = Typer(typing, infer([evidence.examples], typing, remarks.append))
    return [typer.apply(row)[0].decode()[5:-1] for row in rows], " ".join(remarks)


@pytest.mark.parametrize(
    ("cells", "choices", "expected"),
    [
        (["-7", " 12 ", ""], {}, ["-7", "12", "null"]),
        (["1.500", "2", ".5", "1e3"], {}, ["1.500", "2.0", "0.5", "1E+3"]),
        (["1,234.5", "1 500"], {"decimal_mark": "."}, ["1234.5", "1500.0"]),
        (["1.234,5", "0,25"], {"decimal_mark": ","}, ["1234.5", "0.25"]),
        (["1.500", "3"], {"decimal_mark": ","}, ["1500", "3"]),
        (["NA", "a", ""], {"nulls": ["NA"]}, ["null", '"a"', '""']),
        (["31.01.2024"], {"date_format": "%d.%m.%Y"}, ['"2024-01-31"']),
        (["20240131"], {"date_format": "%Y%m%d"}, ['"2024-01-31"']),
        (["2024-01-31 01:00+01:00"], {}, ['"2024-01-31T00:00:00.000000Z"']),
    ],
)
def test_inferred_values(cells, choices, expected):
    assert typed(cells, **choices)[0] == expected


@pytest.mark.parametrize(
    ("cells", "choices", "notice"),
    [
        (["007", "012"], {}, "x STRING"),
        (["+4712345678"], {}, "x STRING"),
        (["12345678901234567890123"], {}, "x STRING"),
        (["2024-01-31T00:00:00.123456789Z"], {}, "x STRING"),
        (["3", "1.500"], {}, "if '1.500' is a number, pass --decimal-mark"),
        (["3", "1,5"], {}, "if '1,5' is a number, pass --decimal-mark"),
        (["1,5", "1.5"], {"decimal_mark": ","}, "stays text"),
        (["01/02/2024"], {}, "if '01/02/2024' is a date, pass --date-format"),
        (["31 Jan 2024"], {}, "pass --date-format"),
        (["1", "NA"], {}, "it has '1' and 'NA'; see --null"),
        (["-", "7"], {}, "it has '-' and '7'; see --null"),
    ],
)
def test_what_is_in_doubt_stays_text(cells, choices, notice):
    values, remarks = typed(cells, **choices)
    assert list(map(json.loads, values)) == cells
    assert notice in remarks


def test_a_declared_type_refuses_what_it_would_change():
    schema = parse_schema("`a b` int, X decimal(4, 1)")
    assert typed(["1,5"], schema=schema, decimal_mark=",")[0] == ["1.5"]
    for cell, mark in [("1,5", None), ("1.5", ","), ("1.25", None)]:
        with pytest.raises(ValueError, match=r"^'x' is "):
            typed([cell], schema=schema, decimal_mark=mark)
