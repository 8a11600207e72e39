"""The manual's examples run, with shorter searches, and its links lead somewhere."""

import ast
import inspect
import re
import runpy
import shlex
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import typer
import xgboost

from cupola import train
from cupola.cli import app
from cupola.mlflow_sync import sync_models
from support import noisy_rows
from transforms import expectations
from transforms.api import Transform

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Tests of their own run these pages, commands and all.
RUN_ELSEWHERE = ("README.md", "getting-started.md", "lifecycle.md", "team.md")


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


def what_the_pages_assume(workspace, spark):
    """The tables and models that examples name without making them."""
    rows = noisy_rows(600).rename(columns={"a": "age", "b": "hours", "y": "price"})
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows["id"] // 2, "D")
    rows = rows.assign(churned=rows.pop("binary"), customer=rows["id"], user=rows["id"], day=days)
    rows = rows.assign(city=np.where(rows["level"] > 0, "Oslo", "Bern"), total=rows["id"])
    for alias in ("/census/new", "/flights/test", "/people", "/raw/orders"):
        workspace.put(alias, rows)
    for alias in ("/census/model", "/flights/model"):
        workspace.put(alias, train(rows, "churned", features=["age", "hours"], rounds=2))
    coded = np.c_[rows["age"], rows["city"] == "Oslo"]
    booster = xgboost.train({}, xgboost.DMatrix(coded, rows["price"]), 2)
    frames = {"pandas_frame": rows, "spark_frame": workspace.dataset("/people").dataframe(spark)}
    return {"rows": rows, **frames, "booster": booster, "simulate": lambda size: -size}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.name not in RUN_ELSEWHERE], ids=lambda p: p.name
)
def test_a_pages_examples_run(page, workspace, spark_session, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    Path(".cupola").symlink_to(workspace.path)
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))
    code = re.sub(r"\b(trials|time_budget)=\d+", r"\1=4", "\n".join(examples(page)))
    (tmp_path / "page.py").write_text(code)
    assumed = what_the_pages_assume(workspace, spark_session)
    if "models:/" in code:  # Making MLflow's database takes seconds.
        sync_models(workspace)
    defined = runpy.run_path("page.py", assumed, "__main__")
    transforms = [value for value in defined.values() if isinstance(value, Transform)]
    assert [result.status for result in workspace.build(transforms)] == ["built"] * len(transforms)
    for name in (name for name in defined if name.startswith("test_") and callable(defined[name])):
        defined[name](workspace)


@pytest.mark.slow
def test_the_tutorial_runs_as_written(repo, monkeypatch):
    tutorial = (ROOT / "docs/getting-started.md").read_text()
    code = printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", tutorial, re.S):
        if language == "python":
            code += block
            monkeypatch.chdir(repo.write("jobs.py", code).parent)
            continue
        for line in block.splitlines():
            if line.startswith("# > "):
                assert line.removeprefix("# > ") in printed
            else:
                printed = repo.cupola(*shlex.split(line)[1:]).stdout
    assert pd.read_csv("scored.csv")["prediction"].nunique() == 2
    assert "/shop/model" in Path("report.html").read_text()


def api_sections():
    """Return the API reference's text for each module."""
    text = (ROOT / "docs/api.md").read_text()
    return dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## )", text, re.S | re.M))


@pytest.mark.parametrize("module", api_sections())
def test_the_api_reference_has_the_signatures_of_the_code(module):
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", api_sections()[module], re.M))
    signatures = re.findall(r"`([\w.]+)\((.*?)\)`", first_cells)
    assert signatures
    for name, arguments in signatures:
        actual = inspect.signature(attrgetter(name)(import_module(module))).parameters
        parsed = ast.parse(f"lambda {arguments}: None")
        listed = {node.arg for node in ast.walk(parsed) if isinstance(node, ast.arg)}
        assert listed == actual.keys() - {"self"}, name
        for keyword, default in re.findall(r"(\w+)=(\(.*?\)|[^,]+)", arguments):
            assert ast.literal_eval(default) == actual[keyword].default, (name, keyword)


@pytest.mark.parametrize("module", ["cupola", "transforms.api", "palantir_models"])
def test_the_api_reference_has_every_exported_name(module):
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text()))
    assert set(import_module(module).__all__) <= listed


def test_every_expectation_is_in_the_manual():
    listed = set(re.findall(r"[`.](\w+)", (ROOT / "docs/expectations.md").read_text()))
    functions = [name for name, _ in inspect.getmembers(expectations, inspect.isfunction)]
    methods = [name for name, _ in inspect.getmembers(expectations.Column, inspect.isfunction)]
    assert {name for name in functions + methods if name[0] != "_"} - {"dataclass"} <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_module_map_names_paths_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    module_map = page.partition("## Module map")[2].partition("\n## ")[0]
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", module_map)
    assert paths
    roots = (ROOT, ROOT / "runtime/cupola")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_every_command_and_option_is_in_the_manual_and_has_help():
    manual = "".join(page.read_text() for page in PAGES)
    for name, command in typer.main.get_command(app).commands.items():
        assert f"| `{name}" in (ROOT / "docs/commands.md").read_text()
        for parameter in command.params:
            assert parameter.help, (name, parameter.name)
            assert all(flag in manual for flag in parameter.opts if flag[0] == "-"), parameter.opts
