"""A job is fresh exactly while nothing that it used has changed.

Each case is a package in one repository. `@` in its files is 1 in the first build and 2 in the
second, and so is the environment variable N. `PKG` is the package's name.
"""

import json
import os
import py_compile
import shutil
import sqlite3
import textwrap
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

JOB = """
import functools, glob, importlib, json, os, pickle, runpy, sqlite3, subprocess, sys
from pathlib import Path
import pyarrow as pa
from transforms.api import Output, transform
HERE = Path(__file__).parent
{top}
@transform.using(out=Output("/PKG"))
def compute(out):
    out.write_table(pa.table({{"v": [str({expression})]}}))
"""
N = 'int(os.environ["N"])'


class Case(NamedTuple):
    expression: str
    top: str = ""
    files: dict = {}  # noqa: RUF012


def settings(text):
    return {"settings.py": "import datetime, decimal, os\n" + textwrap.dedent(text)}


def reading(expression, text):
    return Case(expression, "from . import settings", settings(text))


NOTICED = {
    "a computed file name": Case('(HERE / ("%s.%s" % ("a", "b"))).read_text()', "", {"a.b": "@"}),
    "a hidden file": Case('open("src/PKG/.env").read()', "", {".env": "@"}),
    "a file's size": Case(
        'sum(e.stat().st_size for e in os.scandir(HERE / "s"))', "", {"s/@": "a"}
    ),
    "a file outside": Case('open("../PKG.txt").read()', "", {"../../../PKG.txt": "@"}),
    "a new file in a folder": Case('len(os.listdir(HERE / "q"))', "", {"q/@": ""}),
    "whether a file exists": Case("1 + (HERE / str(1 + 1)).exists()", "", {"@": ""}),
    "a file read in a thread": Case(
        'ThreadPoolExecutor().submit(Path.read_text, HERE / "t").result()',
        "from concurrent.futures import ThreadPoolExecutor",
        {"t": "@"},
    ),
    "a package's resource": Case(
        '(files(__package__) / "r").read_text()',
        "from importlib.resources import files",
        {"r": "@"},
    ),
    "a file that a program is given": Case(
        'int(subprocess.check_output(["cat", HERE / "c"]))', "", {"c": "@"}
    ),
    "a file read by Arrow": Case(
        'csv.read_csv(f"{HERE}/t")["a"][0]', "from pyarrow import csv", {"t": "a\n@\n"}
    ),
    "a pattern read by Polars": Case(
        'polars.scan_csv("src/PKG/t/*").collect().height', "import polars", {"t/@": "a\n0\n"}
    ),
    "a file in DuckDB's SQL": Case(
        "duckdb.connect().sql(f\"from read_csv('src/PKG/t')\").fetchall()[0][0]",
        "import duckdb",
        {"t": "a\n@\n"},
    ),
    "a file cached on import": Case(
        "load()",
        '@functools.cache\ndef load(): return (HERE / "c").read_text()\nclass Unused: x = load()',
        {"c": "@"},
    ),
    "a file behind a library's object": Case(
        'PARSER["a"]["b"]',
        'import configparser\nPARSER = configparser.ConfigParser()\nPARSER.read(HERE / "c")',
        {"c": "[a]\nb = @"},
    ),
    "a module by its path": Case('runpy.run_path(f"{HERE}/h")["X"]', "", {"h": "X = @"}),
    "a module by a computed name": Case(
        'importlib.import_module("." + "h", __package__).X', "", {"h.py": "X = @"}
    ),
    "a module imported late": Case(
        "late()", "def late():\n from .h import X\n return X", {"h.py": f"import os\nX = {N}"}
    ),
    "a docstring": Case("h.q.__doc__", "from . import h", {"h.py": 'def q(): "@"'}),
    "a variable": Case('os.getenv("N")'),
    "a variable in a template": Case('os.path.expandvars("$N")'),
    "variables by prefix": Case('[v for k, v in os.environ.items() if k == "N"][0]'),
    "a date": reading("settings.DAY.day", f"DAY = datetime.date(2024, 1, {N})"),
    "a timedelta in a helper": reading(
        "settings.f()", f"X = datetime.timedelta({N})\ndef f(): return [X.days for _ in 'a'][0]"
    ),
    "a decimal in a class": reading("settings.C().x", f"class C: x = decimal.Decimal({N})"),
    "a dataclass": reading(
        "settings.C.x",
        f"from dataclasses import dataclass\n@dataclass\nclass K: x: int\nC = K({N})",
    ),
    "a list's order": reading("settings.L[0]", f"L = sorted('12', reverse={N} == 2)"),
    "a frame": reading("settings.F.a[0]", f"import pandas\nF = pandas.DataFrame({{'a': [{N}]}})"),
    "a name by getattr": reading("getattr(settings, 'x'.upper())", "X = @"),
    "a name by globals": Case("globals()['x'.upper()]", "X = @"),
    "a name in a query": Case(
        "len(pandas.DataFrame({'a': [0, 1]}).query('a < ' + chr(64) + 'LIMIT'))",
        "import pandas\nLIMIT = @",
    ),
    "a star import": Case("X", "from .settings import *", settings("X = @")),
    "a choice of function": reading(
        "settings.f()", f"if {N} == 1:\n def f(): return 1\nelse:\n def f(): return 2"
    ),
    "a decorator": reading(
        "settings.f()", "def wrap(g): return lambda: g() + @\n\x40wrap\ndef f(): return 0"
    ),
    "a base class": reading(
        "settings.B().f()", "class A:\n def f(self): return @\nclass B(A): ..."
    ),
    "a rule that registers itself": Case(
        "RULES[0]()",
        "from .settings import RULES",
        settings("RULES = []")
        | {"rule.py": "import transforms\nfrom .settings import RULES\nRULES.append(lambda: @)"},
    ),
    "rules in the order of their import": Case(
        "RULES[0]() * len(RULES) // 3",
        "from .settings import RULES",
        settings("RULES = []")
        | {
            f"{name}.py": f"import transforms\nfrom .settings import RULES\nRULES.append({rule})"
            for name, rule in {"a": "lambda: @", "m": "'no code'", "z": "lambda: 9"}.items()
        },
    ),
    "a reader held in a constant": Case(
        "READERS['csv']('src/PKG/t')['a'][0]",
        "import polars\nREADERS = {'csv': polars.read_csv}",
        {"t": "a\n@\n"},
    ),
    "a file read in a forked process": Case(
        'multiprocessing.get_context("fork").Pool(1).apply(read)',
        'import multiprocessing\ndef read(): return (HERE / "f").read_text()',
        {"f": "@"},
    ),
    "a table that DuckDB finds among the variables": Case(
        "total()",
        "import duckdb\nT = pa.table({'a': [@]})\n"
        "def total():\n rows = T\n return duckdb.sql('select sum(a) from rows').fetchall()[0][0]",
    ),
    "a file read in a spawned process": Case(
        'multiprocessing.get_context("spawn").Pool(1).apply(h.read)',
        "import multiprocessing\nfrom . import h",
        {"h.py": "def read(): return open(__file__[:-3]).read()", "h": "@"},
    ),
    "a module that appears": Case(
        "1 + found()",
        "def found():\n try: return bool(importlib.import_module(f'{__package__}.m2'))\n"
        " except ImportError: return 0",
        {"m@.py": ""},
    ),
    "an object that a library changed on import": Case(
        "PARSER.getint('a', 'b')",
        "import configparser\nPARSER = configparser.ConfigParser()\n"
        "SEEN = [PARSER.read_dict({'a': {'b': @}})]",
    ),
    "an object that another module decorates with": Case(
        "ENV.from_string('{{ 0 | f }}').render()",
        "from .settings import ENV",
        settings("import jinja2\nENV = jinja2.Environment()\ndef add(f): ENV.filters['f'] = f")
        | {"f.py": "import transforms\nfrom .settings import add\n@add\ndef f(_): return @"},
    ),
    "a subclass in another module": Case(
        "settings.A.__subclasses__()[0].x",
        "from . import settings",
        settings("class A: ...")
        | {"b.py": "import transforms\nfrom .settings import A\nclass B(A): x = @"},
    ),
    "an option set by a helper": Case(
        "decimal.getcontext().Emax - 999",
        "import decimal\nfrom . import settings",
        settings("def f(): decimal.getcontext().Emax = 999 + @\nDONE = f()"),
    ),
}
IGNORED = {
    "a comment and a docstring": reading("settings.f()", "def f():\n '''@'''\n return 1  # @"),
    "another constant": reading("settings.X", "X = 1\nY = @\nZ = datetime.timedelta(Y)"),
    "another constant that is imported": Case(
        "X", "from .settings import X, Y", settings("X = 1\nY = @")
    ),
    "another constant beside the job": Case("X", "X = 1\nY = {'a': @}"),
    "another constant from a helper": reading(
        "settings.X",
        "def env(name): return os.getenv(name, '1')\nX, Z = env('UNSET'), 0\nY = env('N')",
    ),
    "another constant in a branch": reading("settings.X", "X = 1\nif X: Y = @\nelse: Y = None"),
    "another function": reading("settings.f()", "def f(): return 1\ndef g(): return @"),
    "a variable behind another constant": reading("settings.X", f"X = 1\nY = {N}"),
    "the time in another constant": reading("settings.X", "X = 1\nNOW = datetime.datetime.now()"),
    "a file behind another constant": Case("1", "Y = (HERE / 'y').read_text()", {"y": "@"}),
    "another file of the type": Case(
        '(HERE / f"{1}.sql").read_text()', "", {"1.sql": "1", "2.sql": "@"}
    ),
    "a module that is not imported": Case("1", "", {"other.py": "import transforms\nX = @"}),
    "a local name that hides a constant": Case("f(1)", "X = @\ndef f(X): return X"),
    "a list made from a set": Case("len(L) - 7", "L = list(set('abcdefgh'))"),
    "a block that only a script runs": Case("1", "if __name__ == '__main__': print(@)"),
    "a file that the job writes": Case(
        '(HERE / "log").write_text("a") * len((HERE / "log").read_text())', "", {"log": "@"}
    ),
    "a temporary folder": Case(
        "len(os.listdir(tempfile.mkdtemp(dir='..'))) + 1",
        "import tempfile",
    ),
}
CASES = NOTICED | IGNORED


def write_cases(repo, number):
    for place, case in enumerate(CASES.values()):
        job = JOB.format(top=case.top, expression=case.expression)
        for name, text in {"__init__.py": "", "job.py": job, **case.files}.items():
            # An @ that starts a line is a decorator's.
            text = "\n".join(
                line[:1] + line[1:].replace("@", str(number)) for line in text.split("\n")
            )
            text = str(number) if text == "@" else text.replace("\n@\n", f"\n{number}\n")
            name = f"src/PKG/{name.replace('@', str(number))}"
            repo.write(name.replace("PKG", f"p{place}"), text.replace("PKG", f"p{place}"))


@pytest.fixture(scope="module")
def builds(new_repo):
    """For each case: its status when nothing changed, then after the edit, and its two values."""
    repo = new_repo()
    repo.write("src/stray-1.0.dist-info/RECORD", "p0/job.py,,\n")
    write_cases(repo, 1)
    repo.build(N="1")
    again = repo.build(N="1")
    write_cases(repo, 2)
    edited = repo.build(N="2")
    workspace, found = repo.workspace, {}
    for place, name in enumerate(CASES):
        alias = f"/p{place}"
        values = [workspace.dataset(alias, v).arrow()["v"][0].as_py() for v in (1, None)]
        found[name] = [again[alias]["status"], edited[alias]["status"], *values]
    return found


@pytest.mark.parametrize("case", NOTICED)
def test_a_change_to_what_a_job_used_is_noticed(builds, case):
    assert builds[case] == ["fresh", "built", "1", "2"]


@pytest.mark.parametrize("case", IGNORED)
def test_a_change_to_anything_else_rebuilds_nothing(builds, case):
    assert builds[case] == ["fresh", "fresh", "1", "1"]


def value_of(repo, alias="/PKG"):
    return repo.workspace.dataset(alias).arrow()["v"][0].as_py()


def test_only_digests_are_stored_and_a_moved_repository_stays_fresh(repo):
    expression = "len(os.environ['WORD'] + PHRASE + (HERE / 'a').read_text())"
    repo.write("job.py", JOB.format(top="PHRASE = 'b' + 'ackwater'", expression=expression))
    repo.write("a", "text")
    repo.build(WORD="undergrowth")
    with sqlite3.connect(repo.root / ".cupola/catalog.db") as catalog:
        [(stored,)] = catalog.execute("select fingerprint from jobs")
    assert set(json.loads(stored)["reads"]) == {"file:a", "variable:WORD"}
    assert "undergrowth" not in stored
    assert "backwater" not in stored
    repo.root = shutil.move(repo.root, repo.root.with_name("moved"))
    assert repo.build(WORD="undergrowth")["/PKG"]["status"] == "fresh"
    assert repo.build(WORD="x")["/PKG"]["reason"] == "the environment variable WORD changed"


def test_the_plan_and_the_job_see_one_date(repo):
    top = "import datetime\nZONE = datetime.datetime.now().astimezone().utcoffset()"
    repo.write("job.py", JOB.format(top=top, expression="ZONE"))
    statuses = [repo.build(TZ=zone)["/PKG"]["status"] for zone in ("AAA-13", "BBB+11")]
    assert (statuses, value_of(repo)) == (["built", "fresh"], "0:00:00")


def test_an_option_that_any_module_sets_on_import_applies_and_counts(repo):
    repo.write("job.py", JOB.format(top="import decimal", expression="decimal.getcontext().prec"))
    for digits in ("5", "6"):
        repo.write(
            "other.py", f"import decimal\nimport transforms\ndecimal.getcontext().prec = {digits}"
        )
        repo.build()
        assert value_of(repo) == digits


def test_old_bytecode_is_never_run(repo):
    repo.write("job.py", JOB.format(top="import h", expression="h.X"))
    helper = repo.write("h.py", "X = 1")
    py_compile.compile(helper)
    before = helper.stat()
    helper.write_text("X = 2")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    repo.build()
    assert value_of(repo) == "2"


EDITS_WHILE_RUNNING = """
    import subprocess
    import pyarrow as pa
    import helper
    from transforms.api import Output, transform

    def editing(name, command):
        @transform.using(out=Output(name))
        def compute(out):
            text = open("rates").read()
            subprocess.run(["sh"], input=command, text=True)
            out.write_table(pa.table({{"v": [text + open("rates").read() + helper.used()]}}))
        return compute

    JOB = editing("/PKG", {command!r})
"""


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("echo 2 > rates", "rates"),
        ("echo \"def used(): return 'b'\" > helper.py", "helper.py"),
        ("echo 'def unused(): ...' >> helper.py", None),
    ],
)
def test_nothing_is_committed_if_what_a_job_used_changes_while_it_runs(repo, command, changed):
    repo.write("job.py", EDITS_WHILE_RUNNING.format(command=command))
    repo.write("helper.py", "def used(): return 'a'\n")
    repo.write("rates", "1")
    job = repo.build(status=int(bool(changed)))["/PKG"]
    assert job["error"] == (
        changed and f"{changed} changed during the build, so nothing was committed. Build again."
    )
    assert bool(repo.workspace.catalog.heads()) == (not changed)


LEAVES_STATE = """
    import os
    import numpy as np
    import pandas as pd
    from transforms.api import Input, Output, transform

    COLUMNS = ["x", "label"]
    np.random.seed(0)

    def look_and_spoil(out, **_):
        state = [*COLUMNS, os.getenv("LEFT"), os.getcwd(), np.random.rand()]
        state.append(pd.get_option("display.width"))
        out.write_table(pd.DataFrame({"v": [str(state)]}))
        COLUMNS.pop()
        os.environ["LEFT"] = "behind"
        os.chdir("..")
        pd.set_option("display.width", 7)

    first = transform.using(out=Output("/first"))(look_and_spoil)
    second = transform.using(out=Output("/second"), first=Input("/first"))(look_and_spoil)
"""


def test_one_jobs_state_does_not_reach_the_next(repo):
    repo.write("jobs.py", LEAVES_STATE)
    repo.build()
    assert value_of(repo, "/first") == value_of(repo, "/second")
    assert {job["status"] for job in repo.build().values()} == {"fresh"}


ON_SPARK = """
    import os
    from pyspark.sql import functions as F
    from transforms.api import Input, Output, transform_df
    import helper

    def look_and_spoil(ctx, **_):
        spark = ctx.spark_session
        views = str([table.name for table in spark.catalog.listTables()])
        spark.range(1).createTempView("left")
        hadoop = spark.sparkContext._jsc.hadoopConfiguration()
        assert not hadoop.get("left")
        counted = spark.sparkContext.accumulator(0)
        spark.sparkContext.parallelize([1, 2], 1).foreach(counted.add)
        return spark.range(1, numPartitions=1).select(
            F.concat(F.udf(helper.visit)(), F.lit(f" {views} {counted.value}")).alias("v")
        )

    first = transform_df(Output("/first"), lookup=Input("/lookup"))(look_and_spoil)
    second = transform_df(Output("/second"), first=Input("/first"))(look_and_spoil)

    @transform_df(Output("/lookup"))
    def lookup(ctx):
        ctx.spark_session.sparkContext._jsc.hadoopConfiguration().set("left", "behind")
        return ctx.spark_session.read.parquet(os.path.join("tables", "a" + "b"))
"""
VISITS = """
    VISITS = []
    def visit():
        VISITS.append(open("ra" + "tes").read())
        return " ".join(VISITS)
"""


@pytest.mark.slow
def test_sparks_workers_start_clean_and_their_reads_are_recorded(repo):
    repo.root = repo.root.with_name("plain")  # Spark would read the usual name as a pattern.
    repo.write("jobs.py", ON_SPARK)
    repo.write("helper.py", VISITS)
    repo.write("rates", "1")
    (table := repo.root / "tables/ab").mkdir(parents=True)
    pq.write_table(pa.table({"v": [1]}), table / "1")
    repo.build()
    assert value_of(repo, "/first") == value_of(repo, "/second") == "1 [] 3"
    assert {job["status"] for job in repo.build().values()} == {"fresh"}
    repo.write("rates", "2")
    pq.write_table(pa.table({"v": [2]}), table / "2")
    jobs = repo.build("--dry-run")
    assert jobs["/lookup"]["reason"] == "tables/ab changed"
    (table / "2").unlink()
    assert repo.build("--dry-run")["/first"]["reason"] == "rates changed"
