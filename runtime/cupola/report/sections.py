"""What the page says of one dataset or model."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from cupola.catalog.entries import JobRecord, Version
from cupola.core.errors import CupolaError
from cupola.report.boosters import Drift, load_booster, measure_drift
from cupola.report.lineage import Lineage, Node
from cupola.report.runs import Run, describe_run
from cupola.report.stock import Stock

_MOST_COLUMNS = 60
_MOST_FILES = 10
_MOST_DRIFT_TABLES = 3
_MOST_MODELS_LOADED = 40


@dataclass
class Section:
    node: Node
    job: JobRecord | None
    champion: Version | None = None
    versions: list[tuple[Version, str]] = field(default_factory=list)
    version_count: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    checks: list[dict[str, Any]] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    """What could not be shown, and why."""

    columns: dict[str, str] = field(default_factory=dict)
    column_count: int = 0
    sample: list[list[object]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    file_count: int = 0

    run: Run | None = None
    drifts: list[Drift] = field(default_factory=list)
    drift_notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """What the jobs that read the model reported, each with its transform."""

    @contextmanager
    def showing(self, what: str) -> Iterator[None]:
        """A damaged file can raise anything, and costs only its own part of the page."""
        try:
            yield
        except Exception as error:
            kind = "" if isinstance(error, CupolaError) else f"{type(error).__name__}: "
            self.problems.append((f"Cannot show {what}.", f"{kind}{error}"))


class Sections:
    def __init__(self, lineage: Lineage, stock: Stock, rows: int) -> None:
        self._lineage, self._stock, self._rows = lineage, stock, rows
        self._models_loaded = 0
        # A check on an input is recorded with the job that read it.
        self._checks: dict[str, dict[tuple[str, str], dict[str, Any]]] = defaultdict(dict)
        for job in filter(None, map(stock.last_job, lineage.nodes)):
            for check in job.details.get("checks", ()):
                found = check | {"transform": job.transform}
                self._checks[check["dataset"]][job.transform, check["name"]] = found

    def __iter__(self) -> Iterator[Section]:
        """Upstream first; but models come newest first, since only so many are loaded."""
        for alias, node in sorted(self._lineage.nodes.items(), key=lambda pair: _age(pair[1])):
            section = Section(node, self._stock.last_job(alias))
            if version := node.version:
                section.champion = self._stock.heads[alias].champion
                section.versions = self._stock.recent_versions[alias]
                section.version_count = self._stock.version_counts[version.resource_id]
                section.checks = sorted(self._checks[alias].values(), key=lambda c: c["passed"])
                (self._add_model if node.kind == "model" else self._add_dataset)(section, version)
            yield section

    def _add_dataset(self, section: Section, version: Version) -> None:
        types = version.schema.types if version.schema else {}
        section.columns = dict(list(types.items())[:_MOST_COLUMNS])
        section.column_count = len(types)
        if not self._rows:
            return
        with section.showing("its contents"):
            view = self._stock.catalog.view(version)
            if types:
                narrow = replace(view, schema=view.schema.select(list(section.columns)))
                rows = narrow.head(self._rows).to_pylist()
                section.sample = [list(row.values()) for row in rows]
                # Taken from the sample, so that a report with no rows has none of them.
                if version.rows == 1 and section.job and section.job.metrics:
                    section.metrics = {k: v for k, v in rows[0].items() if type(v) in (int, float)}
            else:
                section.files = [path for path, _ in view.entries[:_MOST_FILES]]
                section.file_count = len(view.entries)

    def _add_model(self, section: Section, version: Version) -> None:
        section.metrics = version.details.get("metrics", {})
        readers = self._lineage.readers[version.alias]
        jobs = {job.transform: job for job in filter(None, map(self._stock.last_job, readers))}
        section.findings = [
            f"{_reporter(job)}: {note}"
            for job in jobs.values()
            for note in job.details.get("notes", ())
        ]
        booster = None
        self._models_loaded += 1
        if self._models_loaded > _MOST_MODELS_LOADED:
            section.drift_notes = [f"Measured only for the newest {_MOST_MODELS_LOADED} models."]
        else:
            with section.showing("its drift"):
                booster = load_booster(self._stock.catalog, version)
                if booster:
                    self._add_drift(section, version)
                else:
                    section.drift_notes = ["Not measured: loading this adapter would run its code."]
        with section.showing("how it was trained"):
            section.run = describe_run(self._stock.catalog.run_record(version), booster)

    def _add_drift(self, section: Section, model: Version) -> None:
        pairs = self._scored_with(model)
        if len(pairs) > _MOST_DRIFT_TABLES:
            section.drift_notes.append(f"The first {_MOST_DRIFT_TABLES} of {len(pairs)} inputs.")
        for used, dataset in pairs[:_MOST_DRIFT_TABLES]:
            with section.showing(f"the drift of {dataset.alias}"):
                found = measure_drift(self._stock.catalog, used, dataset)
                if isinstance(found, Drift):
                    section.drifts.append(found)
                else:
                    section.drift_notes.append(found)
        if not pairs:
            section.drift_notes.append("Not measured: no job reads this model with a dataset.")

    def _scored_with(self, model: Version) -> list[tuple[Version, Version]]:
        """Each reader's datasets as they are now, with the version of the model it last read."""
        pairs = {}
        for reader in self._lineage.readers[model.alias]:
            job = self._stock.last_job(reader)
            read = [v for v in job.inputs if v.alias == model.alias] if job else []
            used = next((version for version in reversed(read) if not version.expired), model)
            for dataset in map(self._stock.current, self._lineage.nodes[reader].inputs):
                if dataset and dataset.rows:
                    pairs[used.id, dataset.id] = used, dataset
        return list(pairs.values())


def _age(node: Node) -> int:
    return -node.version.id if node.version and node.kind == "model" else 0


def _reporter(job: JobRecord) -> str:
    """A job's notes do not say which of its models they are about."""
    models = sum(version.kind == "model" for version in job.inputs)
    return job.transform + f" (of one of its {models} models)" * (models > 1)
