import pytest

from cupola.engine.discovery.sql_files import sql_transforms
from cupola.engine.sql import parsing
from cupola.engine.sql.parsing import parse_statement
from cupola.engine.sql.statement import SqlError

CREATE = "CREATE TABLE `/out` AS "


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Gives the transform or the error of a file with this text or these bytes."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "transforms-sql").mkdir()

    def read(text):
        source = text.encode() if isinstance(text, str) else text
        (tmp_path / "transforms-sql/q.SQL").write_bytes(source)
        return next(sql_transforms(tmp_path, ()), None)

    return read


@pytest.mark.parametrize(
    ("query", "inputs"),
    [
        ("SELECT * FROM `/[x] a.b``c`, `ri.a.b` JOIN `ri.a.b` c", ["/[x] a.b`c", "ri.a.b"]),
        ("WITH `/a` AS (SELECT * FROM `/a`) SELECT * FROM `/a`", ["/a"]),
        ("WITH `/a` AS (SELECT 1) SELECT * FROM `/A`", []),
        ("WITH x AS (SELECT * FROM `/a`), `/a` AS (SELECT * FROM X) FROM `/a` SELECT *", ["/a"]),
        ("SELECT * FROM (WITH `/a` AS (SELECT 1) SELECT * FROM `/a`) x, `/a`", ["/a"]),
        ("(WITH `/a` AS (SELECT 1) SELECT * FROM `/a`) UNION ALL SELECT * FROM `/a`", ["/a"]),
        ("WITH x AS (SELECT 1) SELECT 1 UNION SELECT * FROM x ORDER BY (SELECT 1 FROM x)", []),
        ("WITH x AS (SELECT 1) (SELECT * FROM x)", []),
        ("WITH x AS (SELECT 1) SELECT * FROM (x JOIN (x y JOIN `/a`))", ["/a"]),
        ("WITH x AS (SELECT 1) SELECT * FROM explode((SELECT array(1) FROM x, `/a`))", ["/a"]),
        ("WITH x AS (VALUES (1)) SELECT * FROM x, LATERAL (SELECT * FROM x, `/a`)", ["/a"]),
        ("WITH RECURSIVE n AS (SELECT 1 i UNION ALL SELECT i + 1 FROM n) SELECT * FROM n", []),
        ("SELECT 1 FROM `/a` LEFT ANTI JOIN `/b` ON 1 IN (SELECT 1 FROM `/c`)", ["/a", "/b", "/c"]),
        ("SELECT sum(1) OVER (ORDER BY (SELECT 1 FROM `/a`))", ["/a"]),
        ("SELECT * FROM `/a` LATERAL VIEW explode((SELECT v FROM `/b`)) t AS e", ["/a", "/b"]),
        ("SELECT /*+ BROADCAST(b), MERGE(`/c`) */ * FROM `/a` b", ["/a"]),
        ("SELECT extract(day FROM `d`), 'FROM `/b`' FROM `/a` -- JOIN `/c`", ["/a"]),
        ("SELECT 1 /* /* */ FROM `/b` */ -- \\\n-- FROM `/c`\nFROM `/a`", ["/a"]),
        ("SELECT '-- \\\n' /* -- \\\n */ FROM `/a`", ["/a"]),
        ("SELECT table, table AS t, a.table u FROM `/a` a, range(3), stack(1, 2)", ["/a"]),
        ("VALUES (1), (2)", []),
    ],
)
def test_a_querys_inputs(query, inputs):
    statement = parse_statement(CREATE + query)
    assert (statement.inputs, statement.query.lstrip()) == (inputs, query.split(" -- JOIN")[0])


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("SELECT * FROM\norders", "orders is not a dataset"),
        ("SELECT * FROM\nparquet.`/a`", "parquet.`/a` is not a dataset"),
        ("SELECT * FROM\n'/a'", "is not a dataset"),
        ("WITH b AS (SELECT 1) SELECT * FROM\n`a`.`b`", "`a`.`b` is not a dataset"),
        ("WITH a AS (SELECT * FROM\na) SELECT * FROM a", "a is not a dataset"),
        ("WITH a AS (SELECT * FROM\na UNION SELECT 1) SELECT * FROM a", "a is not a dataset"),
        ("WITH a AS (VALUES ((SELECT 1 FROM\nb))), b AS (SELECT 1) SELECT 1", "b is not a dataset"),
        ("SELECT 1 FROM `/a` b JOIN\nb", "b is not a dataset"),
        ("SELECT * FROM\nIDENTIFIER('a')", "what identifier(...) reads"),
        ("SELECT * FROM `/a`, LATERAL\nread_files('/b')", "what read_files(...) reads"),
        ("SELECT * FROM explode(\nTABLE(a))", "SELECT * FROM in its place"),
        ("SELECT\n(TABLE a)", "SELECT * FROM in its place"),
        ("WITH x AS (\nTABLE a) SELECT * FROM x", "SELECT * FROM in its place"),
        ("\nTABLE `/a`", "SELECT * FROM in its place"),
        ("SELECT 1 WHERE 1 IN\n(TABLE a)", "cannot parse the SQL at a"),
        ("SELECT\nTRANSFORM(x) USING 'cat' AS y FROM `/a`", "TRANSFORM script"),
        ("\nWITH a AS (SELECT 1) INSERT INTO `/b` SELECT * FROM a", "writes to a table"),
        ("SELECT * FROM `/a`,\n`/A`", "/a and /A differ only in case"),
        ("SELECT 1;;\nSELECT 2", "second statement"),
        ("SELECT\n4 >>> 1", "If it is valid Spark SQL"),
        ("SELECT 1,\n'a", "left open"),
        ("SELECT 1\nFROM `/a` -- D:\\exports\\\nWHERE id = 1", "ends with a backslash"),
        ("SELECT 1\r\nFROM `/a` -- D:\\exports\\\r\nWHERE id = 1\r\n", "ends with a backslash"),
        ("SELECT 1 -- \\\n-- \\\nFROM `/a` WHERE 'a\nb' = c", "ends with a backslash"),
        ("\nSELECT " + "(" * 900 + "1" + ")" * 900, "cannot parse"),
    ],
    ids=lambda text: text[:40],
)
def test_a_query_is_refused_at_its_line(read, query, problem, caplog):
    error = read(CREATE + query)
    assert str(error).startswith("transforms-sql/q.SQL:2: ")
    assert problem in str(error)
    assert (error.name, error.outputs, caplog.text) == ("transforms-sql/q.SQL", ["/out"], "")


@pytest.mark.parametrize(
    ("text", "problem", "outputs"),
    [
        ("SELECT 1", "Expected CREATE TABLE", []),
        ("CREATE TABLE out AS SELECT * FROM `/a`", "path in backticks", []),
        ("CREATE TABLE `/o` AS", "has no query", ["/o"]),
        ("CREATE TABLE `/o` (a int) AS SELECT 1", "this form", ["/o"]),
        ("CREATE TABLE `/o` nonsense AS SELECT 1", "this form", ["/o"]),
        ("CREATE TABLE `/o` USING delta AS SELECT 1", "support USING", ["/o"]),
        ("CREATE TABLE `/o` LOCATION '/tmp' AS SELECT 1", "support LOCATION", ["/o"]),
        ("CREATE TABLE `/o` TBLPROPERTIES (foundry_transform_profil='A') SELECT 1", "mean", ["/o"]),
        ("CREATE TABLE `/o` TBLPROPERTIES (a='A', A='B') AS SELECT 1", "twice", ["/o"]),
        ("CREATE TABLE `/o` AS SELECT 'é'".encode("cp1252"), "not UTF-8", []),
    ],
)
def test_a_statement_is_refused(read, text, problem, outputs, caplog):
    error = read(text)
    assert isinstance(error, SqlError)
    assert problem in str(error)
    assert (list(error.outputs), caplog.text) == (outputs, "")


def test_the_tables_options(read):
    transform = read(
        "create or replace table `/o` using CSV tblproperties "
        """('foundry_transform_profiles' = "A, B", foundry_transform_profile='C', a.b=1) """
        "((select 1));"
    )
    assert (transform.profiles, transform.statement.output_format) == (("C", "A", "B"), "csv")
    assert transform.notes == ["The property a.b is not applied"]
    assert transform.statement.query.strip() == "((select 1))"


def test_only_what_spark_reads_counts_as_an_edit(read):
    text = CREATE + "SELECT /*+ A(x) */ /*+ B(x) */ 1L, 'a \nb' FROM `/a` x GROUP BY 1"
    statement = read(text).statement
    for same in [
        "\ufeff" + text.replace("\n", "\r\n"),
        f"-- /*+ C */ it's\n{text} /* ; */ ;; -- end",
        text.replace("GROUP BY", "\n\tGROUP\n  BY").replace("(x) ", " ( x )"),
        text.replace("FROM", "-- /*+ C */\n/* c */FROM"),
    ]:
        assert read(same).statement == statement
    for old, new in [("A(", "C("), ("B(", "C("), ("1L", "1D"), ("a \n", "a\n"), ("x G", "X G")]:
        assert read(text.replace(old, new)).statement.digest != statement.digest
    assert read("-- Nothing yet.\n;") is None


def test_an_unchanged_file_is_parsed_once(read, monkeypatch, tmp_path):
    parsed = []
    monkeypatch.setattr(
        parsing, "parse_statement", lambda t: parsed.append(t) or parse_statement(t)
    )
    first, second = CREATE + "SELECT * FROM `/a`", CREATE + "SELECT * FROM `/b`"
    assert vars(read(first).statement) == vars(read(first).statement)
    assert read(second).statement.inputs == ["/b"]
    [entry] = tmp_path.glob("cache/cupola/sql/*")
    entry.write_text(entry.read_text()[:-9])
    assert read(second).statement.inputs == ["/b"]
    assert parsed == [first, second, second]


def test_copies_tests_and_excluded_files_are_left_out(tmp_path):
    for name in ("build/a", "src/test/a", "src/main/old/a", "src/main/a", ".hidden/a"):
        file = tmp_path / f"transforms-sql/{name}.sql"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(CREATE + "SELECT 1")
    found = sql_transforms(tmp_path, ["transforms-sql/*/old"])
    assert [each.name for each in found] == ["transforms-sql/src/main/a.sql"]
