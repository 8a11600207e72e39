"""`cupola graph`, `report` and `ui`, with the page opened in a real browser."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict, replace
from http.client import HTTPConnection
from itertools import combinations
from random import Random
from uuid import uuid4

import numpy as np
import psutil
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright
from sqlalchemy import select

from cupola import Workspace, drift, train, tune
from cupola.catalog.promotion import promote, roll_back
from cupola.catalog.tables import versions
from cupola.core.record import RunRecord
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.history import record_build
from cupola.report import diagrams
from cupola.report.boosters import measure_drift
from cupola.report.catalog_summary import CatalogSummary
from cupola.report.charts import Series, chart
from cupola.report.layout import BOX_HEIGHT, lay_out
from cupola.report.lineage import read_lineage
from cupola.report.page import write_report
from cupola.report.runs import describe_run
from cupola.testing.harness import Harness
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
    put(workspace, "/new", training_rows(1).assign(c=lambda rows: rows["c"][:120]))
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
        f"│ ●    {HOSTILE_AS_SHOWN} | fresh | v1 · 2 rows; 1 check warned",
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
        ["null", "postgresql://me:(hidden)@db/x", MARKUP],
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
    assert "'c': 480 null and 0 unseen in 600 rows" in shown.inner_text()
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
    assert report.read_text().count("Wilhelmina") == 4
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
    assert "fails its checksum" in section(page, "/people").inner_text()
    assert "Cannot show how it was trained" in section(page, "/own").inner_text()
    assert "missing or damaged" in section(page, "/model").inner_text()
    assert section(page, "/model").locator(".bars tr").count() == 3
    found = states(copied)
    assert found["/scored"] == ("failed", ["/new", "/model"])
    assert found["/train"][0] == "imported"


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


STORY = """
    import pyarrow as pa
    from palantir_models.transforms import ModelInput, ModelOutput
    from transforms import expectations as E
    from transforms.api import Check, Input, IntegerParam, Output, StringParam, transform

    import cupola

    POSITIVE = Check(E.col("x").gt(0), "x isn't negative")
    SMALL = Check(E.col("x").lt(10), "x is small", on_error="WARN")


    @transform.using(rows=Input("/train"), model=ModelOutput("/model"), depth=IntegerParam(2))
    def fit(rows, model, depth):
        if depth.value:
            options = {"params": {"max_depth": depth.value}, "rounds": 3, "validation": 0.25}
            model.publish(cupola.train(rows.pandas(), "y", workers=1, **options))


    @transform.using(rows=Input("/new"), model=ModelInput("/model", "champion"), out=Output("/s"))
    def score(rows, model, out):
        raise OSError("not yet")


    @transform.using(rows=Input("/new"), model=ModelInput("/model", 2), out=Output("/auc"))
    def measure(rows, model, out):
        out.write_table(pa.table({"rmse": [402_812.3]}))


    @transform.using(rows=Input("/raw"), out=Output("/clean", checks=[POSITIVE, SMALL]))
    def clean(rows, out):
        out.write_table(rows.arrow())


    @transform.using(rows=Input("/raw", checks=POSITIVE), out=Output("/guarded"))
    def guarded(rows, out):
        out.write_table(rows.arrow())


    @transform.using(out=Output("/fetched", checks=POSITIVE), x=IntegerParam(1))
    def fetch(out, x):
        out.write_table(pa.table({"x": [x.value]}))


    @transform.using(rows=Input("/elsewhere", branch="other"), out=Output("/across"))
    def across(rows, out):
        out.write_table(rows.arrow())


    @transform.using(
        out=Output("/links"),
        pwd=StringParam("hunter2"),
        private_key=StringParam("hunter3"),
        authorization=StringParam("Bearer hunter4"),
    )
    def links(out, pwd, private_key, authorization):
        urls = ["https://example.com/@name/posts", "https://example.com/?keyword=shoes"]
        out.write_table(pa.table({"url": urls}))
"""


class Story:
    """A repository that is built and reported on in this process, which is quick."""

    def __init__(self, repo, visit):
        self.root, self.visit = repo.root, visit
        self.file = repo.write(f"jobs_{uuid4().hex}.py", STORY)
        self.workspace = Harness(repo.root / ".cupola", spark=None, repository=repo.root)

    def build(self, *targets, **params):
        transforms, began = Repository(self.root).transforms(), time.monotonic()
        results = self.workspace.build(transforms, targets, params=params, check=False)
        record_build(self.workspace, results, time.monotonic() - began)
        return results

    def put(self, *values):
        put(self.workspace, "/raw", {"x": values})

    def version(self, alias, number):
        return self.workspace.catalog.version(alias, number)

    def promote(self, number):
        catalog = self.workspace.catalog
        promote(catalog, self.version("/model", number), catalog.heads()["/model"].champion)

    def roll_back(self, alias, number):
        roll_back(self.workspace.catalog, self.version(alias, number))

    def page(self, rows=5, **options):
        write_report(self.root, self.workspace, None, rows)
        return self.visit(self.workspace.path / "report.html", **options)

    def lineage(self):
        return read_lineage(self.root, CatalogSummary(self.workspace))

    def line(self, alias):
        lines = ("".join(text for text, _ in line) for line in diagrams.as_lines(self.lineage()))
        return next(" ".join(x.split(f" {alias} ")[1].split()) for x in lines if f" {alias} " in x)

    def checks(self, alias):
        return [(c.verdict, c.name, c.scope) for c in self.lineage().nodes[alias].checks]


@pytest.fixture
def story(repo, visit, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Story(repo, visit)


def figures(part):
    tiles = part.locator(".figures > div").all()
    return {t.locator("dt").inner_text(): t.locator("dd").all_inner_texts() for t in tiles}


def test_the_champion_has_its_own_figures_and_drift_however_old_it_is(story):
    workspace = story.workspace
    workspace.put("/train", training_rows())
    story.build("/model", depth=1)
    story.promote(1)
    moved = training_rows(1).assign(b=lambda rows: rows["b"] + 3)
    workspace.put("/train", moved)
    workspace.put("/new", moved)
    story.build("/model", depth=2)
    for _ in range(10):
        story.roll_back("/model", 2)
    story.build("/model", depth=13)
    assert story.line("/model").startswith("stale v13 · champion is v1")

    page = story.page(viewport={"width": 390, "height": 800})
    card = section(page, "/model")
    champion, newest = card.locator(".version").all()
    for part, title, number, data in [(champion, "★ Champion", 1, 1), (newest, "Newest:", 13, 2)]:
        rmse = story.version("/model", number).metadata.metrics["validation_rmse"]
        assert part.locator(".title").inner_text().startswith(f"{title} v{number} ")
        assert figures(part)["validation_rmse"] == [f"{rmse:.4g}", "on 150 validation rows"]
        assert {f"depth {number}", f"max_depth {number}"} <= set(
            part.locator(".chips > span").all_text_contents()
        )
        assert f"from /train v{data} " in part.inner_text()
    listed = [row[0] for row in cells(card.locator(".versions"))]
    assert listed == [*(f"v{n}" for n in range(13, 3, -1)), "v2 pinned", "v1 ★ champion"]

    # Neither reader has run yet.
    headings = card.locator("h4", has_text="Drift").all_inner_texts()
    drifts = dict(zip(headings, card.locator(".verdicts").all_inner_texts(), strict=True))
    against = "Drift /new v1 against the training data of"
    assert drifts == {
        f"{against} v1, the champion version": "Of 3 features: 1 changed 2 stable",
        f"{against} v2, the pinned version": "Of 3 features: 3 stable",
    }
    box = card.locator(".verdict").first.bounding_box()
    assert box["x"] + box["width"] < 390 == page.evaluate("document.documentElement.scrollWidth")


def test_a_rollback_shows_the_job_of_the_restored_version(story):
    for seed, depth in [(0, 3), (1, 5)]:
        story.workspace.put("/train", training_rows(seed))
        story.build("/model", depth=depth)
    story.roll_back("/model", 1)
    for value in (50, 5):
        story.put(value)
        story.build("/clean")
    story.roll_back("/clean", 1)
    page = story.page()
    facts = section(page, "/model").locator(".facts").inner_text()
    assert re.search(r"v3 restores v1.*from /train v1 .*depth 3$", facts, re.DOTALL)
    assert "wrote no" not in facts
    assert "has no champion yet" in section(page, "/model").inner_text()
    assert figures(section(page, "/clean")) == {"x": ["50"]}
    assert story.checks("/clean")[0] == ("warned", "x is small", "on v3")
    assert story.line("/clean") == "fresh v3 · 1 row; rolled back to version 1; 1 check warned"
    assert page.locator(".node:has(.warning) .name").all_text_contents() == ["clean"]


def test_a_run_that_publishes_nothing_lends_the_model_nothing(story):
    story.workspace.put("/train", training_rows())
    story.build("/model", depth=3)
    story.workspace.put("/train", training_rows(1))
    story.build("/model", depth=0)
    facts = section(story.page(), "/model").locator(".facts").inner_text()
    assert re.search(r"wrote no new version.*from /train v1 .*depth 3$", facts, re.DOTALL)


@pytest.mark.parametrize("has_results", [True, False])
def test_a_failed_check_is_shown_as_failed(story, has_results):
    story.put(1)
    story.build("/clean", "/guarded")
    story.put(-98765)
    name = "x isn't negative"
    assert story.checks("/raw") == [("no result", name, "on v2; it passed on v1")]
    story.build("/clean", "/guarded")
    if not has_results:  # As early build records are.
        file = max((story.workspace.path / "builds").iterdir())
        record = json.loads(file.read_text())
        jobs = [job | {"checks": []} for job in record["jobs"]]
        file.write_text(json.dumps(record | {"jobs": jobs}))
    assert story.checks("/raw") == [("failed", name, "on v2")]
    assert story.checks("/clean") == [
        ("failed", name, "on new rows, which were not committed"),
        ("passed", "x is small", "on v1"),
    ]
    assert "-98765" in section(story.page(), "/raw").locator(".checks").inner_text()
    page = story.page(rows=0)
    assert "98765" not in page.content()
    for part in (section(page, "/guarded"), page.locator(".build").first):
        assert f"Check “{name}” failed on /raw." in part.inner_text()

    story.put(2)
    assert story.checks("/raw") == [("no result", name, "on v3; it failed on an earlier version")]
    story.roll_back("/raw", 1)
    assert story.checks("/raw") == [("passed", name, "on v4")]
    assert story.line("/guarded") == "fresh v1 · 1 row; a later run failed"


def test_a_check_that_fails_under_another_parameter_is_not_shown_as_passed(story):
    story.build("/fetched")
    story.build("/fetched", x=-1)
    assert story.line("/fetched") == "fresh v1 · 1 row; 1 check failed; a later run failed"


def test_a_failure_outlasts_other_builds_but_not_its_own_success(story):
    story.put(-1)
    [failed] = story.build("/clean")
    for _ in range(60):
        record_build(story.workspace, [replace(failed, outputs=["/other"], status="built")], 0)
    assert story.line("/clean") == "failed 1 check failed"
    story.put(1)
    story.workspace.build(Repository(story.root).transforms(), ["/clean"])  # It leaves no record.
    story.put(2)
    assert story.line("/clean") == "stale v1 · 1 row; /raw is now at version 3"


def test_a_version_from_another_branch_is_named_so(story):
    master = story.workspace
    master.put("/train", training_rows())
    story.build("/model")
    put(master.on("other"), "/elsewhere", {"x": [1]})
    story.workspace = master.on("trial")
    assert story.line("/model") == "fresh v1 · model; on master"
    story.build("/model", depth=4)
    story.workspace = master
    story.promote(2)
    assert story.line("/elsewhere") == "imported v1 · 1 row; on other"
    card = section(story.page(), "/model")
    assert card.locator("header .champion").inner_text() == "★ champion v2 on trial"
    listed = [row[0] for row in cells(card.locator(".versions"))]
    assert listed == ["v2 on trial ★ champion pinned", "v1 current"]


def test_evaluations_come_before_the_models_and_name_their_rows(story):
    story.workspace.put("/train", training_rows())
    story.workspace.put("/new", training_rows(1))
    story.build("/model", depth=1)
    story.build("/auc")
    page = story.page()
    first = page.locator("main > .card").nth(1)
    assert first.locator("h4").inner_text() == "/auc v1 from /new v1 (600 rows), /model v2"
    assert figures(first) == {"rmse": ["402,812"]}


def test_a_trials_score_is_not_given_to_a_model_that_was_cut_short(story):
    rows = training_rows()
    tuned = tune(rows, "y", {"max_depth": [2]}, rounds=9, validation=0.2, where="driver").adapter
    cut_short = train(rows, "y", rounds=1, workers=1)
    cut_short.training = tuned.training
    story.workspace.put("/whole", tuned)
    story.workspace.put("/cut", cut_short)
    page = story.page()
    assert "of the best trial" in figures(section(page, "/whole"))["best_rmse"][1]
    card = section(page, "/cut")
    assert "best_rmse" not in figures(card)
    assert "The stored model has 1 round, and the best trial had 9." in card.inner_text()
    assert "rounds 1" in card.locator(".version > .chips > span").all_text_contents()


def test_secrets_are_hidden_and_ordinary_links_are_whole(story):
    story.build("/links")
    page = story.page()
    assert "hunter" not in page.content()
    card = section(page, "/links")
    assert card.locator(".facts").inner_text().count("(hidden)") == 3
    assert cells(card.locator(".sample")) == [
        ["https://example.com/@name/posts"],
        ["https://example.com/?keyword=shoes"],
    ]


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
    stored = asdict(RunRecord(metrics={"best_score": [(0, best)]}, trials=trials))
    del stored["model_params"]  # As in a record from before trials had typed fields.
    tuning = describe_run(RunRecord.from_dict(stored), None).tuning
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
