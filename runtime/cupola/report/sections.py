"""Gathers what the page says of each dataset or model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cupola.catalog.records import CHAMPION, JobRecord, Version
from cupola.core.errors import CupolaError
from cupola.data.storage import StorageError
from cupola.report.boosters import Drift, load_booster, measure_drift
from cupola.report.catalog_summary import CatalogSummary
from cupola.report.lineage import Lineage, Node, Read
from cupola.report.runs import Run, describe_run

_MAX_COLUMNS = 60
_MAX_FILES = 10
_MAX_DRIFT_TABLES = 3
_MAX_MODELS_LOADED = 40


@dataclass
class VersionFacts:
    """Holds one version, with the job, metrics and training run that are its own."""

    version: Version
    job: JobRecord | None
    metrics: dict[str, float] = field(default_factory=dict)
    run: Run | None = None


@dataclass
class Section:
    """Holds what the page says of one dataset or model."""

    node: Node
    facts: list[VersionFacts] = field(default_factory=list)
    """Describes the current version, and before it the champion if that is another model."""
    last_job_wrote_nothing: bool = False
    versions: list[tuple[Version, str]] = field(default_factory=list)
    version_count: int = 0
    problems: list[tuple[str, str]] = field(default_factory=list)
    """Lists what could not be shown, and why."""

    columns: dict[str, str] = field(default_factory=dict)
    column_count: int = 0
    sample: list[list[object]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    file_count: int = 0
    evaluates_models: bool = False
    """Tells whether it is a row of metrics downstream of a model."""

    pinned: list[Version] = field(default_factory=list)
    drifts: list[Drift] = field(default_factory=list)
    drift_notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """Lists what the jobs that read the model reported, each with its transform."""

    @property
    def models_read(self) -> int:
        """Count the models that the version's job read."""
        job = self.facts[0].job if self.facts else None
        return sum(version.kind == "model" for version in job.inputs) if job else 0

    @contextmanager
    def showing(self, what: str) -> Iterator[None]:
        """Record any error in the block as a problem with this part of the page.

        A damaged file can raise anything, and should cost only its own part.
        """
        try:
            yield
        except StorageError:  # It would cost every part, and a stalled store a minute for each.
            raise
        except Exception as error:
            kind = "" if isinstance(error, CupolaError) else f"{type(error).__name__}: "
            self.problems.append((f"Cannot show {what}.", f"{kind}{error}"))


class Sections:
    """Builds a section for each node of the lineage."""

    def __init__(self, lineage: Lineage, summary: CatalogSummary, rows: int) -> None:
        self._lineage, self._summary, self._rows = lineage, summary, rows
        self._models_loaded = 0
        self._below_models: set[str] = set()
        for alias, node in lineage.nodes.items():
            if node.is_model or alias in self._below_models:
                self._below_models.update(lineage.readers[alias])

    def __iter__(self) -> Iterator[Section]:
        """Yield models newest first, as only so many are loaded, then the rest upstream first."""
        summary = self._summary
        for alias, node in sorted(self._lineage.nodes.items(), key=lambda pair: _age(pair[1])):
            section = Section(node, last_job_wrote_nothing=summary.last_job_wrote_nothing(alias))
            if version := node.version:
                section.facts = [VersionFacts(version, summary.job_of(version))]
                (self._add_model if node.kind == "model" else self._add_dataset)(section, version)
                self._add_versions(section, version)
            yield section

    def _add_versions(self, section: Section, current: Version) -> None:
        """List the newest versions, and those in use however old they are."""
        summary = self._summary
        listed = {v.id: (v, cause) for v, cause in summary.recent_versions[current.alias]}
        for version in filter(None, [current, section.node.champion, *section.pinned]):
            listed[version.id] = version, summary.cause_of(version)
        section.versions = [listed[version_id] for version_id in sorted(listed, reverse=True)]
        elsewhere = sum(v.branch not in summary.catalog.branches for v, _ in section.versions)
        section.version_count = summary.version_counts.get(current.resource_id, 0) + elsewhere

    def _add_dataset(self, section: Section, version: Version) -> None:
        types = version.schema.types if version.schema else {}
        section.columns = dict(list(types.items())[:_MAX_COLUMNS])
        section.column_count = len(types)
        if not self._rows:
            return
        with section.showing("its contents"):
            view = self._summary.catalog.view(version)
            if types:
                narrow = replace(view, schema=view.schema.select(list(section.columns)))
                rows = narrow.sample(self._rows).to_pylist()
                section.sample = [[row.get(name, "…") for name in section.columns] for row in rows]
                [facts] = section.facts
                # Taken from the sample, so that a report with no rows has none of them.
                if version.rows == 1 and facts.job and facts.job.metrics:
                    facts.metrics = {k: v for k, v in rows[0].items() if type(v) in (int, float)}
                    section.evaluates_models = version.alias in self._below_models
            else:
                section.files = [path for path, _ in view.entries[:_MAX_FILES]]
                section.file_count = len(view.entries)

    def _add_model(self, section: Section, newest: Version) -> None:
        if champion := section.node.champion:
            # A rollback to the champion shares its files, and needs no second description.
            others = [] if champion.folder == newest.folder else section.facts
            section.facts = [VersionFacts(champion, self._summary.job_of(champion)), *others]
        self._models_loaded += 1
        may_load = self._models_loaded <= _MAX_MODELS_LOADED
        for facts in section.facts:
            self._add_run(section, facts, may_load)
        pairs = self._scored_with(section)
        if may_load:
            self._add_drift(section, pairs)
        else:
            section.drift_notes = [f"Measured only for the newest {_MAX_MODELS_LOADED} models."]
        last_jobs = filter(None, map(self._summary.last_job, self._lineage.readers[newest.alias]))
        section.findings = [
            f"{note} ({_reporter(job)})"
            for job in last_jobs
            if any(read.alias == newest.alias for read in job.inputs)
            for note in job.metadata.notes
        ]

    def _add_run(self, section: Section, facts: VersionFacts, may_load: bool) -> None:
        catalog, version, booster = self._summary.catalog, facts.version, None
        facts.metrics = dict(version.metadata.metrics)
        if may_load:
            with section.showing(f"the trees of v{version.number}"):
                booster = load_booster(catalog, version)
                if not booster and not self._lineage.readers[version.alias]:
                    section.drift_notes = ["Not measured: loading this adapter would run its code."]
        with section.showing(f"how it was trained (v{version.number})"):
            facts.run = run = describe_run(catalog.run_record(version), booster)
            facts.metrics = {k: v for k, v in facts.metrics.items() if run.is_of_stored_model(k)}

    def _add_drift(self, section: Section, pairs: list[tuple[Version, Version]]) -> None:
        if len(pairs) > _MAX_DRIFT_TABLES:
            section.drift_notes.append(f"The first {_MAX_DRIFT_TABLES} of {len(pairs)} inputs.")
        for model, dataset in pairs[:_MAX_DRIFT_TABLES]:
            with section.showing(f"the drift of {dataset.alias}"):
                found = measure_drift(self._summary.catalog, model, dataset)
                if isinstance(found, Drift):
                    section.drifts.append(found)
                else:
                    section.drift_notes.append(found)
        if not pairs and not section.drift_notes:
            section.drift_notes.append("Not measured: no known job reads it with a table of rows.")

    def _scored_with(self, section: Section) -> list[tuple[Version, Version]]:
        """Pair the model and each dataset at the versions that a reader's next run would get."""
        alias = section.node.alias
        pairs: dict[tuple[int, int], tuple[Version, Version]] = {}
        for reader in map(self._lineage.nodes.__getitem__, self._lineage.readers[alias]):
            tables = [v for v in map(self._dataset_for, reader.reads) if v and v.rows]
            for read in (read for read in reader.reads if read.alias == alias):
                number = read.pin or read.last_read
                try:
                    model = self._summary.catalog.on_branch(read.branch).version(alias, number)
                except CupolaError as error:
                    section.drift_notes.append(f"Not measured for {reader.alias}: {error}")
                    continue
                if read.pin not in (None, CHAMPION):
                    section.pinned.append(model)
                pairs |= {(model.id, table.id): (model, table) for table in tables}
        return sorted(pairs.values(), key=lambda pair: pair[0] != section.node.champion)

    def _dataset_for(self, read: Read) -> Version | None:
        if read.branch:
            return self._summary.catalog.on_branch(read.branch).current(read.alias)
        return self._summary.current(read.alias)


def _age(node: Node) -> int:
    return -node.version.id if node.version and node.kind == "model" else 0


def _reporter(job: JobRecord) -> str:
    """Name what the job read, since its notes do not say which model or rows they are about."""
    return f"{job.transform}, reading {', '.join(f'{v.alias} v{v.number}' for v in job.inputs)}"
