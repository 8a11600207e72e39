"""`cupola score`. It starts no JVM."""

import re
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import typer

from cupola.catalog.catalog import check_kind
from cupola.catalog.formatting import size_of
from cupola.catalog.records import JobRecord, Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.cli.console import Branches, Repo, find_version, output
from cupola.cli.import_export import (
    OverwriteSchema,
    Verbatim,
    print_notes,
    with_reading_flags,
    write_out,
)
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema
from cupola.engine.dependencies.fingerprint import VERSION
from cupola.fileio.extensions import is_compressed, is_delta_table
from cupola.fileio.options import ReadOptions
from cupola.workspace import Workspace

_RID = re.compile(r"ri\.[\w-]+\.[\w-]*\.dataset\.")


@with_reading_flags
def score(
    model: Annotated[str, typer.Argument(help="A model's alias, ALIAS@N, or a saved folder.")],
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A dataset, file or folder.")],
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
    verbatim: Verbatim = False,
    overwrite_schema: OverwriteSchema = False,
    repo: Repo = Path(),
    branch: Branches = None,
    *,
    reading: ReadOptions,
) -> None:
    """Score a dataset, or any file that `import` reads, keeping the order of its rows."""
    from cupola.fileio.write import check_writable, output_format

    started = time.monotonic()
    workspace = Workspace.of_repository(repo, branch)
    written_as = None
    if _is_file(workspace, target, exists=is_delta_table(Path(target))):
        written_as = output_format(Path(target))
    else:
        target = workspace.names.path_of(target)
        if existing := workspace.catalog.current(target):
            check_kind(target, existing.kind, "dataset")

    from cupola.ml import scoring
    from palantir_models import ModelAdapter

    inputs: list[Version] = []
    if (Path(model) / "model.json").is_file():
        adapter = ModelAdapter.load_from(model)
    else:
        inputs.append(find_version(workspace, model, "model"))
        adapter = workspace.model(inputs[-1].alias, inputs[-1].number)

    with TemporaryDirectory(prefix="cupola-") as scratch:
        if _is_file(workspace, source, exists=Path(source).exists()):
            view = _view_of_file(Path(source), Path(scratch) / "input", adapter, reading)
        elif reading != ReadOptions():
            raise CupolaError(f"{source} is a dataset. Leave out the flags for reading a file.")
        else:
            inputs.append(find_version(workspace, source, "dataset"))
            view = workspace.catalog.view(inputs[-1]).checked()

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

        if written_as:
            kept = view.schema.select(
                name for name in view.schema.types if name in (keep or [name])
            )
            check_writable(kept.to_arrow(), written_as)
            area = StagingArea(Path(scratch) / "output")
            write_out(area.view(write(area)), Path(target), verbatim, overwrite_schema)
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


def _is_file(workspace: Workspace, name: str, exists: bool) -> bool:
    """A name on disk or with an extension is a file, unless it is a RID or a known alias."""
    names = [name, name.rpartition("@")[0]]
    is_mapped = any(workspace.names.path_of(each) != each for each in names)
    is_alias = is_mapped or _RID.match(name) or workspace.catalog.heads(names)
    has_extension = Path(name).suffix[1:].isalpha() or is_compressed(Path(name))
    return (exists or has_extension) and not is_alias


def _view_of_file(file: Path, scratch: Path, adapter: Any, options: ReadOptions) -> DatasetView:
    from cupola.fileio.read import FileReader

    reader = FileReader(file, options)
    view = reader.view(StagingArea(scratch), _wanted_by(adapter))
    print_notes(reader.notes)
    return view


def _wanted_by(adapter: Any) -> dict[str, Literal["numbers", "dates", "text"]]:
    """A category such as "12" is text to the model, whatever this one file suggests."""
    from cupola_adapters import BoosterModelAdapter

    if not isinstance(adapter, BoosterModelAdapter):
        return {}
    spec = adapter.scorer.spec
    # A subclass may prepare its features from other values, such as text.
    is_plain = type(adapter).predict is BoosterModelAdapter.predict
    wanted: dict[str, Literal["numbers", "dates", "text"]] = {}
    for name in spec.inputs:
        if name == spec.vector:
            continue
        example = next(iter(spec.categories.get(name, (0,))), "")
        if isinstance(example, str):
            wanted[name] = "text"
        elif is_plain:
            wanted[name] = "dates" if name in spec.times or isinstance(example, date) else "numbers"
    return wanted
