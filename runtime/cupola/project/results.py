"""Defines what the operations of `Project` return."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cupola.catalog.records import Version
from cupola.core.notebook import ResultList, ShowsFields, html_facts
from cupola.links.settings import Link

if TYPE_CHECKING:
    from cupola.ml.evaluation.evaluate import Comparison


@dataclass(frozen=True)
class PlannedJob:
    """Describes a job that a build would consider."""

    transform: str
    inputs: list[str]
    outputs: list[str]
    notes: list[str]


@dataclass(frozen=True)
class PlanResult:
    """Lists the jobs of a valid repository, upstream first."""

    jobs: list[PlannedJob]
    unselected: list[str]
    """These outputs are in the repository, but no job of the plan writes them."""
    moved: dict[str, str] = field(default_factory=dict)
    """Says, by alias, how each linked table changed since its version was last recorded."""

    def _repr_html_(self) -> str:
        jobs = ResultList(self.jobs, ["transform", "inputs", "outputs", "notes"])._repr_html_()
        return html_facts("Plan", {"not planned": self.unselected, "moved": self.moved}) + jobs


@dataclass(frozen=True)
class LinkResult(ShowsFields):
    """Describes a link that was just made."""

    link: Link
    version: Version | None
    """This is the dataset's version, which an output that was never built lacks."""
    change: str | None
    """This says what was recorded or published, and is None if nothing had to be."""
    notes: list[str]


@dataclass(frozen=True)
class ImportResult(ShowsFields):
    """Says which version holds an imported file."""

    version: Version
    is_new: bool
    """This is False if an append found that `version` holds the file already."""
    notes: list[str]


@dataclass(frozen=True)
class ExportResult(ShowsFields):
    """Describes a file or folder that was written outside the workspace."""

    path: Path | str
    """A URI is a `str`."""
    rows: int | None
    """This is None for a model."""
    escaped_cells: int = 0
    """So many cells begin with an added apostrophe, lest a spreadsheet run them as formulas."""
    version: Version | None = None
    """This is the version that was exported, or None for scores."""


@dataclass(frozen=True)
class ScoreResult(ShowsFields):
    """Says where scores were written: in a new version of a dataset, or in a file."""

    version: Version | None
    file: ExportResult | None
    notes: list[str]
    """These come from reading an input file."""


@dataclass(frozen=True)
class PromotionResult(ShowsFields):
    """Says whether a model version became the champion."""

    version: Version
    is_promoted: bool
    previous_champion: Version | None
    comparison: Comparison | None
    stale: list[str]
    """These outputs are stale until the next build."""
    mlflow_problem: str | None = None
    """This says why MLflow was not updated. The catalog was, and the next build tries again."""


@dataclass(frozen=True)
class RollbackResult(ShowsFields):
    """Describes the new version that has an earlier one's contents."""

    version: Version
    champion: Version | None
    stale: list[str]
    """These outputs are stale until the next build."""
    mlflow_problem: str | None
    """This says why MLflow was not updated. The catalog was, and the next build tries again."""


@dataclass(frozen=True)
class RemovalResult(ShowsFields):
    """Describes a dataset or model that was removed, or restored."""

    alias: str
    version: Version | None
    """This is None for an output that its jobs never wrote."""
    champion: Version | None
    notes: list[str]
    """These say what stays: on other branches, in what was built from it, and in MLflow."""
