from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError
from cupola.catalog.files import read_file, write_file


def imported(workspace, file, text=None, **options):
    if text is not None:
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    with read_file(file, **options) as rows:
        workspace.write("/imported", rows)
    return workspace.dataset("/imported").arrow().to_pydict()


def test_parquet_types_that_spark_lacks_are_converted(workspace, tmp_path, spark_session):
    table = pa.table(
        {
            "big": pa.array([2**64 - 1], pa.uint64()),
            "nanos": pa.array([1_500], pa.timestamp("ns")),
            "kind": pa.array(["a"]).dictionary_encode(),
            "nothing": pa.nulls(1),
            "nested": [[{"n": 1}]],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    values = imported(workspace, tmp_path / "in.parquet")
    assert values["big"] == [Decimal(2**64 - 1)]
    assert values["nanos"] == [datetime(1970, 1, 1, microsecond=1)]
    assert workspace.dataset("/imported").dataframe(spark_session).toArrow().to_pydict() == values
    with pytest.raises(CupolaError, match="'span' has type duration"):
        workspace.put("/bad", pa.table({"span": pa.array([1], pa.duration("s"))}))


@pytest.mark.parametrize(
    "text",
    [
        "id,name,size\n1,a b,2.5\n2,,NA\n",
        "\ufeffid;name;size\r\n1;a b;2.5\r\n2;; \r\n",
        'id\tname\tsize\n"1"\t"a b"\t"2.5"\n\n2\t\t',
    ],
)
def test_csv_dialects_give_one_table(workspace, tmp_path, text):
    expected = {"id": [1, 2], "name": ["a b", None], "size": [2.5, None]}
    assert imported(workspace, tmp_path / "a[1].csv", text) == expected


def test_no_csv_value_is_changed_by_a_guess(workspace, tmp_path):
    text = (
        "tag,zip,id,huge,sex,day,iso,land,late\n"
        "#1,007,1234567890123456789,12345678901234567890123,F,01/02/2024,2024-02-01,NA,1\n"
        "#2,010,1,1,T,03/04/2024,,DE,x\n"
    )
    first = {
        name: column[0] for name, column in imported(workspace, tmp_path / "a.csv", text).items()
    }
    assert first == {
        "tag": "#1",
        "zip": "007",
        "id": 1234567890123456789,
        "huge": Decimal("12345678901234567890123"),
        "sex": "F",
        "day": "01/02/2024",
        "iso": date(2024, 2, 1),
        "land": "NA",
        "late": "1",
    }


def test_text_in_the_last_row_makes_a_text_column(workspace, tmp_path):
    text = "a,b\n" + "1,1\n" * 5000 + "x,0.5\n"
    assert [column[0] for column in imported(workspace, tmp_path / "a.csv", text).values()] == [
        "1",
        1,
    ]
    assert workspace.dataset("/imported").schema.types == {"a": "string", "b": "double"}


def test_an_appended_csv_takes_the_stored_types(workspace, tmp_path):
    imported(workspace, tmp_path / "a.csv", "code,size,day\nA1,0.5,2024-01-01\n")
    schema = workspace.dataset("/imported").schema
    imported(workspace, tmp_path / "a.csv", "code,size,day\n12,3,\n", appended_to=schema)
    assert workspace.dataset("/imported").schema == schema


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line: 3"),
        ("a,b\n1,2\n3\n6,7\n", "Line: 3"),
        ("Report\na,b\n1,2\n", "--skip-lines"),
        ("Report,,\na,b,c\n1,2,3\n", "Line 1 does not name.*--skip-lines"),
        ("a,A\n1,2\n", "same name"),
        (b"a,b\n\xe9,2\n", "UTF-8"),
        ("", "is empty"),
    ],
)
def test_a_bad_csv_is_refused_and_nothing_is_stored(workspace, tmp_path, text, message):
    with pytest.raises(CupolaError, match=message):
        imported(workspace, tmp_path / "a.csv", text)
    assert not workspace.catalog.heads()


def test_exported_text_is_not_a_formula(workspace, tmp_path):
    values = {"text": ["=1+1", "-5", "a,\n", None], "n": [-1, 2, 3, 4]}
    workspace.put("/rows", pa.table(values))
    file = tmp_path / "out.csv"
    assert write_file(workspace.dataset("/rows").batches(), file) == 1
    assert imported(workspace, file)["text"] == ["'=1+1", "-5", "a,\n", None]
    write_file(workspace.dataset("/rows").batches(), file, verbatim=True)
    assert imported(workspace, file) == values
