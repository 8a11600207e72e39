"""Repositories that do not load whole or lack inputs, through the command line."""

import json
import signal
from textwrap import dedent

import pyarrow as pa
import pytest

from cupola import CupolaError, NotFoundError, Project
from cupola.project.fresh_process import run_in_fresh_process
from cupola.project.planning import source_inputs, writer_of

SHOP = "transforms-python/src/shop"
RID = "ri.foundry.main.dataset.0a1b2c3d-0000-0000-0000-0000000000"
API = "import polars as pl\nfrom transforms.api import *\n"
DISCOVERS = "import shop\nmine = Pipeline()\nmine.discover_transforms(shop)"


def module(repo, name, text, first=""):
    repo.write(f"{SHOP}/{name}.py", f"{first}\n{API}{dedent(text)}")


def making(output, value=1):
    frame = f"pl.DataFrame({{'n': [{value}]}})"
    return f"@transform_polars(Output({output}))\ndef compute():\n    return {frame}\n"


def copying(source, output, name="rows"):
    declared = f"Output({output!r}), {name}=Input({source!r})"
    return f"@transform_polars({declared})\ndef compute({name}):\n    return {name}\n"


def put(repo, alias):
    rows = pa.table({"n": [1, 2]})
    repo.workspace.add_version(alias, "dataset", lambda area: area.write_arrow(rows.to_reader()))


def statuses(jobs):
    return {alias: job["status"] for alias, job in jobs.items()}


def ask(repo, question, **options):
    return run_in_fresh_process(question, repo.root, [], options)


def test_broken_modules_fail_alone_and_each_cause_is_named_once(repo):
    module(repo, "fine", making("'/fine'"))
    module(repo, "a", making("'/a'"), first="import team_lib\nimport other_lib")
    module(repo, "b", making("'/b'"), first="from shop.a import compute as theirs")
    module(repo, "exits", making("'/exits'"), first="import sys; sys.exit(0)")
    module(repo, "typo", making("'/typo'") + "def oops(:")
    module(repo, "helper", "1 / 0")
    module(repo, "reader", copying("/a", "/reader"))
    repo.write("transforms-sql/src/main/sql/bad.sql", "CREATE TABLE `/bad` AS SELECT (")
    repo.write("transforms-python/conda_recipe/meta.yaml", "requirements: {run: [team-lib, numpy]}")

    done = repo.cupola("build", "--json", status=1)
    facts = json.loads(done.stdout)
    assert {job["outputs"][0]: job["status"] for job in facts["jobs"]} == {
        "/fine": "built",
        "/reader": "skipped",
        **dict.fromkeys(["/a", "/b", "/exits", "/typo", "/bad", f"{SHOP}/helper.py"], "failed"),
    }
    assert (facts["packages_to_install"], facts["missing_inputs"]) == (["team-lib"], [])
    for once in ("No module named", "SystemExit", "SyntaxError", "ZeroDivisionError", "bad.sql:1"):
        assert done.stderr.count(once) == 1
    assert f"This stops {SHOP}/a.py, {SHOP}/b.py." in done.stderr
    assert "not found: other_lib, team_lib." in done.stderr
    assert done.stderr.index("private library") < done.stderr.index("pip install team-lib\n")

    assert statuses(repo.build("/fine")) == {"/fine": "fresh"}
    assert "No module named" in repo.cupola("build", "/reader", status=1).stdout
    nodes = json.loads(repo.cupola("graph", "--json").stdout)["nodes"]
    assert {node["alias"]: node["state"] for node in nodes}.items() >= {
        ("/a", "failed"),
        ("/fine", "fresh"),
        ("/reader", "never built"),
    }


def test_the_old_output_of_a_broken_module_does_not_pass_for_an_import(repo):
    computed = making("'/'.join(['', 'computed'])")
    module(repo, "pipeline", DISCOVERS)
    module(repo, "writer", computed, first="import pandas\npandas.set_option('display.width', 9)")
    module(repo, "reader", copying("/computed", "/copy"))
    module(repo, "apart", making("'/apart'"))
    repo.build()
    module(repo, "writer", computed, first="import absent_library")
    # Each job depended on the option that the module set, and none runs again for its loss.
    assert statuses(repo.build(status=1)) == {
        "/computed": "failed",
        "/copy": "skipped",
        "/apart": "fresh",
    }
    assert ask(repo, writer_of, alias="/computed") == "shop.writer:compute"
    with pytest.raises(CupolaError, match=r"(?s)is unknown.*absent_library"):
        ask(repo, writer_of, alias="/other")

    (repo.root / SHOP / "writer.py").rename(repo.root / SHOP / "moved.py")
    printed = repo.cupola("build", "/copy", status=1).stdout
    assert "skipped /copy" in printed
    assert "/computed may be out of date: shop.writer:compute built it" in printed
    assert "absent_library" in printed
    assert "/computed is stale" in repo.cupola("preview", "/copy").stdout
    repo.write("cupola.toml", 'exclude = ["shop.moved"]')
    assert repo.build("/copy", "--dry-run").keys() == {"/copy"}


def test_many_obstacles_take_a_line_each(repo):
    for n in range(30):
        module(repo, f"reader{n}", copying(f"/raw/in{n:02}", f"/out{n}"))
    for n in range(7):
        module(repo, f"broken{n}", making(f"'/made{n}'"), first=f"import os; os._exit({n})")
    printed = repo.cupola("build", status=1).stdout
    assert all(printed.count(f"/raw/in{n:02} is read") == 1 for n in range(30))
    assert f"{SHOP}/broken0.py:1: SystemExit: os._exit(0) was called\n" in printed
    assert "27 more jobs that cannot start" in printed
    assert "cupola import FOLDER --all" in printed
    assert len(printed.splitlines()) < 30 + 7 + 25


def test_a_crash_on_import_names_its_line(repo):
    crash = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"
    module(repo, "crashes", making("'/a'"), first=crash)
    assert 'crashes.py", line 1' in repo.cupola("check", status=-signal.SIGABRT).stderr


@pytest.mark.slow
def test_a_pipeline_that_names_a_broken_module_keeps_the_others(repo):
    for name in ("a", "b", "c", "d", "gathered", "unlisted"):
        first = "import absent_library" if name in "ac" else ""
        module(repo, name, making(f"'/{name}'"), first)
    module(repo, "lists", "from shop import gathered, a\nALL = [gathered.compute]")
    pipeline = """
        from . import a, b
        import shop.c, shop.d
        from shop.lists import ALL
        try:
            import optional_library
        except ImportError:
            mine = Pipeline()
        own = transform_polars(Output("/own"))(lambda: a.rows())
        mine.add_transforms(a.compute, b.compute, shop.c.compute, *ALL + [shop.d.compute], own)
    """
    module(repo, "pipeline", pipeline)
    assert statuses(repo.build(status=1)) == {
        **dict.fromkeys(["/b", "/d"], "built"),
        **dict.fromkeys(["/a", "/c", "/gathered", "/own"], "failed"),
    }
    module(repo, "pipeline", "def oops(:")
    assert "SyntaxError" in repo.build("/b", status=1)["/b"]["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", ["{}\nimport absent_library", "import absent_library\n{}", "{}\ndef oops(:"]
)
def test_a_job_does_not_run_on_a_value_that_a_broken_module_changes(repo, code):
    repo.write(f"{SHOP}/settings.py", "import logging\nTABLES, LIMIT, log = [], 1, logging.root")
    adds = "from shop import settings\nsettings.TABLES.append(1)\nsettings.log.info('')"
    module(repo, "adds", code.format(f"{adds}\npl.Config.set_tbl_rows(3)"))
    module(repo, "counts", making("'/counts'", "len(TABLES)"), "from shop.settings import TABLES")
    uses = "from shop.settings import LIMIT, log"
    module(repo, "apart", making("'/apart'", "log.info('') or LIMIT"), uses)
    jobs = repo.build("/counts", "/apart", status=1)
    assert statuses(jobs) == {"/counts": "failed", "/apart": "built"}
    assert jobs["/counts"]["load_failures"] == ["shop.adds"]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import absent_library"])
def test_a_job_that_needs_every_module_runs_without_the_broken_one(repo, first):
    module(
        repo,
        "pipeline",
        f"import pandas\npandas.set_option('display.width', 9)\n{DISCOVERS}",
        first,
    )
    module(repo, "broken", "import absent_library")
    module(repo, "width", making("'/width'", "pandas.get_option('display.width')"), "import pandas")
    assert repo.build("/width")["/width"]["metrics"] == {"n": 9}


def test_missing_inputs_are_listed_once_and_the_rest_is_built(repo):
    put(repo, "/data/orders")
    module(repo, "fine", copying("/data/orders", "/fine"))
    module(repo, "one", copying(f"{RID}01", "/one", "customers"))
    module(repo, "two", copying(f"{RID}01", "/two"))
    module(repo, "typo", copying("/data/ordres", "/typo"))
    module(
        repo, "profile", "@configure('NUM_EXECUTORS2')\n@transform(o=Output('/p'))\ndef f(o): ..."
    )
    files = """
        def listing(folder):
            return folder.filesystem().ls()

        @transform.using(scans=Input("/data/it's scans"), out=Output("/listed"))
        def compute(scans, out):
            listing(scans)
    """
    module(repo, "files", files)
    done = repo.cupola("build", "--json", status=1)
    facts = json.loads(done.stdout)
    assert [job["outputs"] for job in facts["jobs"] if job["status"] != "failed"] == [["/fine"]]
    keys = ("name", "readers", "read_as_files", "read_as_rows", "similar")
    assert [[each[key] for key in keys] for each in facts["missing_inputs"]] == [
        ["/data/it's scans", ["shop.files:compute"], True, False, None],
        ["/data/ordres", ["shop.typo:compute"], False, True, "/data/orders"],
        ["customers~00000001", ["shop.one:compute", "shop.two:compute"], False, True, None],
    ]
    assert done.stderr.count(RID) == 1
    assert """cupola import FILE '/data/it'"'"'s scans' --raw""" in done.stderr
    checked = json.loads(repo.cupola("check", "--json", status=1).stdout)
    assert checked["missing_inputs"] == facts["missing_inputs"]
    assert "NUM_EXECUTORS2" in checked["problems"][0]
    assert [each.alias for each in ask(repo, source_inputs) if not each.is_missing] == [
        "/data/orders"
    ]
    with pytest.raises(NotFoundError, match="/data/ordres is read by"):
        Project(repo.root).check("/typo")
    with pytest.raises(NotFoundError, match="/data/ordres is read by"):
        Project(repo.root).build(["/typo", "/fine"], force=True)
    assert repo.workspace.find_version("/fine").number == 2


@pytest.mark.slow
def test_rids_get_names_that_work_as_arguments_and_change_nothing_stored(repo):
    module(repo, "clean_orders", copying(f"{RID}01", f"{RID}02", "orders"))
    repo.cupola("import", repo.write("rows.csv", "n\n1\n"), "orders~00000001")
    assert "built   clean_orders~00000002@1" in repo.cupola("build", "clean_orders~00000002").stdout
    assert set(repo.workspace.catalog.heads()) == {f"{RID}01", f"{RID}02"}
    for command in (["check"], ["graph"], ["graph", "--format", "dot"]):
        printed = repo.cupola(*command).stdout
        assert "orders~00000001" in printed
        assert RID not in printed
    shown = repo.cupola("preview", "clean_orders~00000002", "--where", "orders~00000001: n > 1")
    assert "0 of 1 row, where n > 1" in shown.stdout
    repo.cupola("report")
    assert "<h3>clean_orders~00000002</h3>" in (repo.root / ".cupola/report.html").read_text()
    with pytest.raises(NotFoundError, match="whole RID"):
        Project(repo.root).import_file(repo.root / "rows.csv", "orders~00000009")

    repo.write("cupola.toml", f'[names]\n"/clean" = "{RID}02"')
    assert "fresh   /clean@1" in repo.cupola("build", "/clean").stdout
    repo.write("transforms-shrinkwrap.yml", f'mappings: [{{alias: "/raw", rid: "{RID}01"}}]')
    advice = f'"/raw" = "{RID}01"'
    assert advice in repo.cupola("build", status=1).stdout
    repo.write("cupola.toml", f"[names]\n{advice}")
    assert statuses(repo.build()) == {f"{RID}02": "fresh"}
    put(repo, "/taken")
    repo.write("cupola.toml", f'[names]\n"/taken" = "{RID}02"')
    assert "Choose another name" in repo.cupola("build", status=1).stderr


@pytest.mark.slow
def test_python_and_sql_with_a_shrinkwrap_file_and_no_private_library(repo):
    aliases = ["/shop/raw", "/shop/clean", "/shop/totals", "/shop/doubled", "/shop/masked"]
    mappings = [
        {"alias": alias, "modes": ["READ"], "path": "/deprecated-field", "rid": f"{RID}0{place}"}
        for place, alias in enumerate(aliases)
    ]
    repo.write("transforms-shrinkwrap.yml", json.dumps({"mappings": mappings}))
    repo.write(
        "transforms-python/conda_recipe/meta.yaml",
        """
        package:
          name: "{{ PACKAGE_NAME }}"
        requirements:
          run:
            - python
            - transforms {{ PYTHON_TRANSFORMS_VERSION }}
            - acme-masking
        """,
    )
    repo.write(
        "transforms-python/src/setup.py",
        "entry_points={'transforms.pipelines': ['root = shop.pipeline:mine']}",
    )
    module(repo, "pipeline", DISCOVERS)
    module(repo, "clean", copying(f"{RID}00", "/shop/clean"))
    module(repo, "masked", copying("/shop/clean", f"{RID}04"), first="import acme_masking")
    doubled = """
        @transform_df(Output("/shop/doubled"), totals=Input("/shop/totals"))
        def compute(totals):
            return totals.selectExpr("total * 2 AS total")
    """
    module(repo, "doubled", doubled)
    repo.write(
        "transforms-sql/src/main/sql/totals.sql",
        f"CREATE TABLE `/shop/totals` AS SELECT sum(n) AS total FROM `{RID}01`",
    )
    repo.cupola("import", repo.write("raw.csv", "n\n1\n2\n"), "/shop/raw")

    printed = repo.cupola("build", status=1).stdout
    assert "failed  /shop/masked" in printed
    assert "pip install acme-masking\n" in printed
    assert RID not in printed
    assert repo.workspace.dataset("/shop/doubled").arrow().to_pylist() == [{"total": 6}]
    assert set(statuses(repo.build("/shop/doubled")).values()) == {"fresh"}
    assert "/shop/totals" in repo.cupola("ls").stdout
    repo.cupola("report")
    assert "acme_masking" in (repo.root / ".cupola/report.html").read_text()
