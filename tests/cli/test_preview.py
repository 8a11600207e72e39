"""`cupola preview`, as a user runs it."""

import json
import signal
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import processes_marked

JOBS = """
    import logging, pathlib, sys, time
    import pyarrow as pa
    from transforms import expectations as E
    from transforms.api import Check, Input, IntegerParam, Output, incremental, transform

    logging.basicConfig()


    @transform.using(out=Output("/even"), orders=Input("/orders"))
    def even(out, orders):
        out.write_table(orders.pandas().query("id % 2 == 0"))


    @transform.using(
        out=Output("/scaled", checks=Check(E.col("id").lt(100), "small")),
        notes=Output("/notes"),
        unused=Output("/unused"),
        rows=Input("/even"),
        by=IntegerParam(1),
    )
    def scaled(out, notes, unused, rows, by):
        print("printed")
        print("complained", file=sys.stderr)
        logging.getLogger("mine").info("logged")
        out.write_table(rows.pandas() * (12 // by.value))
        with notes.filesystem().open("notes.txt", "w") as file:
            file.write("four")
        unused.abort()


    @incremental()
    @transform.using(out=Output("/history"), orders=Input("/orders"))
    def history(ctx, out, orders):
        earlier = len(out.pandas("previous", pa.schema({"id": pa.int64()})))
        print(ctx.is_incremental, earlier, len(orders.pandas("previous")))
        out.write_table(orders.arrow())


    @transform.using(out=Output("/slow"), orders=Input("/orders"))
    def slow(out, orders):
        out.write_table(orders.arrow())
        while pathlib.Path("hold").exists() and len(orders.arrow()) == 1:
            print("holding")
            time.sleep(0.1)
"""

WATCHED = """
    import pathlib, time
    import pyarrow as pa
    from transforms.api import Output, transform
    from helper import VALUE

    @transform.using(out=Output("/watched"))
    def compute(out):
        pathlib.Path("last_run.json").write_text(str(time.time_ns()))
        print("saw", VALUE, pathlib.Path("lookup.csv").read_text())
        out.write_table(pa.table({"n": [VALUE]}))
"""

ON_SPARK = """
    from pyspark.ml.feature import VectorAssembler
    from transforms.api import Input, Output, transform, transform_df
    from transforms.api.schema import ModelInput, ModelOutput

    import cupola


    @transform_df(Output("/features"), orders=Input("/orders"))
    def features(orders):
        rows = orders.selectExpr("id", "id % 2 AS odd", "INTERVAL 1 DAY AS wait")
        return VectorAssembler(inputCols=["id"], outputCol="vector").transform(rows)


    @transform_df(Output("/copy"), rows=Input("/features"))
    def copy(rows):
        return rows


    @transform.using(model=ModelOutput("/model"), orders=Input("/orders"))
    def fit(model, orders):
        rows = orders.pandas().assign(big=lambda rows: rows.id > 100)
        model.publish(cupola.train(rows, "big"), promote=True)


    @transform.using(out=Output("/scores"), model=ModelInput("/model"), orders=Input("/orders"))
    def scores(out, model, orders):
        out.write_table(model.predict(orders.pandas()))
"""

SEARCH = """
    import pyarrow as pa
    from transforms.api import Input, Output, transform

    import cupola


    @transform.using(out=Output("/best"), orders=Input("/orders"))
    def best(out, orders):
        rows = len(orders.arrow())
        found = cupola.search(
            lambda params: rows, {"x": [1, 2, 3]}, trials=2, storage="journal.log"
        )
        out.write_table(pa.table({"rows": [found.best_score]}))
"""


def add_orders(repo, ids, transaction="SNAPSHOT"):
    repo.workspace.write("/orders", pa.table({"id": ids}).to_reader(), transaction)


@pytest.fixture
def shop(repo):
    repo.write("src/jobs.py", JOBS)
    add_orders(repo, range(20))
    return repo


def preview(repo, *args, **options):
    return json.loads(repo.cupola("preview", "--json", *args, **options).stdout)


def values(result, alias, column="id"):
    return [row[column] for row in result["outputs"][alias]["rows"]]


def stored(repo):
    files = [f for f in repo.workspace.path.rglob("*") if f.is_file() and "catalog" not in f.name]
    return sorted(files), repo.workspace.catalog.history()


def read_until(process, words):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if words in line:
            return "".join(lines)
    raise AssertionError("".join(lines))


def test_shows_every_output_of_a_transform_whose_input_was_never_built(shop):
    before = stored(shop)
    shown = shop.cupola("preview", "/notes", "--where", "/orders: id > 2", "--sample", 4).stdout
    for words in (
        "printed\n        complained\n        INFO mine: logged\n",
        "/scaled: 2 rows, 1 column\nid\nlong\n48\n72\n",
        "/notes: 1 file\nnotes.txt (4 bytes)\n",
        "/unused: aborted",
        "orders (/orders@1): first 4 of 20 rows, where id > 2\n",
        "rows (/even): 2 rows made from samples\n",
        "use --sample all, or run: cupola build /even\n",
        "/even was previewed first: 2 rows",
        "Check 'small' passed on /scaled.",
        "on samples",
    ):
        assert words in shown
    assert stored(shop) == before


def test_a_failed_check_still_shows_the_rows_and_a_stale_input_is_named(shop):
    shop.build("/even")
    add_orders(shop, [1])
    result = preview(shop, "scaled", "--rows", 2, status=1)
    assert values(result, "/scaled") == [0, 24]
    assert result["outputs"]["/scaled"]["row_count"] == 10
    assert [(c["name"], c["passed"]) for c in result["checks"]] == [("small", False)]
    assert not result["is_sampled"]
    [note] = result["notes"]
    assert "/even is stale (/orders is now at version 2)" in note
    assert note.endswith("cupola build /even")


def test_an_unbuilt_input_that_is_made_from_whole_inputs_is_whole(shop):
    shown = shop.cupola("preview", "/notes", "--sample", "all", "--param", "by=12").stdout
    assert "rows (/even): all 10 rows\n" in shown
    assert "samples" not in shown


def test_a_failure_names_the_line_and_leaves_no_file(shop):
    before = stored(shop)
    result = preview(shop, "/scaled", "--param", "by=0", status=1)
    assert "ZeroDivisionError" in result["error"]
    assert "12 // by.value" in result["error"]
    assert stored(shop) == before


def test_a_file_of_several_transforms_lists_them(shop):
    error = shop.cupola("preview", shop.root / "src/jobs.py", status=1).stderr
    assert "names 4 transforms" in error
    assert "'/history'" in error


def test_only_what_the_target_needs_must_load_and_exist(shop):
    others = JOBS.replace('"/', '"/other/').replace(
        "logging.basicConfig()", "import a_private_library"
    )
    broken = shop.write("src/broken.py", others)
    assert "a_private_library" in shop.cupola("preview", broken, status=1).stderr
    shop.write(
        "src/jobs.py",
        JOBS.replace('"/even"), orders=Input("/orders', '"/even"), orders=Input("/gone'),
    )
    error = shop.cupola("preview", "/scaled", status=1).stderr
    assert "/gone" in error
    assert "cupola import" in error
    assert "a_private_library" not in error


@pytest.mark.slow
def test_an_incremental_transform_runs_as_the_next_build_would_unless_nothing_is_new(shop):
    shop.build("/history")
    result = preview(shop, "/history")
    assert result["mode"].startswith("full run, since no input has new rows")
    assert (result["printed"], result["outputs"]["/history"]["row_count"]) == (["False 0 0"], 20)

    add_orders(shop, [20, 21, 22], "APPEND")
    result = preview(shop, "/history", "--sample", "orders=2")
    assert (result["mode"], result["printed"]) == ("incremental run", ["True 20 2"])
    assert values(result, "/history") == [20, 21]
    assert result["outputs"]["/history"]["action"] == "append"


@pytest.mark.slow
def test_reads_a_branch_and_a_linked_table_without_recording_it(shop, tmp_path):
    pq.write_table(pa.table({"id": [2, 3]}), table := tmp_path / "table.parquet")
    shop.cupola("import", table, "/orders", "--branch", "trial")
    assert values(preview(shop, "/even", "--branch", "trial"), "/even") == [2]

    shop.write("src/jobs.py", JOBS.replace("/orders", "/outside"))
    shop.write("cupola.toml", f'[links]\n"/outside" = "{table}"\n')
    before = stored(shop)
    assert values(preview(shop, "/even"), "/even") == [2]
    assert stored(shop) == before
    shop.build("/even")
    pq.write_table(pa.table({"id": [4, 6, 8]}), table)
    assert values(preview(shop, "/even", "--sample", 2), "/even") == [4, 6]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_blocks_no_build_survives_gc_and_leaves_nothing_when_stopped(shop, stop):
    shop.write("hold", "")
    with shop.start("preview", "/slow", "--sample", 1, TEST_MARK=str(shop.root)) as process:
        try:
            read_until(process, "holding")
            staged = set(shop.workspace.path.glob("data/*/**/*.parquet"))
            assert shop.build("/slow")["/slow"]["rows"] == {"/slow": 20}
            shop.cupola("gc")
            assert all(file.exists() for file in staged)
        finally:
            process.send_signal(stop)
            process.communicate()
    assert not processes_marked(str(shop.root))
    if stop == signal.SIGKILL:
        shop.cupola("gc")
    folders = {folder.name for folder in shop.workspace.path.glob("data/*")}
    assert folders == {version.folder for version in shop.workspace.catalog.history()}


@pytest.mark.slow
def test_watch_follows_saves_survives_errors_and_ignores_what_the_run_writes(repo):
    repo.write("src/jobs.py", WATCHED)
    helper = repo.write("src/helper.py", "VALUE = 1")
    repo.write("lookup.csv", "a")
    options = {"CUPOLA_WARM": "0", "TEST_MARK": str(repo.root)}
    with repo.start("preview", "/watched", "--watch", **options) as process:
        try:
            assert "saw 1 a" in read_until(process, "Watching")
            helper.write_text("VALUE = = 2")
            assert "SyntaxError" in read_until(process, "Watching")
            repo.write("src/.helper.py.tmp", "VALUE = 2").replace(helper)
            assert "saw 2 a" in read_until(process, "Watching")
            time.sleep(0.5)  # Time for a round that nothing asked for.
            repo.write("lookup.csv", "b")
            shown = read_until(process, "Watching")
            assert "lookup.csv changed" in shown
            assert shown.count("saw") == shown.count("saw 2 b") == 1
        finally:
            process.send_signal(signal.SIGINT)
            rest, _ = process.communicate()
    assert (process.returncode, rest.strip()) == (130, "")
    assert not processes_marked(str(repo.root))


@pytest.mark.slow
def test_spark_and_sql_transforms_in_a_bucket(bucket_workspace, repo):
    from cupola.data import storage

    repo.write("src/jobs.py", ON_SPARK)
    query = "CREATE TABLE `/total` AS SELECT sum(id) AS id, first(wait) AS wait FROM `/copy`"
    file = repo.write("transforms-sql/src/main/sql/total.sql", query)
    add_orders(repo, range(200))
    before = storage.list_files(bucket_workspace)
    result = preview(repo, file, "--where", "/features: odd = 1", "--sample", "/orders=6")
    assert values(result, "/total") == [1 + 3 + 5]
    assert values(result, "/total", "wait") == ["1 day, 0:00:00"]
    assert values(result["upstream"][1], "/copy", "vector")[1]["values"] == [3.0]
    assert storage.list_files(bucket_workspace) == before


@pytest.mark.slow
def test_a_model_is_trained_and_not_registered(repo):
    repo.write("src/jobs.py", ON_SPARK)
    add_orders(repo, range(200))
    before = stored(repo)
    model = preview(repo, "/model")["outputs"]["/model"]
    assert model["adapter"] == "BoosterModelAdapter"
    assert model["metrics"]
    assert "cupola build /model" in repo.cupola("preview", "/scores", status=1).stderr
    assert stored(repo) == before
    repo.build("/model")
    result = preview(repo, "/scores", "--sample", 3)
    assert result["outputs"]["/scores"]["row_count"] == 3
    assert [(i["alias"], i["version"]) for i in result["inputs"]] == [("/orders", 1), ("/model", 1)]


@pytest.mark.slow
def test_with_postgresql_a_search_writes_no_journal(repo, postgres, monkeypatch):
    monkeypatch.setenv("CUPOLA_CATALOG_URL", postgres.new_database())
    repo.write("src/jobs.py", SEARCH)
    add_orders(repo, range(20))
    before = stored(repo)
    assert values(preview(repo, "/best", "--sample", 3), "/best", "rows") == [3]
    assert stored(repo) == before
    assert not list(repo.root.glob("journal*"))
    repo.build()
    journal = (repo.root / "journal.log").read_bytes()
    assert values(preview(repo, "/best", "--sample", 3), "/best", "rows") == [3]
    assert (repo.root / "journal.log").read_bytes() == journal


@pytest.mark.slow
def test_a_linked_table_that_must_be_copied_is_read_at_its_last_version(repo, tmp_path):
    def write(*ids):
        pq.write_table(pa.table({"id": pa.array(ids, pa.uint32())}), tmp_path / "table.parquet")

    write(2, 3)
    repo.write("src/jobs.py", JOBS)
    repo.write("cupola.toml", f'[links]\n"/orders" = "{tmp_path}/table.parquet"\n')
    assert "has no version yet" in repo.cupola("preview", "/even", status=1).stderr
    repo.build("/even")
    assert not preview(repo, "/even")["notes"]
    write(4, 6, 8)
    before = stored(repo)
    result = preview(repo, "/even")
    assert values(result, "/even") == [2]
    assert "Only a build reads its present rows" in result["notes"][0]
    assert stored(repo) == before


@pytest.mark.slow
def test_through_connect_the_server_reads_the_sample(repo, connect_server):
    repo.write("src/jobs.py", ON_SPARK)
    add_orders(repo, range(200))
    result = preview(repo, "/features", "--master", connect_server, "--where", "id > 197")
    assert values(result, "/features") == [198, 199]
