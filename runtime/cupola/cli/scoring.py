"""`cupola score`. It starts no JVM."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import typer

from cupola.catalog.entries import JobRecord, Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.catalog.workspace import Workspace
from cupola.cli.common import Branches, Repo, find_version, output, size_of
from cupola.cli.transferring import SkipLines, Verbatim, write_out
from cupola.core.schema import Schema
from cupola.core.view import DatasetView
from cupola.engine.fingerprint import VERSION


def score(
    model: Annotated[str, typer.Argument(help="A model's alias, ALIAS@N, or a saved folder.")],
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A dataset or a file.")],
    target: Annotated[str, typer.Argument(metavar="OUTPUT", help="An alias, or a file name.")],
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to carry along; repeat it. All, if unset.")
    ] = None,
    explain: Annotated[int, typer.Option(min=0, help="How many reasons to give for each row.")] = 0,
    version_column: Annotated[
        str | None, typer.Option(help="A column for the model's version.")
    ] = None,
    on_drift: Annotated[
        Literal["report", "fail", "ignore"], typer.Option(help="For nulls and unseen values.")
    ] = "report",
    skip_lines: SkipLines = 0,
    verbatim: Verbatim = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Score a dataset, or a .csv or .parquet file, keeping the order of its rows."""
    from cupola.ml import scoring
    from palantir_models import ModelAdapter

    started = time.monotonic()
    workspace = Workspace.of_repository(repo, branch)
    inputs: list[Version] = []
    if (Path(model) / "model.json").is_file():
        adapter = ModelAdapter.load_from(model)
    else:
        inputs.append(find_version(workspace, model, "model"))
        adapter = workspace.model(inputs[-1].alias, inputs[-1].number)

    with TemporaryDirectory(prefix="cupola-") as scratch:
        if _is_file(workspace, source):
            view = _view_of_file(Path(source), Path(scratch) / "input", adapter, skip_lines)
        else:
            inputs.append(find_version(workspace, source, "dataset"))
            view = workspace.catalog.view(inputs[-1])

        def write(area: StagingArea) -> Staged:
            destination = _Staging(area)
            scoring.score(
                view,
                adapter,
                keep,
                destination,
                explain=explain,
                version_column=version_column,
                on_drift=on_drift,
            )
            return destination.staged

        if _is_file(workspace, target):
            from cupola.catalog.files import is_csv

            is_csv(Path(target))  # Refuses an unknown format before the work, not after.
            area = StagingArea(Path(scratch) / "output")
            write_out(area.view(write(area)), Path(target), verbatim)
            return

        def job() -> JobRecord:
            fingerprint = {"version": VERSION, "parts": {}}
            seconds = time.monotonic() - started
            return JobRecord(
                "cupola score", f"scored {source}", fingerprint, [], {}, seconds, inputs
            )

        version = workspace.add_version(target, "dataset", write, job=job)
        output.print(f"{version}: {size_of(version)}")


class _Staging:
    def __init__(self, area: StagingArea) -> None:
        self._area = area

    def write_files(self, schema: Schema, write: Callable[[Path], None]) -> None:
        write(self._area.path)
        self.staged = self._area.seal_dataset(schema)


def _is_file(workspace: Workspace, name: str) -> bool:
    """A name with an extension is a file, unless it is a known alias."""
    is_alias = workspace.catalog.heads([name, name.rpartition("@")[0]])
    return Path(name).suffix[1:].isalpha() and not is_alias


def _view_of_file(file: Path, scratch: Path, adapter: Any, skip_lines: int) -> DatasetView:
    import pyarrow as pa

    from cupola.catalog.files import is_csv, read_file

    # A category such as "12" is text to the model, whatever this one file suggests.
    categories = getattr(adapter, "categories", {})
    texts = [name for name, values in categories.items() if values and isinstance(values[0], str)]
    known = Schema.from_arrow(pa.schema(dict.fromkeys(texts, pa.string())))
    with read_file(file, known, skip_lines) as rows:
        area = StagingArea(scratch)
        return area.view(area.write_arrow(rows)) if is_csv(file) else DatasetView.of_files([file])
