"""Defines `Project`, which does from Python what the `cupola` command does."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from cupola.catalog.retention import Retention
from cupola.core.errors import ChecksFailedError, ConflictError, CupolaError
from cupola.core.notebook import ResultList
from cupola.core.redaction import redact, remember_secrets
from cupola.engine.execution.preview.results import PreviewResult
from cupola.engine.execution.results import JobResult
from cupola.engine.planning.obstacles import Obstacles
from cupola.engine.planning.selection import with_absolute_files
from cupola.garbage_collection import Garbage, collect
from cupola.links.settings import Link, new_link
from cupola.project import (
    adopting,
    building,
    diffing,
    files,
    folder_import,
    lifecycle,
    linking,
    moving,
    planning,
    previewing,
    removal,
    scoring,
)
from cupola.project.listener import BuildListener
from cupola.project.results import (
    ExportResult,
    ImportResult,
    LinkResult,
    PlanResult,
    PromotionResult,
    RemovalResult,
    RollbackResult,
    ScoreResult,
)
from cupola.workspace import Workspace, workspace_folder

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class Project:
    """Builds and manages a transforms repository from a notebook, a script or a scheduler.

    The repository's code is imported in a new process each time, so edits are always seen and the
    caller's modules, `sys.path` and environment stay as they are.

    Args:
        repo: The repository's folder.
        branch: A branch, or a list of a branch and its fallbacks. Master is always the last.

    Example:
        >>> project = Project("shop")
        >>> project.import_file("orders.csv", "/shop/orders")
        >>> project.build("/shop/scores")
        >>> project.workspace.dataset("/shop/scores").pandas()
    """

    def __init__(
        self, repo: str | os.PathLike[str] = ".", branch: str | Sequence[str] | None = None
    ) -> None:
        self.repo = Path(repo).expanduser().resolve()
        self._branches = _as_list(branch or ())

    def __repr__(self) -> str:
        return f"Project({str(self.repo)!r})"

    @property
    def workspace(self) -> Workspace:
        """Return the workspace that the command would use now, to read datasets and models.

        Example:
            >>> project.workspace.dataset("/shop/orders").pandas()
        """
        return Workspace.of_repository(self.repo, self._branches)

    def build(
        self,
        targets: str | Iterable[str] = (),
        *,
        params: Mapping[str, object] | None = None,
        force: bool = False,
        dry_run: bool = False,
        master: str | None = None,
        jobs: int | None = None,
        check: bool = True,
        listener: BuildListener | None = None,
    ) -> list[JobResult]:
        """Build what is stale, and return each job's result, upstream first.

        Each linked input and each published table has a result too, whose `transform` is "link"
        or "publish".

        Args:
            targets: Outputs, transform names, globs or source files. With none, all is built.
            params: Values for the transforms' parameters. None leaves one at its default.
            force: Whether to rebuild the targets even if they are fresh.
            dry_run: Whether to run nothing, and report the stale jobs as skipped.
            master: A Spark master URL, or `sc://HOST:PORT` for Spark Connect. The default is
                SPARK_REMOTE, or else local Spark.
            jobs: The most jobs to run at once. The default is one per core.
            check: Whether to raise, once the other jobs have ended, if a job failed.
            listener: What receives progress. The default writes to the `cupola` logger.

        Raises:
            ChecksFailedError: Every job that failed was stopped by a data check.
            ConflictError: Every job that failed lost a race with another process. Try again.
            NotFoundError: No transform builds a target, or every job that failed lacks an input.
            CupolaError: The repository cannot be planned, a file does not load, or a job failed.

        Example:
            >>> [job.status for job in project.build("/shop/model", params={"month": 11})]
            ['fresh', 'built']
        """
        _check_at_least("jobs", jobs, 1)
        results = self._with_user_code(
            building.build,
            targets=with_absolute_files(_as_list(targets)),
            params=_params_as_text(params, master),
            force=force,
            dry_run=dry_run,
            master=master,
            jobs=jobs,
            listener=listener or BuildListener(),
        )
        if check and (failed := [result for result in results if result.status == "failed"]):
            raise _build_error(failed)
        return ResultList(results, ["outputs", "status", "reason", "metrics", "notes", "error"])

    def check(self, targets: str | Iterable[str] = ()) -> PlanResult:
        """Validate the graph, inputs and profiles, and return the jobs without running them.

        Args:
            targets: Outputs, transform names, globs or source files, as for `build`.

        Raises:
            NotFoundError: Inputs are missing, and nothing else is wrong.
            CupolaError: A file does not load, or the plan has problems.

        Example:
            >>> [job.outputs for job in project.check().jobs]
        """
        return self._with_user_code(planning.check, targets=with_absolute_files(_as_list(targets)))

    def preview(
        self,
        target: str | os.PathLike[str],
        *,
        sample: previewing.Limit | Mapping[str, previewing.Limit] | None = None,
        where: str | Mapping[str, str] | None = None,
        rows: int = 10,
        full_run: bool = False,
        params: Mapping[str, object] | None = None,
        master: str | None = None,
        check: bool = True,
        listener: BuildListener | None = None,
    ) -> PreviewResult:
        """Run one transform on samples of its inputs, commit nothing, and return what it wrote.

        Args:
            target: An output, a transform's name, or the path of its file.
            sample: How many rows to read, or "all", of every input or of each by name or alias.
                By default the largest is cut to 10,000 rows, and others are whole up to a million.
            where: A condition in DuckDB's SQL for each input that has its columns, or one for
                each by name or alias.
            rows: How many rows of each output to return.
            full_run: Whether an incremental transform runs as if it had never been built.
            params: Values for the transform's parameters. None leaves one at its default.
            master: A Spark master URL, as for `build`.
            check: Whether to raise if the transform or a check fails.
            listener: What receives the lines that the transform prints.

        Raises:
            ChecksFailedError: A check failed that would stop a build.
            NotFoundError: No transform builds the target, or an input is missing.
            CupolaError: A filter does not suit the inputs, or the transform failed.

        Example:
            >>> project.preview("/shop/scores", sample=100).outputs["/shop/scores"].rows
        """
        _check_at_least("rows", rows, 0)
        result = self._with_user_code(
            previewing.preview,
            target=with_absolute_files([os.fspath(target)])[0],
            sampling=previewing.sampling_of(sample, where),
            rows=rows,
            full_run=full_run,
            params=_params_as_text(params, master),
            master=master,
            listener=listener or BuildListener(),
        )
        if check:
            result.raise_if_failed()
        return result

    def import_file(
        self,
        file: str | os.PathLike[str],
        alias: str,
        *,
        append: bool = False,
        force: bool = False,
        raw: bool = False,
        keep_files: bool = False,
        **reading: Any,
    ) -> ImportResult:
        """Store a file or folder as a new version of a dataset.

        Args:
            file: A CSV, TSV, Parquet, Arrow, JSON or xlsx file, a folder, or a Delta table,
                as a path or a URI.
            alias: The dataset's path.
            append: Whether to add what is new to the rows that the dataset has.
            force: Whether to append it all, even what the dataset has already.
            raw: Whether to store the file or folder as it is, unread.
            keep_files: Whether to store it as it is, and its rows too.
            **reading: The command's flags for reading a file, such as `skip_lines=2`.

        Raises:
            ConflictError: Another process committed to the dataset meanwhile.
            CupolaError: The file cannot be read, or cannot be appended.

        Example:
            >>> project.import_file("may.csv", "/shop/orders", append=True, text=["zip"]).version
        """
        options = files.read_options(reading)
        linking.check_not_linked(self.repo, self.workspace, alias)
        return files.import_file(
            self.workspace, file, alias, append, force, raw, options, keep_files=keep_files
        )

    def import_folder(
        self,
        folder: str | os.PathLike[str],
        *,
        append: bool = False,
        dry_run: bool = False,
        on_export: Callable[[folder_import.ExportImport], None] = lambda export: None,
        **reading: Any,
    ) -> folder_import.FolderImportResult:
        """Import each file or subfolder into the repository's input that its name matches.

        An export that fails, or fits no input or several, is in the result's `problems`.

        Args:
            folder: The path or URI of a folder of exports.
            append: Whether to add what is new to each dataset, and replace none.
            dry_run: Whether only to report what would be imported.
            on_export: What receives each export's result as soon as it is known.
            **reading: As for `import_file`, except those that name columns.

        Raises:
            CupolaError: There is no such folder, or the repository has no transforms.

        Example:
            >>> (project.repo / "exports").mkdir()
            >>> project.import_folder(project.repo / "exports").problems
            []
        """
        find_datasets = partial(self._with_user_code, folder_import.repository_datasets)
        options = files.read_options(reading)
        return folder_import.import_folder(
            self.repo, self.workspace, folder, find_datasets, append, dry_run, options, on_export
        )

    def adopt(
        self,
        targets: str | Iterable[str],
        *,
        new_rows: adopting.NewRows | None = None,
        covers: str | Iterable[str] = (),
    ) -> list[adopting.AdoptionResult]:
        """Make incremental transforms go on from outputs that were imported.

        The outputs count as the result of the inputs as they are now.

        Args:
            targets: Outputs, transform names or globs, as for `build`.
            new_rows: Whether to "process" or "skip" input rows that came after an earlier build
                or adoption. It is needed only if there are some.
            covers: The last version of an input that the outputs cover, as `INPUT@N`, or several.

        Raises:
            CupolaError: A target is not incremental or was not imported, or an input is stale.

        Example:
            >>> imported = project.import_file("orders.csv", "/shop/order_history")
            >>> project.adopt("/shop/order_history", new_rows="skip")[0].is_new
            True
        """
        return self._with_user_code(
            adopting.adopt,
            targets=with_absolute_files(_as_list(targets)),
            new_rows=new_rows,
            covers=_as_list(covers),
        )

    def export(
        self,
        alias: str,
        file: str | os.PathLike[str],
        *,
        verbatim: bool = False,
        overwrite_schema: bool = False,
    ) -> ExportResult:
        """Write a dataset to a file, or a model to a new folder as an MLflow model.

        Args:
            alias: An alias, `ALIAS@N` or `MODEL@champion`.
            file: The path or URI to write. For a dataset, its extension chooses the format.
            verbatim: Whether CSV and TSV leave text that begins like a formula as it is.
            overwrite_schema: Whether a Delta table may lose its NOT NULL rules and comments.

        Raises:
            NotFoundError: There is no such dataset, model or version.
            CupolaError: The format is unknown, or cannot hold the columns.

        Example:
            >>> project.export("/shop/scores", "scores.parquet").rows
        """
        linking.refresh_if_linked(self.repo, self.workspace, alias)
        return files.export(self.workspace, alias, file, verbatim, overwrite_schema)

    def link(
        self,
        alias: str,
        uri: str | os.PathLike[str],
        *,
        publish: bool = False,
        overwrite: bool = False,
    ) -> LinkResult:
        """Read a dataset from an outside table, with no copy, or publish a dataset to one.

        The table's version is recorded, or the dataset is published, now and by each build.

        Args:
            alias: The dataset's path. Any link that it has is replaced.
            uri: A Delta table, a Parquet file or folder, or an Iceberg metadata file, as a path or
                a URI; or `iceberg://CATALOG/NAMESPACE.TABLE`.
            publish: Whether the dataset is copied to the table, which is then Delta or Iceberg.
            overwrite: Whether publishing may replace rows and columns that others wrote.

        Raises:
            NotFoundError: There is no table to read.
            CupolaError: The table cannot be read, or holds someone else's rows.

        Example:
            >>> orders.to_parquet("lake.parquet")
            >>> project.link("/shop/lake", "lake.parquet").version.rows == len(orders)
            True
        """
        workspace = self.workspace
        link = new_link(workspace, alias, os.fspath(uri), publish, overwrite)
        find_writer = partial(self._with_user_code, planning.writer_of, alias=link.alias)
        return linking.add(self.repo, workspace, link, find_writer)

    def links(self) -> list[Link]:
        """Return the links of the workspace and of `cupola.toml`, sorted by alias.

        Example:
            >>> [(link.alias, link.uri) for link in project.links()]
        """
        return list(linking.links(self.repo, self.workspace).values())

    def unlink(self, alias: str) -> Link:
        """Stop following or publishing to a table, and return the link that was removed.

        The table is not changed, and the dataset stays at its present version.

        Args:
            alias: The dataset's path.

        Raises:
            NotFoundError: It is not linked.
            CupolaError: The link is in `cupola.toml`.

        Example:
            >>> orders.to_parquet("old.parquet")
            >>> linked = project.link("/shop/old", "old.parquet")
            >>> project.unlink("/shop/old").alias
            '/shop/old'
        """
        return linking.remove(self.repo, self.workspace, alias)

    def score(
        self,
        model: str | os.PathLike[str],
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        *,
        keep: str | Iterable[str] | None = None,
        explain: int = 0,
        version_column: str | None = None,
        on_drift: Literal["report", "fail", "ignore"] = "report",
        verbatim: bool = False,
        overwrite_schema: bool = False,
        on_notes: Callable[[list[str]], None] | None = None,
        **reading: Any,
    ) -> ScoreResult:
        """Score a dataset or a file without Spark, keeping the order of its rows.

        Args:
            model: A model's alias, `ALIAS@N`, `MODEL@champion`, or a saved folder.
            source: A dataset, or a file that `import_file` reads. A `Path` is always a file.
            target: An alias, or a file's name. A `Path` is always a file.
            keep: The columns to carry along. The default is all of them.
            explain: How many reasons to give for each row.
            version_column: The name of a column for the model's version.
            on_drift: What to do about nulls and values that training did not see.
            verbatim: As for `export`.
            overwrite_schema: As for `export`.
            on_notes: What receives the notes on an input file, before scoring begins.
            **reading: As for `import_file`.

        Raises:
            NotFoundError: There is no such model or dataset.
            CupolaError: The rows do not suit the model, or a file cannot be read or written.

        Example:
            >>> project.score("/shop/model@champion", "new.csv", "/shop/scores", keep=["id"])
        """
        _check_at_least("explain", explain, 0)
        linking.check_not_linked(self.repo, self.workspace, target)
        linking.refresh_if_linked(self.repo, self.workspace, source)
        return scoring.score(
            self.workspace,
            os.fspath(model),
            source,
            target,
            keep=None if keep is None else _as_list(keep),
            explain=explain,
            version_column=version_column,
            on_drift=on_drift,
            verbatim=verbatim,
            overwrite_schema=overwrite_schema,
            on_notes=on_notes,
            reading=files.read_options(reading),
        )

    def promote(
        self,
        model: str,
        *,
        if_better: str | None = None,
        on: str | None = None,
        label: str | None = None,
        positive: Any = None,
    ) -> PromotionResult:
        """Make a model version the champion. A refusal is a result, not an error.

        Args:
            model: A model's alias, for its newest version, or `ALIAS@N`.
            if_better: A metric on which it must beat the champion by more than chance.
            on: The dataset to compare them on, with rows that neither model saw.
            label: The label column, for a model that does not know its own.
            positive: Which of two classes is the event.

        Raises:
            NotFoundError: There is no such model, version or dataset.
            ConflictError: Another process promoted a version meanwhile.

        Example:
            >>> project.promote("/shop/model", if_better="auc", on="/shop/holdout").is_promoted
        """
        linking.refresh_if_linked(self.repo, self.workspace, on)
        return lifecycle.promote(self.workspace, model, if_better, on, label, positive)

    def sql(self, query: str) -> "pa.Table":
        """Run one query in DuckDB's SQL, with no Spark, and return its rows as an Arrow table.

        Where DuckDB's meaning may differ from Spark's, this warns.

        Args:
            query: It names datasets in backticks, as an alias, `ALIAS@N` or `ALIAS@BRANCH`.

        Raises:
            NotFoundError: There is no such dataset, version or branch.
            CupolaError: The query fails, would write, or would mean something else in Spark.

        Example:
            >>> project.sql("SELECT count(*) AS n FROM `/shop/orders`").to_pandas()
        """
        from cupola.project.query.running import run_query

        with run_query(self.repo, self.workspace, query) as result:
            for note in result.notes:
                warnings.warn(note, stacklevel=2)
            return result.batches.read_all()

    def diff(
        self, old: str, new: str | None = None, *, key: str | Iterable[str] = (), rows: int = 10
    ) -> diffing.DiffResult:
        """Compare two versions: their columns and rows, or their settings and metrics.

        Args:
            old: An alias, `ALIAS@N`, `ALIAS@BRANCH` or `MODEL@champion`.
            new: The same. Without it, `old` is compared with the version before it.
            key: The columns that identify a row. Without them, whole rows are compared.
            rows: How many added, removed and changed rows to return.

        Raises:
            NotFoundError: There is no such version, or none before it.
            CupolaError: One is a dataset and the other a model, or one lacks a key's column.

        Example:
            >>> project.diff("/shop/orders@1", "/shop/orders@2", key="customer_id").rows.added
            100
        """
        _check_at_least("rows", rows, 0)
        return diffing.diff(self.repo, self.workspace, old, new, _as_list(key), rows)

    def remove(self, alias: str, *, undo: bool = False) -> RemovalResult:
        """Remove a dataset or model that no transform uses. It can be restored until `gc` runs.

        Args:
            alias: Its path.
            undo: Whether to restore it instead.

        Raises:
            NotFoundError: The branch has no such dataset or model, or `gc` has freed it.
            CupolaError: A transform writes or reads it, it is linked, or the code does not load.

        Example:
            >>> removed = project.remove("/shop/holdout")
            >>> project.remove("/shop/holdout", undo=True).version == removed.version
            True
        """
        if undo:
            return removal.restore(self.workspace, alias)
        find_users = partial(self._with_user_code, removal.writers_and_readers)
        return removal.remove(self.repo, self.workspace, alias, find_users)

    def rollback(self, alias: str, to: int) -> RollbackResult:
        """Return to an earlier version, by committing it as a new one. Nothing is deleted.

        Args:
            alias: A dataset or a model.
            to: The number of the version to return to.

        Raises:
            NotFoundError: There is no such version, or `gc` removed its files.

        Example:
            >>> project.rollback("/shop/orders", to=3).stale
        """
        linking.check_not_linked(self.repo, self.workspace, alias)
        return lifecycle.rollback(self.workspace, alias, to)

    def gc(
        self, *, keep: int | None = None, older_than: timedelta | None = None, dry_run: bool = False
    ) -> Garbage:
        """Free the files of killed builds, what was removed and, given a rule, old versions.

        It spares what a branch, a running build, a champion or pinned model, a kept model's
        training or MLflow needs. With both rules, a version goes only if both let it. The
        rules also apply to logs and build records, and an expired model is deleted from MLflow.

        Args:
            keep: How many of the newest versions of each dataset and model to keep.
            older_than: The age past which a version may go.
            dry_run: Whether only to report what would go.

        Raises:
            CupolaError: A rule is given and the repository does not load, so its pins are unknown.

        Example:
            >>> project.gc(keep=5, older_than=timedelta(days=30)).size
        """
        _check_at_least("keep", keep, 1)
        if older_than is not None and not (
            isinstance(older_than, timedelta) and older_than >= timedelta()
        ):
            raise CupolaError(f"older_than is an age, as timedelta(days=30); got {older_than!r}.")
        retention = Retention(keep, older_than)
        pins = self._with_user_code(planning.pinned_versions) if retention != Retention() else set()
        return collect(self.workspace, retention, pins, dry_run)

    def move(
        self,
        *,
        storage: str | None = None,
        catalog_url: str | None = None,
        take_over: bool = False,
        on_wait: Callable[[], None] = lambda: None,
    ) -> moving.MoveResult:
        """Move the workspace's files to other storage, its catalog to PostgreSQL, or both.

        Every file and row is verified, and nothing is deleted. If it is interrupted, call it
        again. Afterwards, set CUPOLA_STORAGE and CUPOLA_CATALOG_URL to the new places.

        Args:
            storage: A URI such as `s3://bucket/prefix`, or an absolute path.
            catalog_url: An empty PostgreSQL database.
            take_over: Whether this copy of a catalog becomes the owner of its storage.
            on_wait: What is called if running writers must finish first.

        Raises:
            ConflictError: Another process is moving the workspace.
            CupolaError: A new place is in use or cannot be written, or a file is damaged.

        Example:
            >>> project.move(storage=str(project.repo / ".cupola")).copied_files
            0
        """
        return moving.move(workspace_folder(self.repo), storage, catalog_url, take_over, on_wait)

    def _with_user_code(self, operation: Callable[..., T], **options: Any) -> T:
        """Run an operation that imports the repository."""
        from cupola.project.fresh_process import run_in_fresh_process

        return run_in_fresh_process(operation, self.repo, self._branches, options)


def _as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _params_as_text(params: Mapping[str, object] | None, master: str | None) -> dict[str, str]:
    """Return the parameters that have a value, once the secrets of a run are known."""
    texts = {name: str(value) for name, value in (params or {}).items() if value is not None}
    for secrets in (os.environ, texts, {"master": master}):
        remember_secrets(secrets)
    return texts


def _check_at_least(name: str, value: int | None, minimum: int) -> None:
    if value is not None and value < minimum:
        raise CupolaError(f"{name} must be at least {minimum}; got {value}.")


def _build_error(failed: Sequence[JobResult]) -> CupolaError:
    """Return one error that describes every failed job."""
    obstacles = Obstacles.of_all(job.obstacles for job in failed)
    if all(job.obstacles for job in failed):
        return type(obstacles.as_error())(redact(str(obstacles)))
    lines, stopped_by_checks = [], []
    for job in failed:
        checks = [check for check in job.checks if not check.passed and check.on_error == "FAIL"]
        stopped_by_checks.append(bool(checks))
        if not job.obstacles:
            lines += [f"{', '.join(job.output_names)} failed.", str(job.error), *job.notes]
        lines += [f"{check}\n{check.evidence}".rstrip() for check in checks]
    message = redact("\n".join([*lines, str(obstacles)]).rstrip())
    if all(job.is_retryable for job in failed):
        return ConflictError(message)
    return ChecksFailedError(message) if all(stopped_by_checks) else CupolaError(message)
