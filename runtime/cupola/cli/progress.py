"""Shows a build's progress while it runs, and its summary when it ends."""

import time
from collections import Counter
from pathlib import Path
from textwrap import indent
from typing import Self

from rich import progress
from rich.console import Console
from rich.text import Text

from cupola.catalog.formatting import counted, in_words, size_of
from cupola.engine.execution.results import JobResult
from cupola.engine.planning.obstacles import Obstacles
from cupola.mlflow_sync import model_uri
from cupola.project.listener import BuildListener
from cupola.tracking.store import TrackingStore
from cupola.workspace import Workspace

_STYLES = {
    "built": "green",
    "fresh": "dim",
    "failed": "bold red",
    "skipped": "yellow",
    "stale": "yellow",
}
_MARGIN = " " * 8
_MAX_SUMMARY_LINES = 12
_MAX_UNSTARTED_SHOWN = 10


class Progress(BuildListener):
    """Prints a build's events, under a progress bar if the console is a terminal."""

    def __init__(self, console: Console, workspace: Workspace, dry_run: bool) -> None:
        self._workspace, self._names = workspace, workspace.names
        self._console = console
        self._dry_run = dry_run
        self._began = time.monotonic()
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("")
        self._results: list[JobResult] = []
        self._unstarted = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.live.stop()

    def planned(self, jobs: int) -> None:
        """Start the progress bar."""
        self._bar.reset(self._task, total=jobs)
        self._bar.start()

    def updating_mlflow(self) -> None:
        """Say beside the bar that MLflow is being updated."""
        self._bar.update(self._task, description="Updating MLflow")

    def started(self, outputs: list[str], reason: str) -> None:
        """Name the running job beside the bar, or on a line where there is no bar."""
        names = ", ".join(map(self._names.name_of, outputs))
        self._bar.update(self._task, description=f"{names} ({self._names.readable(reason)})")
        if not self._console.is_terminal:
            self._console.print(f"running {names}")

    def printed(self, line: str) -> None:
        """Print a job's line, indented."""
        self._console.print(f"{_MARGIN}{line}", style="dim")

    def warn(self, text: str) -> None:
        """Print a warning."""
        self._console.print(self._names.readable(text), style="yellow")

    def finished(self, result: JobResult) -> None:
        """Print a job's status, with its notes, failed checks and error."""
        self._results.append(result)
        self._bar.advance(self._task)
        self._unstarted += bool(result.obstacles)
        if result.obstacles and self._unstarted > _MAX_UNSTARTED_SHOWN:
            return
        status = self._status(result)
        outputs = [
            f"{name}@{v.number} ({size_of(v)})" if (v := result.versions.get(alias)) else name
            for alias, name in zip(result.outputs, result.output_names, strict=True)
        ]
        took = f" in {result.seconds:.1f} s" if result.seconds else ""
        why = (
            ""
            if status == "fresh"
            else f"{took}: {'; '.join(filter(None, [result.reason, result.mode]))}"
        )
        why = self._names.readable(why)
        self._console.print(
            Text.assemble((f"{status:8}", _STYLES[status]), ", ".join(outputs), (why, "dim"))
        )
        for note in result.notes if status != "fresh" else ():
            self.warn(f"{_MARGIN}{note}")
        for check in (check for check in result.checks if not check.passed):
            self.warn(indent(f"{check}\n{indent(check.evidence, '  ')}".rstrip(), _MARGIN))
        if result.error and not result.obstacles:  # The summary gives those, each once.
            self._console.print(indent(self._names.readable(result.error), _MARGIN), style="red")

    def ended(self, log: Path | None) -> None:
        """Print the summary: counts, metrics, models, and where to look next."""
        workspace = self._workspace
        if (unshown := self._unstarted - _MAX_UNSTARTED_SHOWN) > 0:
            more = f"{counted(unshown, 'more job')} that cannot start; --json lists each"
            self._console.print(Text.assemble((f"{'failed':8}", _STYLES["failed"]), more))
        if obstacles := Obstacles.of_all(result.obstacles for result in self._results):
            self._console.print(f"\n{obstacles}", style="red")
        counts = Counter(map(self._status, self._results))
        tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "No jobs"
        self._console.print(f"\n{tally} in {time.monotonic() - self._began:.1f} s", style="bold")
        lines = [
            ("metrics", f"{r.output_names[0]}: {in_words(r.metrics)}")
            for r in self._results
            if r.metrics
        ]
        versions = (version for result in self._results for version in result.versions.values())
        models = [version for version in versions if version.kind == "model"]
        for model in models:
            uri = model_uri(workspace, model)
            name = self._names.name_of(model.alias)
            lines.append(("model", f"{name} version {model.number}" + (f", {uri}" if uri else "")))
        lines = lines[-_MAX_SUMMARY_LINES:]
        lines.append(("workspace", str(workspace.path)))
        if models:
            lines.append(("mlflow", str(TrackingStore.for_workspace(workspace.path))))
        if log:
            lines.append(("log", str(log)))
        for label, text in lines:
            self._console.print(Text.assemble((f"  {label:11}", "dim"), text))

    def _status(self, result: JobResult) -> str:
        return "stale" if self._dry_run and result.status == "skipped" else result.status
