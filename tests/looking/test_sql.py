import io
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError, Project
from cupola.data import duckdb_streams, parquet
from cupola.project.query.running import run_query
from cupola.project.query.spark_habits import check_spark_habits
from cupola.project.query.tokens import tokenize

NAN = float("nan")


@pytest.fixture
def query(repo):
    def run(text):
        with run_query(repo.root, repo.workspace, text) as result:
            return result.batches.read_all()

    return run


def values(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def test_versions_branches_rids_and_case_each_name_their_own_rows(repo, put, query, cupola):
    repo.write("transforms-shrinkwrap.yml", "mappings: [{alias: /a, rid: ri.foundry.x}]")
    put("/a", {"n": [1]})
    put("/a", {"n": [2]})
    put("/a", {"n": [3]}, branch="trial")
    put("/A", {"n": [4]})
    put('odd "`name', {"n": [5]})
    names = ["`/a@1`", "`/a`", "`/a@trial`", "'/A'", '`odd "``name`', "`ri.foundry.x@1`"]
    each = ", ".join(f"(SELECT `n` FROM {name})" for name in names)
    assert values(query(f"SELECT {each} -- `/absent`")) == [(1, 2, 3, 4, 5, 1)]
    assert values(query("SELECT '`/a`' IS DISTINCT FROM '/a'")) == [(True,)]
    assert cupola("sql --branch trial", "FROM `/a`").out.split() == ["n", "3"]
    assert "mean 'trial'" in cupola("sql --branch trail", "FROM `/a`").err
    assert "mean 'trial'" in cupola("sql", "FROM `/a@trail`", status=1).err
    put("/b", {"n": [6]})
    with pytest.raises(CupolaError, match="no dataset or model '/B'"):
        query("FROM `/b`, `/B`")


def test_values_are_those_that_arrow_reads_after_an_append(repo, put, query, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    first = {
        "x": [NAN, 1.0],
        "price": pa.array([Decimal("1.10"), None], pa.decimal128(4, 2)),
        "at": [datetime(2024, 1, 1, 23, tzinfo=UTC), datetime(1500, 1, 1, tzinfo=UTC)],
        "local": [datetime(2024, 3, 31, 2, 30), None],
    }
    put("/t", first)
    later = {name: pa.array(column)[:1] for name, column in first.items()}
    put("/t", later | {"price": [Decimal("123456.78")], "tags": [["a"]]}, "APPEND")
    stored = repo.workspace.dataset("/t").arrow()
    assert repr(query("FROM `/t`").to_pylist()) == repr(stored.to_pylist())
    figures = "count(*) FILTER (x > 5), sum(price), max(`at`)::DATE, count(tags)"
    assert values(query(f"SELECT {figures} FROM `/t`")) == [
        (2, Decimal("123457.88"), date(2024, 1, 1), 1)
    ]
    assert values(query("SELECT count(*) FROM `/t` WHERE x > 5")) == [(2,)]
    assert values(query("SELECT tags FROM `/t` ORDER BY 1 LIMIT 1")) == [(None,)]


def test_a_linked_folder_gives_its_partition_column_and_its_present_rows(repo, query, tmp_path):
    repo.root.mkdir()
    pq.write_to_dataset(pa.table({"n": [1], "day": ["a"]}), tmp_path / "lake", ["day"])
    Project(repo.root).link("/lake", tmp_path / "lake")
    pq.write_to_dataset(pa.table({"n": [2], "day": ["b"]}), tmp_path / "lake", ["day"])
    assert values(query("SELECT day FROM `/lake@master` ORDER BY 1")) == [("a",), ("b",)]
    assert values(query("SELECT n, day FROM `/lake@1`")) == [(1, "a")]


@pytest.mark.parametrize(
    ("text", "rows", "read"),
    [
        ("SELECT sum(b) FROM `/t` WHERE c > 5", [(4,)], {"b", "c"}),
        ("SELECT count(*) FROM (SELECT * FROM `/t`)", [(2,)], {"a"}),
        ("SELECT x.c FROM `/t` x JOIN `/t` y USING (b) ORDER BY 1", [(5,), (6,)], {"b", "c"}),
        ("SELECT count(*) FROM (SELECT DISTINCT * FROM `/t`)", [(2,)], {"a", "b", "c"}),
        ("SELECT max(q) FROM `/t` AS t(p, q)", [(4,)], None),
        ("SELECT max(#3) FROM `/t`", [(6,)], None),
        ("SELECT count(*) FROM (DESCRIBE `/t`)", [(3,)], set()),
        ("SELECT length(typeof(t)) FROM `/t` t LIMIT 1", [(36,)], None),
        ("PIVOT `/t` ON b USING sum(c)", [(1, 5, 6)], None),
    ],
)
def test_only_the_columns_that_matter_are_read(put, query, monkeypatch, text, rows, read):
    put("/t", {"a": [1, 1], "b": [3, 4], "c": [5, 6]})
    columns, read_columns = set(), parquet.read_columns
    monkeypatch.setattr(
        parquet, "read_columns", lambda *args: columns.update(args[3]) or read_columns(*args)
    )
    assert values(query(text)) == rows
    assert read in (None, columns)


def test_a_query_reaches_no_file_and_changes_nothing(repo, put, query, cupola):
    put("/t", {"a": [1]})
    [file] = repo.workspace.dataset("/t").files
    own = repo.write("own.csv", "a\n1")
    for text in [
        f"COPY (SELECT 2) TO '{own}'",
        f"SELECT 1; COPY (SELECT 2) TO '{own}'",
        f"FROM read_csv('{own}')",
        "WITH x AS (SELECT 1) DELETE FROM `/t`",
        "SET enable_external_access = true",
        "FROM tokens",
        " ",
    ]:
        with pytest.raises(CupolaError):
            query(text)
    assert "keeps its files" in cupola("sql 'SELECT 2' -o", file, status=1).err
    assert (own.read_text(), values(query("FROM `/t`;"))) == ("a\n1", [(1,)])


def test_the_table_json_and_a_file_hold_the_result(put, cupola, monkeypatch):
    put("/t", {"n": range(20_000)})
    text = "SELECT n, n * 2 AS N FROM `/t`"
    shown = cupola("sql --rows 2", text)
    assert shown.out.split() == ["n", "N_1", "0", "0", "1", "2"]
    assert "first 2 rows" in shown.err
    assert json.loads(cupola("sql --json", f"{text} WHERE n < 0").out) == []
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-8-sig"))))
    assert json.loads(cupola("sql --json -").out) == [{"n": n, "N_1": 2 * n} for n in range(20_000)]
    assert "20,000 rows" in cupola("sql -o out.parquet", text).out
    assert pq.read_table("out.parquet")["N_1"].to_pylist() == list(range(0, 40_000, 2))


def test_a_value_that_arrow_would_garble_is_refused(query):
    with pytest.raises(CupolaError, match="Cast it to text"):
        query("SELECT [12::BIGNUM]")


def test_a_sort_that_does_not_fit_spills(put, query, monkeypatch):
    monkeypatch.setattr(duckdb_streams, "free_memory", lambda: 160 << 20)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    put("/t", {"n": range(300_000)})
    text = "SELECT n, repeat(n::TEXT, 80) AS s FROM `/t` ORDER BY n DESC"
    assert query(text)["n"][0].as_py() == 299_999


def test_a_late_failure_leaves_no_file(repo, put, cupola):
    put("/t", {"n": ["1"] * 500_000})
    put("/t", {"n": ["x"]}, "APPEND")
    assert "convert" in cupola("sql -o out.csv", "SELECT n::INT FROM `/t`", status=1).err
    with Path(file := repo.workspace.dataset("/t").files[1]).open("r+b") as damaged:
        damaged.seek(8)
        damaged.write(b"\xff" * 20)
    assert file in cupola("sql -o out.csv", "SELECT n FROM `/t`", status=1).err
    assert not (repo.root / "out.csv").exists()


@pytest.mark.parametrize(
    "text",
    [
        'a = "b"',
        r"regexp_matches(a, '\\d')",
        r"a LIKE 'x\_y'",
        "tags[0]",
        "log(abs(x))",
        "DayOfWeek(d)",
        "extract(dow FROM d)",
        "date_part('DOW', d)",
        "regexp_extract(coalesce(a, b), '(x),y')",
        "regexp_replace(a, 'x', '')",
        "split(a, '[,;]')",
        "trim('x', a)",
        "substr(lower(a), 0, 2)",
        "10L",
        "TIMESTAMP '2024-01-01 00:00:00+02:00'",
        "a ^ b",
    ],
)
def test_what_spark_would_read_otherwise_is_refused(text):
    with pytest.raises(CupolaError, match="DuckDB's SQL, not Spark's"):
        check_spark_habits(tokenize(f"SELECT {text}"))


def test_plain_spellings_pass_and_doubtful_ones_are_noted(cupola):
    plain = (
        r"""SELECT '"', log(2, 8), [0], regexp_matches('1', '\d'), E'\t', $$\\$$,"""
        r" 1e3 AS `log(x)`, trim(BOTH 'x' FROM 'xa'),"
        r" regexp_replace('aa', 'a', 'b', 'g'), 'a_' LIKE 'a\_' ESCAPE '\'"
    )
    printed = cupola("sql --json", plain)
    expected = ['"', 3, [0], True, "\t", "\\\\", 1000, "a", "bb", True]
    assert (list(json.loads(printed.out)[0].values()), printed.err) == (expected, "")
    notes = cupola("sql", "SELECT CAST(1.7 AS INT), concat('a', NULL), [7, 8][1]").err
    assert [word for word in ("rounds", "skips nulls", "from 1") if word not in notes] == []


@pytest.mark.slow
def test_what_spark_wrote_is_read_as_spark_reads_it(repo, query, cupola, spark_session, tmp_path):
    from pyspark.ml.linalg import Vectors

    repo.root.mkdir(exist_ok=True)
    rows = spark_session.sql("SELECT DATE'1000-01-01' d, TIMESTAMP'1500-06-01 12:00:00' t")
    modes = [f"spark.sql.parquet.{kind}RebaseModeInWrite" for kind in ("datetime", "int96")]
    before = {mode: spark_session.conf.get(mode) for mode in modes}
    try:
        for mode in modes:
            spark_session.conf.set(mode, "LEGACY")
        rows.write.parquet(str(tmp_path / "old"))
    finally:
        for mode, value in before.items():
            spark_session.conf.set(mode, value)
    Project(repo.root).link("/old", tmp_path / "old")
    assert values(query("SELECT d::TEXT, t::TEXT FROM `/old`")) == [
        ("1000-01-01", "1500-06-01 12:00:00+00")
    ]

    from cupola.testing.harness import Harness

    harness = Harness(repo.workspace.path, lambda: spark_session, repo.root)
    vectors = [(Vectors.dense(1, 2),), (Vectors.sparse(5, [1], [2]),), (None,)]
    harness.put("/v", spark_session.createDataFrame(vectors, ["v"]))
    harness.put("/v", spark_session.createDataFrame(vectors[:1], ["v"]))
    for command in ("sql 'FROM `/v@1`'", "show /v@1"):
        assert {"[1.0, 2.0]", "(5, [1], [2.0])"} <= {*cupola(command).out.splitlines()}
    assert "length 2  length 5" in cupola("show /v@1").out
    assert "(5, [1], [2.0])" in cupola("diff /v", status=3).out


@pytest.mark.slow
def test_a_bucket_is_queried_profiled_compared_and_freed(bucket_workspace, put, query, cupola):
    put("/t", {"n": range(1_100_000)})
    put("/t", {"n": [-1]}, "APPEND")
    assert values(query("SELECT min(n), count(*) FROM `/t`")) == [(-1, 1_100_001)]
    assert "sample" in cupola("show /t").out
    assert "1 added" in cupola("diff /t", status=3).out
    cupola("rm /t")
    assert json.loads(cupola("gc --json").out)["expired"] == ["/t@1", "/t@2"]
