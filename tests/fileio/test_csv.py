"""CSV files as people save them, and the rule that gives text a type."""

import bz2
import gzip
import io
import lzma
import zipfile
from csv import writer
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from cupola import CupolaError
from files_support import imported

CLEAN = "id,name,size\n1,Zoë b,2.5\n2,,\n"
TABLE = {"id": [1, 2], "name": ["Zoë b", None], "size": [2.5, None]}
MANY = 450_000  # Rows of ten characters that fill more than one block.


@pytest.fixture
def csv(tmp_path):
    return lambda *args, **options: imported(tmp_path / "a[1].csv", *args, **options)


@pytest.mark.parametrize(
    ("contents", "note"),
    [
        (CLEAN, ""),
        ("\ufeffid;name;size\r\n1;Zoë b;2,5\r\n2;; \r\n", "decimal comma: 'size'"),
        ('id\tname\tsize\r"1"\t"Zoë b"\t"2.5"\r\r2\t\tNA', "1 blank line(s)"),
        (CLEAN.replace(",", "\t").encode("utf-16"), ""),
        ("sep=|\n" + CLEAN.replace(",", "|"), ""),
        ('id, name, size\n1, "Zoë b", 2.5\n2, , \n', ""),
        ("id,name,size\n1,Zoë b,2.5\n  \n2,,\n,,\n", ": 3, 5."),
        ("id,name,size,\n1,Zoë b,2.5,\n2,,,\n", "1 column(s) with no name"),
        ("id,name,size\n1,Zoë b,2.5,\n2,,,\n", ""),
        ("Report\n" + CLEAN, "Passed over line 1 "),
        ("Report,,\nExported,2024-01-01,\n,,\n" + CLEAN, "Passed over lines 1-3"),
        ("Sales, 2024\n\nid;name;size\n1;Zoë b;2,5\n2;;\n", "beginning 'Sales, 2024'"),
    ],
)
def test_ways_of_saving_give_one_table(csv, contents, note):
    result = csv(contents)
    assert result.values == TABLE
    assert note in result.notes if note else not result.notes


def test_compressed_files(tmp_path):
    packers = {"gz": gzip, "bz2": bz2, "xz": lzma}
    for suffix, packer in packers.items():
        assert (
            imported(tmp_path / f"a.csv.{suffix}", packer.compress(CLEAN.encode())).values == TABLE
        )
    packed = pa.compress(CLEAN.encode(), "zstd", asbytes=True)
    assert imported(tmp_path / "a.CSV.zst", packed).values == TABLE
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("in/a.txt", CLEAN)
    assert imported(tmp_path / "a.zip").values == TABLE
    with pytest.raises(CupolaError, match="Check that it is whole"):
        imported(tmp_path / "a.csv.gz", gzip.compress(CLEAN.encode())[:-9])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1234567890123456789|-1|+2", [1234567890123456789, -1, 2]),
        ("12345678901234567890123|1", [Decimal("12345678901234567890123"), Decimal(1)]),
        ("1|1e3|.5|\u22122.5| n/a ", [1.0, 1000.0, 0.5, -2.5, None]),
        ("1.234|2.500", [1.234, 2.5]),
        ("1,234|1,234,567", [1234, 1234567]),
        ("1,234.5|7", [1234.5, 7.0]),
        ("1.234,5|1\u00a0234,5", [1234.5, 1234.5]),
        ("TRUE|false", [True, False]),
        ("1/2/2024|31/12/2024", [date(2024, 2, 1), date(2024, 12, 31)]),
        ("1/2/2024|12/31/2024", [date(2024, 1, 2), date(2024, 12, 31)]),
        ("31.12.2024|2024/12/31|31 Dec 2024|December 31, 2024", [date(2024, 12, 31)] * 4),
        ("1/13/2024 12:05 AM|1/13/2024", [datetime(2024, 1, 13, 0, m, tzinfo=UTC) for m in (5, 0)]),
        ("2024-01-01T01:00+01:00|2024-01-01 00:00 UTC", [datetime(2024, 1, 1, tzinfo=UTC)] * 2),
    ],
)
def test_spellings(csv, cells, values):
    found = csv("x\tn\n" + "".join(f"{cell}\t1\n" for cell in cells.split("|"))).values["x"]
    assert (found, type(found[0])) == (values, type(values[0]))


@pytest.mark.parametrize(
    "cells",
    [
        "1|007",
        "0.5|-01.5",
        "1|0x10",
        "0.5|1234567890123456789",
        "1|1e999",
        "1|+4915112345678",
        "1.5|1,5",
        "13/01/2024|01/13/2024",
        "2024-01-01|2024-02-30",
        "2024-01-01 10:00Z|2024-01-01 10:00",
    ],
)
def test_a_value_that_would_change_keeps_its_column_as_text(csv, cells):
    first, second = cells.split("|")
    result = csv(f"x\tn\n{first}\t1\n{second}\t1\n")
    assert result.values["x"] == [first, second]
    assert "'x' stays text: line 3 of" in result.notes
    assert f"has {second!r}" in result.notes


def test_text_is_unchanged(csv):
    result = csv('tag,sex,land,a.b c\n#1,F,NA," x\r\n""y"""\n#2,T,DE,5" nail\n')
    assert result.values == {
        "tag": ["#1", "#2"],
        "sex": ["F", "T"],
        "land": ["NA", "DE"],
        "a.b c": [' x\r\n"y"', '5" nail'],
    }


def test_the_last_row_of_a_long_file_can_change_the_types(csv):
    text = "a,b,c,\n1,1,01/02/2024,\n" + "1000,1,,\n\n" + "1000,100,,\n" * MANY
    result = csv(text + "x,0.5,12/31/2024,7\n")
    assert result.table[:1].to_pylist() == [{"a": "1", "b": 1, "c": date(2024, 1, 2), "_c3": None}]
    assert result.table[-1:].to_pylist()[0]["b"] == 0.5
    assert len(result.table) == MANY + 3
    assert f"line {MANY + 5:,} of" in result.notes


def test_a_quoted_value_may_cross_blocks(csv):
    value = "123456789\n" * MANY
    assert csv(f'a,b\n1,"{value}"\n2,x\n').values == {"a": [1, 2], "b": [value, "x"]}


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_what_a_csv_writer_wrote_is_read_back(csv, delimiter):
    random = Random(delimiter)
    pieces = ["fine", "late; wet", "a|b|c", "x, y", "two\nlines", 'say "no"', "tab\there", "\n\nz"]
    for _ in range(25):
        words = random.sample(pieces, 3)
        count = random.choice([1, 3, 99, 120])
        table = {"id": list(range(count))}
        for name in ("comment", "tags")[: random.randint(1, 2)]:
            table[name] = random.choices(words, [20, 1, 1], k=count)
        rows = [table, *zip(*table.values(), strict=True)]
        writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
        assert csv(text.getvalue()).values == table


def test_the_sample_may_end_inside_a_quoted_value(csv):
    long = "a;b;c\n" * 100_000
    assert csv(f'id,text\n1,x;y\n2,"{long}"\n').values == {"id": [1, 2], "text": ["x;y", long]}


def test_one_column_settles_another(csv):
    result = csv("a;b;c;d\n1.234;0,5;01.02.2024;13.02.2024\n")
    assert list(result.table.to_pylist()[0].values())[:3] == [1234, 0.5, date(2024, 2, 1)]
    assert "Read day first: 'c', 'd'" in result.notes


@pytest.mark.parametrize(
    ("contents", "message", "options", "first_column"),
    [
        (
            "a\n01/01/2024\n01/02/2024\n",
            "line 3 .* '01/02/2024'. Pass --dates",
            {"dates": "month-first"},
            [date(2024, 1, 1), date(2024, 1, 2)],
        ),
        ('a\n5\n"1,234"\n', "line 3 .* '1,234'. Pass --decimal", {"decimal": "point"}, [5, 1234]),
        ("a;b\n1.234;x\n", "line 2 .* '1.234'. Pass --decimal", {"decimal": "comma"}, [1234]),
        ("a;b\n1,234;x\n", "--text 'a'", {"text": ["a"]}, ["1,234"]),
        (b"a,b\nx,1\n\xe9,2\n", "line 3 .*--encoding", {"encoding": "cp1252"}, ["x", "é"]),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [1]),
        ("a,A\n1,2\n", "on line 1 .*same name.*--rename 2=", {"rename": ["2=b"]}, [1]),
        ("1,2\n3,4\n", "Line 1 .*'1'.*--columns", {"columns": "a,b"}, [1, 3]),
        ("2023,2024\n3,4\n", "--skip-lines 0", {"skip_lines": 0}, [3]),
        ('a,b\n1,"\n"\n3\n6,7\n', "Line 4 .*'3'.*--ragged pad", {"ragged": "pad"}, [1, 3, 6]),
        (
            "a,b\n1,2\n3,4,5\n6,7\n",
            "Line 3 .*'3,4,5'. Pass --ragged skip",
            {"ragged": "skip"},
            [1, 6],
        ),
        ('a,b\n1,"x\n2,y\n', "Line 2 .*quote.*--no-quotes", {"no_quotes": True}, [1, 2]),
        ('a,b\n"Big" Jim,1\n', "Line 2 .*quote", {"no_quotes": True}, ['"Big" Jim']),
        ("a;b, net\nx;1,5\n", "both ',' and ';'. Pass --delimiter", {"delimiter": ";"}, ["x"]),
        ("a\n1,5\n2,5\n", "Line 2 .*--delimiter", {"delimiter": "tab"}, [1.5, 2.5]),
        ("Report\na,b\nx,y\n", "--skip-lines", {"skip_lines": 1}, ["x"]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    csv, contents, message, options, first_column
):
    with pytest.raises(CupolaError, match=message):
        csv(contents)
    assert csv(contents, **options).table[0].to_pylist() == first_column


def test_doubtful_rows_are_kept_and_mentioned(csv):
    assert "line 3" in csv("item,n\ntea,1\nTotal,1\n").notes
    assert "--columns" in csv("39,State\n50,Self\n").notes
    assert "--dates" in csv("day\n31/12/24\n").notes
    assert csv("day\n31/12/24\n", dates="day-first").values == {"day": [date(2024, 12, 31)]}
    assert csv(",a\nx,y\n").values == {"_c0": ["x"], "a": ["y"]}
    assert csv("a,b\n").values == {"a": [], "b": []}
    with pytest.raises(CupolaError, match="is empty"):
        csv("\n")


def test_an_append_takes_the_stored_types(csv):
    schema = csv("code,size,day,n\nA1,0.5,2024-01-01,1\n").schema
    result = csv("n,code,size,day\n12.0,12,3,\n", appended_to=schema)
    assert result.schema.types == schema.types
    assert result.values == {"n": [12], "code": ["12"], "size": [3], "day": [None]}
    with pytest.raises(CupolaError, match=r"'n' is stored as long, but line 3 .* '0.5'"):
        csv("code,size,day,n\nA,1,,1\nA,1,,0.5\n", appended_to=schema)
    with pytest.raises(CupolaError, match=r"lacks the stored column\(s\) 'n'. Did you mean 'N'"):
        csv("code,size,day,N\nA,1,,1\n", appended_to=schema)


def test_wide_tables(csv):
    def wide(count):
        return ";".join(f"c{n}" for n in range(count)) + "\n" + ";".join(["1,5"] * count)

    assert csv(wide(5000)).table["c4999"].to_pylist() == [1.5]
    with pytest.raises(CupolaError, match="25,001 columns"):
        csv(wide(25_001))
