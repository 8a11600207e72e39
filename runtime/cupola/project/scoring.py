"""Scores a dataset or a file into another, without a JVM."""

import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from cupola.catalog.catalog import check_kind
from cupola.catalog.records import JobRecord, Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema
from cupola.data.written_files import WrittenFile
from cupola.engine.dependencies.fingerprint import VERSION
from cupola.fileio.extensions import is_compressed, is_delta_table
from cupola.fileio.options import ReadOptions
from cupola.links.replaced_files import check_not_replaced, reading_unreplaced
from cupola.project.files import write_view
from cupola.project.results import ExportResult, ScoreResult
from cupola.workspace import Workspace

_RID = re.compile(r"ri\.[\w-]+\.[\w-]*\.dataset\.")


def score(
    workspace: Workspace,
    model: str,
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    keep: list[str] | None,
    explain: int,
    version_column: str | None,
    on_drift: Literal["report", "fail", "ignore"],
    verbatim: bool,
    overwrite_schema: bool,
    on_notes: Callable[[list[str]], None] | None,
    reading: ReadOptions,
) -> ScoreResult:
    """Score `source` into `target`, as `Project.score` describes."""
    from cupola.fileio.write import check_writable, output_format

    started = time.monotonic()
    notes: list[str] = []
    written_as = folder = None
    if storage.is_remote(target) and not _has_extension(target) and not is_delta_table(str(target)):
        folder = storage.as_location(target)
    elif _is_file(workspace, target, is_delta_table):
        written_as = output_format(os.fspath(target))
    else:
        target = workspace.names.path_of(str(target))
        if existing := workspace.catalog.current(target):
            check_kind(target, existing.kind, "dataset")

    from cupola.ml import scoring
    from palantir_models import ModelAdapter

    inputs: list[Version] = []
    if (Path(model) / "model.json").is_file():
        adapter = ModelAdapter.load_from(model)
    else:
        inputs.append(workspace.find_version(model, "model"))
        adapter = workspace.model(inputs[-1].alias, inputs[-1].number)

    with TemporaryDirectory(prefix="cupola-") as scratch:
        if _is_file(workspace, source, os.path.exists):
            view, notes = _read_file(os.fspath(source), Path(scratch) / "input", adapter, reading)
            if on_notes:
                on_notes(notes)
        elif reading != ReadOptions():
            raise CupolaError(f"{source} is a dataset. Leave out the flags for reading a file.")
        else:
            inputs.append(workspace.find_version(str(source), "dataset"))
            check_not_replaced(workspace.catalog, inputs)
            view = workspace.catalog.view(inputs[-1]).verified()

        score_into = partial(
            scoring.score,
            view,
            adapter,
            keep,
            explain=explain,
            version_column=version_column,
            on_drift=on_drift,
        )

        def write(area: StagingArea) -> Staged:
            with reading_unreplaced(workspace.catalog, inputs):
                score_into(destination := _Staging(area))
            return destination.staged

        if folder:
            with reading_unreplaced(workspace.catalog, inputs):
                score_into(folder)
            return ScoreResult(None, ExportResult(folder, view.rows), notes)
        if written_as:
            kept = view.schema.select(
                name for name in view.schema.types if name in (keep or [name])
            )
            check_writable(kept.to_arrow(), written_as)
            area = StagingArea(Path(scratch) / "output")
            file = write_view(area.view(write(area)), target, verbatim, overwrite_schema)
            return ScoreResult(None, file, notes)

        def job() -> JobRecord:
            fingerprint = {"version": VERSION, "parts": {}}
            seconds = time.monotonic() - started
            return JobRecord(
                "cupola score", f"scored {source}", fingerprint, [], {}, seconds, inputs
            )

        version = workspace.add_version(str(target), "dataset", write, job=job)
        return ScoreResult(version, None, notes)


class _Staging:
    """Takes the place of a job's output, so that scores go straight to a staging area."""

    def __init__(self, area: StagingArea) -> None:
        self._area = area

    def write_parts(self, schema: Schema, write: Callable[[str], Sequence[WrittenFile]]) -> None:
        """Have the Parquet files written, and seal them."""
        self.staged = self._area.seal_dataset(schema, written=write(self._area.location))


def _is_file(
    workspace: Workspace, name: str | os.PathLike[str], exists: Callable[[str], bool]
) -> bool:
    """Tell a file from a dataset.

    A URI is a file. So is a name on disk or with an extension, unless it is a RID or a known alias.
    """
    if not isinstance(name, str) or storage.is_remote(name):
        return True
    names = [name, name.rpartition("@")[0]]
    is_mapped = any(workspace.names.path_of(each) != each for each in names)
    is_alias = is_mapped or _RID.match(name) or workspace.catalog.heads(names)
    return (exists(name) or _has_extension(name)) and not is_alias


def _has_extension(name: str | os.PathLike[str]) -> bool:
    return Path(name).suffix[1:].isalpha() or is_compressed(Path(name))


def _read_file(
    file: str, scratch: Path, adapter: Any, options: ReadOptions
) -> tuple[DatasetView, list[str]]:
    """Return a file's rows, typed as the model wants them, and the notes on reading it."""
    from cupola.fileio.read import FileReader

    reader = FileReader(file, options)
    view = reader.view(StagingArea(scratch), _wanted_by(adapter))
    return view, list(reader.notes)


def _wanted_by(adapter: Any) -> dict[str, Literal["numbers", "dates", "text"]]:
    """Return the kind of value that the model wants in each column.

    A category such as "12" is text to the model, whatever this one file suggests.
    """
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
