"""Defines `cupola graph`, `report` and `ui`, whose heavy imports wait until they run."""

import signal
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from cupola.cli.build import Targets
from cupola.cli.console import AsJson, Branches, Repo, errors, output, print_json
from cupola.core.errors import CupolaError
from cupola.engine.discovery.load_failures import describe_load_failures
from cupola.mlflow_sync import try_to_sync_mlflow
from cupola.tracking.store import TrackingStore
from cupola.workspace import Workspace

if TYPE_CHECKING:
    from cupola.report.lineage import Lineage

Open = Annotated[bool, typer.Option("--open", help="Open it in a browser.")]


class GraphFormat(StrEnum):
    """Names the formats that `cupola graph` can print."""

    TEXT = "text"
    MERMAID = "mermaid"
    DOT = "dot"


def graph(
    targets: Targets = None,
    form: Annotated[
        GraphFormat,
        typer.Option("--format", case_sensitive=False, help="For a terminal, Mermaid or Graphviz."),
    ] = GraphFormat.TEXT,
    repo: Repo = Path(),
    branch: Branches = None,
    json: AsJson = False,
) -> None:
    """Draw what is built from what, and what is stale."""
    from cupola.report import diagrams
    from cupola.report.catalog_summary import CatalogSummary
    from cupola.report.lineage import read_lineage

    if json and form != GraphFormat.TEXT:
        raise typer.BadParameter("Give it or --json, not both.", param_hint="--format")
    lineage = read_lineage(
        repo, CatalogSummary(Workspace.of_repository(repo, branch)), targets or ()
    )
    _warn_of(lineage)
    if json:
        print_json(diagrams.as_json(lineage))
    elif form == GraphFormat.TEXT:
        lines = (Text.assemble(*line) for line in diagrams.as_lines(lineage))
        output.print(Text("\n").join(lines))
    else:
        print((diagrams.as_dot if form == GraphFormat.DOT else diagrams.as_mermaid)(lineage))


def report(
    file: Annotated[
        Path | None,
        typer.Argument(help="Where to write it. report.html in the workspace, if none is given."),
    ] = None,
    rows: Annotated[
        int,
        typer.Option(min=0, max=100, help="Sample rows for each dataset. With 0 it holds no data."),
    ] = 5,
    browse: Open = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Write one page, which needs no network, of the lineage, datasets, models and builds."""
    from cupola.report.page import default_file, write_report

    workspace = Workspace.of_repository(repo, branch)
    _warn_of(write_report(repo, workspace, file, rows))
    written = (file or default_file(workspace)).resolve()
    output.print(f"Wrote {written}")
    if browse:
        _open(written.as_uri())


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000,
    browse: Open = False,
    repo: Repo = Path(),
) -> None:
    """Serve MLflow's UI on the workspace's runs and models, to this machine only."""
    from cupola.tracking.ui import check_servable, serve

    def announce(url: str) -> None:
        output.print(f"MLflow's UI is at {url}. Ctrl-C stops it.")
        if browse:
            _open(url)

    workspace = Workspace.of_repository(repo)
    store = TrackingStore.for_workspace(workspace.path)
    check_servable(store, port)
    if not workspace.path.is_dir():
        raise CupolaError(f"There is no workspace {workspace.path}. Run `cupola build` first.")
    errors.print(f"Starting MLflow on {store}", style="dim")
    if problem := try_to_sync_mlflow(workspace):
        errors.print(problem, style="yellow")
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt):  # It is how a server is meant to end.
        serve(store, workspace.folder("mlflow"), port, announce)


def _warn_of(lineage: "Lineage") -> None:
    if lineage.load_failures:
        errors.print(describe_load_failures(lineage.load_failures), style="yellow")
    if problem := lineage.problem:
        errors.print(
            f"{problem}\nThis is from the catalog alone: states are unknown.", style="yellow"
        )


def _open(url: str) -> None:
    import webbrowser

    if not webbrowser.open(url):
        errors.print(f"Found no browser. Open {url} yourself.", style="yellow")
