"""`cupola graph`, `report` and `ui`, with the page opened in a real browser."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from itertools import combinations
from random import Random

import numpy as np
import psutil
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright
from sqlalchemy import select

from cupola import Workspace, drift, train
from cupola.catalog.lifecycle import promote
from cupola.catalog.tables import versions
from cupola.core.record import RunRecord
from cupola.report.boosters import measure_drift
from cupola.report.charts import Series, chart
from cupola.report.layout import BOX_HEIGHT, lay_out
from cupola.report.runs import describe_run
from support import ABC, free_port, noisy_rows, run_python

NO_JAVA = {"JAVA_HOME": "/nowhere"}
MARKUP = "</title></script><img src=x onerror=alert(1)>\"'&amp;"
HOSTILE = f"/z/{MARKUP}\\\x1b[31m\n[b]`"
HOSTILE_AS_SHOWN = f"/z/{MARKUP}\\\\x1b[31m\\n[b]`"

JOBS = f"""
    from pathlib import Path

    import palantir_models as pm
    from palantir_models.transforms import ModelInput, ModelOutput
    from transforms import expectations as E
    from transforms.api import Check, Input, Output, configure, transform

    import cupola

    ADULT = Check(E.col("age").gt(17), {MARKUP!r}, on_error="WARN")


    class Own(pm.ModelAdapter):
        def save(self, state_writer):
            pass

        @classmethod
        def load(cls, state_reader):
            Path(__file__).with_name("loaded").touch()
            return cls()

        @classmethod
        def api(cls):
            return {{"df_in": pm.Pandas()}}, {{"df_out": pm.Pandas()}}

        def predict(self, df_in):
            return df_in


    @transform.using(rows=Input("/people"), out=Output({HOSTILE!r}, checks=ADULT))
    def copy(rows, out):
        out.write_table(rows.arrow())


    @transform.using(rows=Input("/people"), out=Output("/broken"))
    def broken(rows, out):
        raise ValueError(rows.arrow().to_pylist()[0])


    @transform.using(rows=Input("/broken"), people=Input("/people"), out=Output("/waiting"))
    def waiting(rows, people, out):
        out.write_table(rows.arrow())


    @transform.using(rows=Input("/train"), model=ModelOutput("/model"), own=ModelOutput("/own"))
    def fit(rows, model, own):
        model.publish(cupola.train(rows.pandas(), "y", rounds=8, validation=0.2))
        own.publish(Own())


    @transform.using(rows=Input("/new"), model=ModelInput("/model"), out=Output("/scored"))
    def predict(rows, model, out):
        out.write_table(model.predict(rows.pandas()))
"""


def put(workspace, alias, data):
    return workspace.write(alias, pa.table(data).to_reader())


def training_rows(seed=0):
    return noisy_rows(600, seed)[[*ABC, "y"]]


@pytest.fixture(scope="module")
def built(new_repo):
    """A repository with something in every state. Tests that change it take a copy."""
    repo = new_repo()
    repo.write("jobs.py", JOBS)
    workspace = Workspace(repo.root / ".cupola")
    link = "postgresql://me:hunter2@db/x"
    put(
        workspace, "/people", {"age": [7, None], "name": ["Wilhelmina", link], MARKUP: [MARKUP] * 2}
    )
    put(workspace, "/train", training_rows())
    put(workspace, "/new", training_rows(1).assign(c=np.nan))
    repo.build(status=1, **NO_JAVA)
    promote(workspace.catalog, workspace.catalog.version("/model"), None)
    put(workspace, "/new", training_rows(2).assign(b=lambda rows: rows["b"] + 2))
    (repo.root / "loaded").unlink()
    return repo


@pytest.fixture
def copied(built, repo):
    shutil.copytree(built.root, repo.root)
    return repo


@pytest.fixture(scope="module")
def report(built):
    file = built.root / ".cupola" / "report.html"
    assert built.cupola("report", **NO_JAVA).stdout == f"Wrote {file}\n"
    return file


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file. No page may ask for anything else, log anything or raise a dialogue."""
    events, pages = [], []

    def visit(file, **options):
        pages.append(page := browser.new_page(**options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.on("request", lambda asked: asked.is_navigation_request() or events.append(asked))
        page.goto(file.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert events == []


def section(page, alias):
    return page.locator(".asset", has=page.get_by_role("heading", name=alias, exact=True))


def cells(table):
    return [row.locator("td").all_inner_texts() for row in table.locator("tbody tr").all()]


def states(repo, *targets):
    nodes = json.loads(repo.cupola("graph", "--json", *targets).stdout)["nodes"]
    return {node["alias"]: (node["state"], node["inputs"]) for node in nodes}


def test_the_terminal_graph_is_plain_and_shows_each_state(built):
    lines = built.cupola("graph").stdout.splitlines()
    assert [re.sub(r"(?<=\S) {2,}(?=\w)", " | ", line) for line in lines] == [
        "●      /new | imported | v2 · 600 rows",
        "│ ●    /people | imported | v1 · 2 rows",
        "│ ├─●  /broken | failed",
        "│ ├─●  /waiting | never built",
        f"│ ●    {HOSTILE_AS_SHOWN} | fresh | v1 · 2 rows",
        "│   ●  /train | imported | v1 · 600 rows",
        "│ ◆─┤  /model | fresh | v1 · model",
        "●─╯ │  /scored | stale | v1 · 600 rows; /new is now at version 2",
        "    ◆  /own | fresh | v1 · model",
    ]


def test_targets_come_with_their_inputs(built):
    assert states(built, "/scored") == {
        "/new": ("imported", []),
        "/model": ("fresh", []),
        "/scored": ("stale", ["/new", "/model"]),
    }


def test_a_model_is_drawn_as_one_before_it_has_a_version(repo):
    repo.write("jobs.py", JOBS)
    lines = repo.cupola("graph").stdout.splitlines()
    assert sorted(re.search(r"/\w+", line)[0] for line in lines if "◆" in line) == [
        "/model",
        "/own",
    ]


def test_a_failure_stands_until_there_is_nothing_left_to_do(repo):
    jobs = """
        from transforms.api import Input, Output, StringParam, transform
        import pyarrow as pa

        @transform.using(out=Output("/pay"), api_key=StringParam("hunter2"))
        def pay(out, api_key):
            out.write_table(pa.table({"salary": [%s]}))

        @transform.using(rows=Input("/absent"), out=Output("/later"))
        def later(rows, out):
            pass
    """
    repo.write("jobs.py", jobs % "98765")
    repo.build("/pay")
    repo.write("jobs.py", jobs % "1 / 0")
    repo.build("/pay", status=1)
    assert states(repo) == {
        "/absent": ("missing", []),
        "/later": ("never built", ["/absent"]),
        "/pay": ("failed", []),
    }
    repo.write("jobs.py", jobs % "98765")
    repo.cupola("report", "--rows", 0)
    page = (repo.root / ".cupola" / "report.html").read_text()
    assert "/pay: fresh" in page
    assert not re.search("98,?765|hunter2", page)


def test_names_cannot_leave_their_labels_in_mermaid_or_dot(built):
    mermaid = built.cupola("graph", "--format", "mermaid").stdout
    labels = dict(re.findall(r'^  (n\d)\(?\["([\w /.#;-]*)"\]\)?:::\w+$', mermaid, re.MULTILINE))
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), labels["n4"]) == HOSTILE_AS_SHOWN
    dot = built.cupola("graph", "--format", "dot").stdout
    labels = dict(
        re.findall(r'^  (n\d) \[label="((?:[^"\\]|\\.)*)\\n[a-z ]+", ', dot, re.MULTILINE)
    )
    assert re.sub(r"\\(.)", r"\1", labels["n4"]).replace("&amp;", "&") == HOSTILE_AS_SHOWN
    edges = ["12", "23", "13", "14", "56", "07", "67", "58"]
    for text in (mermaid, dot):
        assert re.findall(r"n(\d) -+> n(\d)", text) == list(map(tuple, edges))


def test_users_text_stays_text(report, visit):
    page = visit(report)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    hostile = page.locator("#n4")
    assert hostile.locator("h3").text_content() == HOSTILE.replace("\x1b", "\\x1b")
    assert hostile.locator(".sample th").all_text_contents()[2] == f"{MARKUP}string"
    assert cells(hostile.locator(".sample")) == [
        ["7", "Wilhelmina", MARKUP],
        ["null", "postgresql://db/x", MARKUP],
    ]
    assert f"warned {MARKUP}" in hostile.locator(".checks").inner_text()
    assert "<img src=x" in page.locator(".build .notice").inner_text()
    assert "hunter2" not in report.read_text()
    policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    assert policy.startswith("default-src 'none';")


def test_the_graph_leads_to_sections_without_javascript(report, visit):
    page = visit(report, java_script_enabled=False, viewport={"width": 390, "height": 800})
    assert page.locator(".legend .badge").all_inner_texts() == [
        *("3 fresh", "1 stale", "1 failed", "1 never built", "3 imported")
    ]
    page.locator(".node.failed").click()
    assert page.locator(":target h3").inner_text() == "/broken"
    assert "ValueError" in page.locator(":target .notice").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_pointing_at_a_node_traces_its_lineage(report, visit):
    page = visit(report, color_scheme="dark")
    page.locator(".node.stale").hover()
    traced = page.locator(".node.traced .name").all_text_contents()
    assert traced == ["new", "train", "model", "scored"]
    page.fill("#filter", "SCOR")
    assert page.locator("nav .entry:visible").all_inner_texts() == ["scored"]


def test_a_model_shows_its_training_and_its_drift(built, report, visit):
    workspace, page = Workspace(built.root / ".cupola"), visit(report)
    adapter, shown = workspace.model("/model"), section(page, "/model")
    assert shown.locator("header .champion").inner_text() == "★ champion v1"
    assert [[name, share] for name, _, share in cells(shown.locator(".bars"))] == [
        [name, f"{share:.1%}"] for name, share in adapter.importance().items()
    ]
    curve = shown.locator("polyline").last.get_attribute("points").split()
    assert len(curve) == len(adapter.training.metrics["validation_rmse"])
    shifts = drift(workspace.dataset("/new").pandas(), adapter)["shift"]
    rows = cells(shown.locator(".drift"))
    assert [row[:2] for row in rows] == [[name, f"{shift:.3f}"] for name, shift in shifts.items()]
    assert [(row[0], row[3]) for row in rows[:2]] == [("b", "changed"), (shifts.index[1], "stable")]
    assert "'c': 600 null and 0 unseen in 600 rows" in shown.inner_text()
    assert "would run its code" in section(page, "/own").inner_text()
    assert not (built.root / "loaded").exists()


def test_drift_samples_all_through_a_large_sorted_table(tmp_path):
    rows = noisy_rows(400_000)[[*ABC, "y"]]
    adapter, workspace = train(rows[:5000], "y", rounds=2), Workspace(tmp_path)
    model = workspace.add_version("/model", "model", lambda area: area.write_model(adapter))
    found = measure_drift(workspace.catalog, model, put(workspace, "/rows", rows.sort_values("b")))
    assert found.rows_read == 100_000
    assert max(feature["shift"] for feature in found.features) < 0.1


def test_a_build_shows_the_jobs_that_ran(report, visit):
    timeline = visit(report).locator(".build")
    assert timeline.locator("summary .badge").all_inner_texts() == [
        *("3 built", "1 failed", "1 skipped")
    ]
    assert timeline.locator("svg.fresh rect").count() == 3
    assert timeline.locator("tr", has_text="/broken").locator("svg.failed").count() == 1


def test_with_no_rows_no_value_gets_in_through_samples_checks_or_errors(built, report, tmp_path):
    assert report.read_text().count("Wilhelmina") == 5
    built.cupola("report", tmp_path / "new" / "shared.html", "--rows", 0)
    [file] = (tmp_path / "new").iterdir()
    assert "Wilhelmina" not in file.read_text()


def test_damage_costs_only_its_own_part(copied, visit):
    workspace = Workspace(copied.root / ".cupola")
    catalog = workspace.catalog
    [file] = workspace.dataset("/people").files
    os.truncate(file, 20)
    (catalog.folder(catalog.version("/own")) / "run.json").write_text("{")
    shutil.rmtree(catalog.folder(catalog.version("/model")) / "state")
    copied.write("jobs.py", "import transforms\nraise RuntimeError('half edited')")
    assert "half edited" in copied.cupola("report").stderr
    page = visit(workspace.path / "report.html")
    assert "half edited" in page.locator("main > .notice").inner_text()
    assert "Cannot read" in section(page, "/people").inner_text()
    assert "Cannot show how it was trained" in section(page, "/own").inner_text()
    assert "missing or damaged" in section(page, "/model").inner_text()
    assert section(page, "/model").locator(".bars tr").count() == 3
    found = states(copied)
    assert found["/scored"] == ("unknown", ["/new", "/model"])
    assert (found["/broken"][0], found["/train"][0]) == ("failed", "imported")


def test_a_long_history_and_a_wide_table_are_cut_and_say_so(repo, visit):
    workspace = Workspace(repo.root / ".cupola")
    put(workspace, "/wide", {f"c{n}": [n] for n in range(70)})
    with workspace.catalog.database.writing() as connection:
        first = connection.execute(select(versions)).one()._asdict()
        more = [first | {"id": n, "number": n, "expired": True} for n in range(2, 10_001)]
        connection.execute(versions.insert(), more)
    repo.cupola("report")
    shown = section(visit(workspace.path / "report.html"), "/wide")
    assert shown.locator(".cut").all_inner_texts() == [
        "The first 60 of 70 columns.",
        "The latest 10 of 10,000 versions.",
    ]
    assert cells(shown.locator("table").last)[0][0] == "v10000 expired"


def test_a_report_is_refused_with_nothing_to_show_or_a_name_that_is_no_page(repo):
    notes = repo.write("notes.py", "")
    assert "Found no transforms" in repo.cupola("report", status=1).stderr
    assert "report.html" in repo.cupola("report", notes, status=1).stderr
    assert list(repo.root.iterdir()) == [notes]


@pytest.mark.parametrize(("best", "order"), [(0.9, [2, 0, 3]), (0.5, [3, 0, 2])])
def test_tuning_history_finds_the_direction(best, order):
    trials = [
        RunRecord(f"trial {number}", metrics={"score": [(0, score)]}, notes=notes)
        for number, score, notes in [
            (2, 0.9, []),
            (0, 0.7, []),
            (1, 0.1, ["Pruned."]),
            (3, 0.5, []),
        ]
    ]
    trials.append(RunRecord("trial 4", error="no memory"))
    tuning = describe_run(
        RunRecord(metrics={"best_score": [(0, best)]}, trials=trials), None
    ).tuning
    assert [trial.number for trial in tuning.ranked] == order
    assert tuning.states == {"complete": 3, "pruned": 1, "failed": 1}
    line, dots, _ = tuning.chart.series
    assert line.points[-1][1] == dots.points[[0, 2, 3].index(order[0])][1]


@pytest.mark.parametrize("values", [[0, 0], [3, 3], [np.nan, -1e200, np.inf, 5], range(100_000)])
def test_a_chart_keeps_any_series_inside_its_frame(values):
    [series] = chart("loss", "step", [Series("a", "line", list(enumerate(values)))]).series
    assert 2 <= len(series.points) <= 151
    assert all(52 <= x <= 408 and 10 <= y <= 186 for x, y in series.points)


@pytest.mark.parametrize("reach", [1, 30, 1000])
def test_a_thousand_boxes_run_left_to_right_and_never_overlap(reach):
    random = Random(0)
    inputs = {
        str(n): list({str(random.randrange(max(0, n - reach), n)) for _ in range(2 * (n % 97 > 0))})
        for n in range(1000)
    }
    layout = lay_out(inputs, 140)
    assert len(layout.arrows) == sum(map(len, inputs.values()))
    assert all(layout.corners[a][0] + 140 < layout.corners[b][0] for a, b in layout.arrows)
    for (x, y), (other_x, other_y) in combinations(layout.corners.values(), 2):
        assert abs(x - other_x) > 140 or abs(y - other_y) > BOX_HEIGHT
    assert all(0 < x < layout.width and 0 < y < layout.height for x, y in layout.corners.values())


def test_other_commands_do_not_load_the_report(tmp_path):
    code = """
        import sys, cupola.cli
        print({"jinja2", "pyarrow", "pandas", "cupola.report"} & sys.modules.keys())
    """
    assert run_python(code, tmp_path) == "set()"


def test_the_ui_refuses_a_busy_port(built):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        told = built.cupola("ui", "--port", port, status=1).stderr
    assert f"127.0.0.1:{port}: Address already in use. Choose another port" in told


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)]
)
def test_the_ui_shows_the_workspace_on_loopback_and_ends_cleanly(repo, ending, send):
    adapter = train(training_rows(), "y", rounds=2)
    workspace, port = Workspace(repo.root / ".cupola"), free_port()
    workspace.add_version("/model", "model", lambda area: area.write_model(adapter))
    command = [sys.executable, "-m", "cupola", "ui", "--port", str(port), "--repo", repo.root]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as ui:
        try:
            assert f"http://127.0.0.1:{port}" in ui.stdout.readline()
            family = ui.children(recursive=True)
            sockets = [each for process in family for each in process.net_connections()]
            assert {s.laddr for s in sockets if s.status == "LISTEN"} == {("127.0.0.1", port)}
            assert {p.environ()["MLFLOW_DISABLE_TELEMETRY"] for p in family} == {"true"}
            link = HTTPConnection("127.0.0.1", port)
            link.request("GET", "/api/2.0/mlflow/model-versions/search")
            [version] = json.load(link.getresponse())["model_versions"]
            link.request("GET", f"/api/2.0/mlflow/runs/get?run_id={version['run_id']}")
            params = json.load(link.getresponse())["run"]["data"]["params"]
            assert {"key": "rounds", "value": "2"} in params
        finally:
            send(ui.pid, ending)
        assert ui.wait(30) == 0
    assert not [process for process in family if process.is_running()]
