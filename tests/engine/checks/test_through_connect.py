"""Through Spark Connect, the server's tasks check a table that is in a bucket."""

import json

import pytest

from support import run_python

CODE = """
    import json, sys
    import pyarrow as pa
    from pyspark.sql import SparkSession
    from cupola import Workspace
    from cupola.engine.checks.database import Database
    from cupola.engine.checks.evaluator import run_checks
    from cupola.engine.checks.executors import MAX_ROWS_SETTING
    from transforms import expectations as E
    from transforms.api import Check

    workspace = Workspace("workspace")
    rows = {"id": [7, *range(99)], "text": ["ab", "aa"] * 50}
    tables = {"rows": rows, "other": {"id": range(90)}}
    for name, columns in tables.items():
        workspace.write(name, pa.table(columns).to_reader())
    views = {name: workspace.dataset(name) for name in tables}
    expectations = [
        E.primary_key("id"),
        E.col("text").rlike("a(?!a|$)"),
        E.col("id").is_in_foreign_col(E.dataset_ref("other").col("id")),
        E.col("id").sum().lt(0),
    ]
    checks = [Check(each, str(number), "WARN") for number, each in enumerate(expectations)]

    del Database.run  # So this process can read no rows.
    spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
    try:
        spark.conf.set(MAX_ROWS_SETTING, "10")
        print(json.dumps([r.evidence for r in run_checks(checks, "/rows", "rows", views, spark)]))
    finally:
        spark.stop()
"""


@pytest.mark.slow
def test_counts_and_examples_come_from_the_servers_tasks(
    connect_server, bucket_workspace, tmp_path
):
    key, pattern, lookup, total = json.loads(run_python(CODE, tmp_path, connect_server))
    assert key == "1 group(s) fail, such as:\nid=7, count=2"
    assert pattern == "50 row(s) fail, such as:\ntext='aa'"
    assert lookup.startswith("9 row(s) fail, such as:\nid=9")
    assert total == f"sum(id)={7 + sum(range(99))}"
