"""Files as people save them. No Spark and no cluster."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.files import find_files, read_rows
from tinylog_raft.spark.pipeline.files.rows import FileError, Reading

CSV = 'id,name,day\n007,"Lee, Zoë",01/02/2024\n12345678901234567890123, Bob ,1.50\n'
OBJECTS = [
    {"id": "007", "name": "Lee, Zoë", "day": "01/02/2024"},
    {"id": "12345678901234567890123", "name": " Bob ", "day": "1.50"},
]
JSONL = '{"id": 12345678901234567890123, "x": 1.10, "e": 1e999}\n{"id": "Zo\\u00eb ë"}\n'
SAVED = {
    "clean": str.encode,
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "no last end": lambda text: text[:-1].encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", "\n\n  \n")).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content, **choices):
        path = tmp_path / name
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_rows(path, Reading(**choices), read.remarks.append))

    read.remarks = []
    return read


def objects(rows):
    assert [row.problem for row in rows if row.problem] == []
    return [json.loads(row.value) for row in rows]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_how_a_file_is_saved_changes_no_value(read, save):
    assert objects(read("a.CSV", save(CSV))) == OBJECTS
    for name in ("a.jsonl.gz", "a.log.1"):
        assert [row.value.decode() for row in read(name, save(JSONL))] == JSONL.splitlines()


@pytest.mark.parametrize(
    "content",
    [
        "id;name;day\n007;Lee, Zoë;01/02/2024\n12345678901234567890123; Bob ;1.50\n",
        "id\tname\tday\n007\tLee, Zoë\t01/02/2024\n12345678901234567890123\t Bob \t1.50\n",
        "id|name|day\n007|Lee, Zoë|01/02/2024\n12345678901234567890123| Bob |1.50\n",
        'id, name, day\n007, "Lee, Zoë", 01/02/2024\n12345678901234567890123, " Bob ", 1.50\n',
        "sep=,\n" + CSV,
        CSV.replace("\n", ",\n"),
        CSV.replace("id,name,day", "id ,name ,day "),
    ],
)
def test_dialects(read, content):
    assert objects(read("a.csv", content)) == OBJECTS
    assert read.remarks == []


@pytest.mark.parametrize("title", ["Sales\n", "Sales\n\n", "Sales,,\n,,\n", "# Sales\n# 2024\n"])
def test_a_title_is_left_out_and_mentioned(read, title):
    rows = read("a.csv", title + CSV)
    assert objects(rows) == OBJECTS
    assert rows[0].line == title.count("\n") + 2
    assert "Sales" in read.remarks[0]


def test_a_comma_in_the_title_or_in_every_number_is_not_the_delimiter(read):
    rows = read("a.csv", "Sales, north\n\nitem;price\nnut;1,50\nbolt;2,25\n")
    assert objects(rows) == [{"item": "nut", "price": "1,50"}, {"item": "bolt", "price": "2,25"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Exported,today\n" + CSV, "header on line 2"),
        ("Who,People,\ncountry,2019,2020\nPeru,32.5,33\nChad,16,17\n", "line 1 .* title"),
        ("Who,,When\n" + CSV, "header on line 2"),
        ("1,Ann,2024-01-01\n2,Bob,2024-01-02\n", "'1' where a column's name belongs"),
        ("u1,alice@example.com\nu2,bob@example.com\n", "'alice@example.com' where a column's"),
        ("Ann,2019,2020\nBob,2018,2021\n", "'2019' where a column's name belongs"),
        ("name\nLee, Ann\nRay, Bob\n", "could be a title or the header"),
        ("Members\n\nemail\na@example.org\n", "header on line 3"),
        ("# Exported today\nemail\na@example.org\n", "header on line 2"),
        ("Sales, north\n\nitem,price\nnut,1\n", "header on line 3"),
        ("a,b,a\n1,2,3\n", "2 columns 'a'"),
        ("a,b;c\n1,2;3\n", "could be ',' or ';'"),
        ("```csv\n" + CSV + "```\n", "code fence"),
        ("né,x\n1,2\n".encode("cp1252"), "--encoding"),
        (b"PK\x03\x04....", "spreadsheet"),
        (b"\xd0\xcf\x11\xe0....", "Excel"),
        (b"\x28\xb5\x2f\xfd....", "zstd"),
        (gzip.compress(gzip.compress(CSV.encode(), mtime=0), mtime=0), "compressed twice"),
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf(), mtime=0), "tar archive"),
        (b"PAR1\x15\x04\x15", "--format parquet"),
        (gzip.compress(CSV.encode())[:-12], "cut short"),
        (CSV.encode("utf-16")[:-1], "cut short"),
    ],
)
def test_a_table_in_doubt_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read("a.csv", content)


def test_options_settle_the_doubt(read):
    assert objects(read("a.csv", "Exported,today\n" + CSV, header_line=2)) == OBJECTS
    assert objects(read("a.csv", CSV.partition("\n")[2], columns=["id", "name", "day"])) == OBJECTS
    assert objects(read("a.csv", "a,a\n1,2\n", header_line=1, columns="xy")) == [
        {"x": "1", "y": "2"}
    ]
    assert objects(read("a.csv", "a,b;c\n1,2;3\n", delimiter=";")) == [{"a,b": "1,2", "c": "3"}]
    assert objects(read("a", CSV.encode("cp1252"), encoding="cp1252", format="csv")) == OBJECTS


def test_rows_of_totals_and_units_are_kept_and_mentioned(read):
    assert len(read("a.csv", "item,price\n,$\nnut,1\nbolt,2\nTotal,3\n")) == 4
    assert [remark.split(",")[0] for remark in read.remarks] == [
        "line 2 looks like units or a second header",
        "line 5 looks like a row of totals",
    ]


def test_a_bad_row_has_its_line_and_bytes_and_costs_no_other(read):
    content = b'a,b\n1,"x\r\ny"\n2\n3,"open\n4,ok\n5,\xe9\n6,x,y\na,b\n7,"ok"\n'
    rows = read("a.csv", content, key="A")
    assert [(row.line, row.key, row.value) for row in rows if not row.problem] == [
        (2, b"1", b'{"a":"1","b":"x\\r\\ny"}'),
        (6, b"4", b'{"a":"4","b":"ok"}'),
        (10, b"7", b'{"a":"7","b":"ok"}'),
    ]
    assert [(row.line, row.value, row.problem[:9]) for row in rows if row.problem] == [
        (4, b"2", "1 field, "),
        (5, b'3,"open', "a quote i"),
        (7, b"5,\xe9", "not UTF-8"),
        (8, b"6,x,y", "3 fields,"),
        (9, b"a,b", "the heade"),
    ]


CELL = st.text(st.sampled_from('ab1 ,;\t|"\n\r\0é'), max_size=6)


@example([("a;", "\r;1"), (";", "\r;1")], ",")
@example([("a\0a\0", "\n\0a\0")], ";")
@example([("", "\n\t\t")], "\t")
@example([("a,\n1,", "b")], ",")
@given(st.lists(st.tuples(CELL, CELL), max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, cells, delimiter):
    table = [[str(number), *pair] for number, pair in enumerate(cells)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["n", "a", "b"], *table])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    # Stray quotes can give the very same bytes: more lines than rows, and three fields in each.
    lines = [line for line in text.getvalue().split("\r\n") if line]
    is_ambiguous = len(lines) > len(table) + 1 and all(
        line.count(delimiter) == 2 and "\r" not in line and "\n" not in line for line in lines
    )
    rows = list(read_rows(path, Reading(quotes=is_ambiguous or None), lambda remark: None))
    assert [list(fields.values()) for fields in objects(rows)] == table


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize(
    ("other", "options"),
    [
        ("plain", {"lineterminator": "\r\n"}),
        ("plain", {"quoting": csv.QUOTE_NONNUMERIC}),
        ("Lee, Ann", {}),
        ('12" wide', {}),
        ("two\nlines", {}),
    ],
)
def test_a_value_that_looks_like_rows_loads_if_a_writer_shows(read, delimiter, other, options):
    values = [value.replace(",", delimiter) for value in ("Hello\n2,plain\n3,12", other)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n", **options})
    writer.writerows([("id", "text"), *enumerate(values)])
    assert [row["text"] for row in objects(read("a.csv", text.getvalue()))] == values
    assert "quotes join lines 2 to 4" in read.remarks[0]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_other_plain_quotes_do_not_hide_two_stray_ones(read, end):
    content = 'who\ttext\nann\t"Hi"\nbob\t"Hello\ncy\tplain\ndi\t12"\ned\ta "b" c\nragged\n'
    with pytest.raises(FileError, match="quotes join lines 3 to 5"):
        read("a.tsv", content.replace("\n", end))


@pytest.mark.parametrize("delimiter", "\t|")
def test_two_stray_quotes_do_not_join_rows(read, delimiter):
    content = 'id,text\n1,"Hello\n2,plain\n3,12"\n4,end\n'.replace(",", delimiter)
    with pytest.raises(FileError, match="quotes join lines 2 to 4 into one row"):
        read("a.csv", content)
    texts = [row["text"] for row in objects(read("a.csv", content, quotes=False))]
    assert texts == ['"Hello', "plain", '12"', "end"]
    assert len(read("a.csv", content, quotes=True)) == 2


@pytest.mark.parametrize("address", ["Main St\nParis, TX", "Flat B\n12, Main St"])
def test_a_quoted_address_that_looks_like_two_rows_is_one_and_mentioned(read, address):
    rows = read("a.csv", f'id,address\n1,"{address}"\n')
    assert objects(rows) == [{"id": "1", "address": address}]
    assert "quotes join lines 2 to 3" in read.remarks[0]


@pytest.mark.parametrize(
    ("content", "line"),
    [("a,b\n1,2\n,\n\n3,4\n,\n", 3), ("a\tb\n\t\n1\t2\n\t\n3\t4\n", 2), ('a\n1\n\n""\n3\n', 3)],
)
def test_rows_of_empty_cells_are_counted(read, content, line):
    assert [row["a"] for row in objects(read("a.csv", content))] == ["1", "3"]
    assert read.remarks == [f"rows of empty cells left out: 2, from line {line}"]


@pytest.mark.parametrize("names", [["2019", "2020"], ["2020-02", "2020-01"], ["1/9/20", "1/10/20"]])
@pytest.mark.parametrize("title", ["", "Population\n\n"])
def test_years_and_dates_can_name_columns(read, names, title):
    rows = read("a.csv", f"{title}country,{','.join(names)}\nPeru,32.5,33\nChad,16,\n")
    assert objects(rows)[0] == {"country": "Peru", names[0]: "32.5", names[1]: "33"}


@pytest.mark.parametrize("gap", ["", "\n  "])
def test_a_json_array_gives_a_row_for_each_item(read, gap):
    rows = read("a.json", f'[{gap}{{"k": 1.10,{gap}"s": "a b"}},{gap}{{"s": 1e999}}]', key="k")
    assert (rows[0].key, rows[0].value) == (b"1.10", b'{"k":1.10,"s":"a b"}')
    assert (rows[1].line, rows[1].value, rows[1].problem[:12]) == (
        2,
        b'{"s":1e999}',
        "no field 'k'",
    )


def test_a_zip_file_stands_for_its_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/b.jsonl", '{"id": 1}')
        archive.writestr("data/a.csv", CSV.encode("utf-16"))
        archive.writestr("__MACOSX/data/._a.csv", b"\0")
    rows = [row for file in find_files([tmp_path]) for row in read_rows(file, Reading(), print)]
    assert objects(rows) == [*OBJECTS, {"id": 1}]
    (tmp_path / "all.ZIP").write_bytes((tmp_path / "all.ZIP").read_bytes()[:-30])
    with pytest.raises(TinylogError, match="cut short"):
        find_files([tmp_path])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Title\n\na,b\n1,"x\ny"\n2,"open\n\n3,z\n4\n5,w\n'),
        ("a.jsonl", "1\n\n2\njunk\n3\n"),
        ("a.json", '[{"a": 1},\n{"a": 2}, 3]'),
        ("a.log", "a\n\nb\nc"),
        ("a.parquet", pa.table({"n": [1, 2, 3]})),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_reading_can_begin_at_any_row(read, name, content):
    rows = read(name, content)
    assert len(rows) > 2
    for at, row in enumerate(rows):
        assert read(name, content, from_line=row.line) == rows[at:]


def test_json_keys_are_as_written(read):
    lines = '{"k": 1.10}\n{"k": "\\u00eb"}\n{"k": null}\n{"k": ""}\n{"k": 123456789012345678901}\n'
    keys = [row.key for row in read("a.jsonl", lines, key="k")]
    assert keys == [b"1.10", "ë".encode(), None, b"", b"123456789012345678901"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"k": 1} junk', "trailing characters"),
        (b'{"k": 1', "truncated"),
        (b'{"k": NaN}', "NaN"),
        (b'{"k": 1},', "comma"),
        (b"// note", "comment"),
        (b'{"k": "\xff"}', "not UTF-8"),
        (b'{"k": 01}', "not JSON"),
        (b'{"k": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("key", [None, "k"])
def test_a_bad_json_line(read, line, cause, key):
    first, bad, last = read("a.jsonl", b'{"k": 0}\n\n' + line + b'\r\n{"k": 2}', key=key)
    assert (first.problem, bad.line, bad.value, last.problem) == (None, 3, line, None)
    assert cause in bad.problem


@pytest.mark.parametrize(
    ("name", "content", "key", "cause"),
    [
        ("a.json", '[\n{"a": 1},\n{"a": 2', None, "begins as a JSON array, but is not JSON"),
        ("a.json", '{\n"a": 1\n}', None, "spread over lines"),
        ("a.csv", CSV, "user", "no column 'user' for --key; it has 'id', 'name', 'day'"),
        ("a.txt", "x", "id", "no column for --key"),
        ("a.parquet", "x", None, "cannot be read as Parquet"),
        ("a.dat", "x", None, "--format"),
    ],
)
def test_an_unfit_file(read, name, content, key, cause):
    with pytest.raises(FileError, match=cause):
        read(name, content, key=key)


def test_text_keeps_spaces_and_a_lone_cr(read):
    assert [row.value for row in read("a.txt", " a\rb \r\nc\x0cd\n")] == [b" a\rb ", b"c\x0cd"]


def test_a_log_that_begins_with_a_hole_is_still_utf_8(read):
    assert [row.value for row in read("a.log", b"\0" * 9 + b"a\nb\n")] == [b"\0" * 9 + b"a", b"b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_damaged_row_does_not_void_the_byte_order_mark(read, encoding):
    content = "\ufeffid,name\n1,first row\n2,\ud83d\n3,c\n".encode(encoding, "surrogatepass")
    first, damaged, last = read("a.csv", content)
    assert objects([first, last]) == [{"id": "1", "name": "first row"}, {"id": "3", "name": "c"}]
    assert damaged.problem.startswith(f"not {encoding.upper()}")


@pytest.mark.parametrize(
    "content",
    [
        b"ok\n" + b"\0" * 9 + b"a\n",
        b"abc\0d\nef\0g\n",
        b"\x1b[31mlogin failed for the user\0\n" * 9,
        b"BZh9 is a name\n",
    ],
)
def test_a_log_with_nuls_inside_is_still_utf_8(read, content):
    assert [row.value for row in read("a.log", content)] == content.splitlines()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\0error\nok\n", "utf-8"),
        ("цена имя", "utf-16-le"),
        ("上海\n東京\n", "utf-16-le"),
        ("上海\n東京\n", "utf-16-be"),
    ],
)
def test_a_file_with_nuls_and_no_mark_needs_no_named_encoding(read, text, encoding):
    assert [row.value.decode() for row in read("a.log", text.encode(encoding))] == text.splitlines()
    rows = read("a.log", text.encode(encoding), encoding=encoding)
    assert [row.value.decode() for row in rows] == text.splitlines()


@pytest.mark.parametrize(
    "text", ["one\ntwo\n", "一,年\n太郎,1\n"]
)  # The second is too short to tell.
def test_the_user_is_told_of_a_guess_and_can_overrule_it(read, text):
    read("a.log", text.encode("utf-16-le"))
    [remark] = read.remarks
    assert "it has NUL bytes and no mark" in remark
    rows = read("a.log", text.encode("utf-16-le"), encoding="utf-16-le")
    assert ([row.value.decode() for row in rows], read.remarks) == (text.splitlines(), [remark])


@pytest.mark.parametrize("content", [b"n\xe9", b"er\xb5ror\xc7 ok"])
def test_a_few_bad_bytes_are_not_taken_for_utf_16(read, content):
    (row,) = read("a.log", content)
    assert (row.value, row.problem[:9]) == (content, "not UTF-8")


def test_parquet_keeps_every_digit(read):
    moment = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "UTC"))
    columns = {
        "long": pa.array([2**64 - 1], pa.uint64()),
        "money": [Decimal("12345678901234567890.10")],
        "small": pa.array([0.1], pa.float32()),
        "odd": [[float("nan"), float("-inf"), None]],
        "day": [datetime.date(9999, 12, 31)],
        "nested": pa.StructArray.from_arrays([moment], ["at"]),
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "kind": pa.array(["007"]).dictionary_encode(),
        "bytes": [b"\xff"],
        "nothing": [None],
    }
    (row,) = read("a.parquet", pa.table(columns), key="long")
    assert row.key == b"18446744073709551615"
    assert row.value == (
        b'{"long":18446744073709551615,"money":12345678901234567890.10,"small":0.1,'
        b'"odd":["NaN","-Infinity",null],"day":"9999-12-31",'
        b'"nested":{"at":"2023-11-14T22:13:20.123456789Z"},"map":{"a":1},"kind":"007",'
        b'"bytes":"/w==","nothing":null}'
    )
    assert read("a.parquet", pa.table(columns), key="bytes")[0].key == b"\xff"


def test_parquet_columns_that_are_only_in_the_path(tmp_path):
    table = pa.table({"n": [1, 2], "zip": ["0/7", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["zip"])
    rows = [
        row for file in find_files([tmp_path]) for row in read_rows(file, Reading(key="zip"), print)
    ]
    assert objects(rows) == table.to_pylist()
    assert [row.key for row in rows] == [b"0/7", None]


def test_a_good_row_knows_its_bytes_in_case_it_is_too_large(read):
    (row,) = read("a.csv", "a;b\r\né;2\r\n".encode("utf-16"))
    assert row.raw() == "é;2".encode("utf-16-le")


def test_a_directory_stands_for_its_files_each_once(tmp_path):
    for name in ("b.csv", "a.csv", "_SUCCESS", ".a.csv.crc"):
        (tmp_path / name).touch()
    assert [file.name for file in find_files([tmp_path, tmp_path / "a.csv"])] == ["a.csv", "b.csv"]
    with pytest.raises(TinylogError, match=r"c\.csv: there is no such file"):
        find_files([tmp_path / "c.csv"])
