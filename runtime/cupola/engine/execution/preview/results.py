"""Defines what a preview reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from cupola.catalog.formatting import counted, in_words
from cupola.core.errors import ChecksFailedError, CupolaError
from cupola.core.notebook import html_facts, html_paragraph
from cupola.core.redaction import redact
from cupola.engine.messages import CheckResult

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_FILES_SHOWN = 10


@dataclass(frozen=True)
class InputSample:
    """Says how much of a dataset a preview read."""

    name: str
    """It is the transform's argument."""
    alias: str
    version: int | None
    """It is None for an unbuilt input, and for a linked table that has changed."""
    unit: str
    """It is "row", "file" or "model". In an incremental run, "new" or "earlier" comes first."""
    count: int
    total: int
    filter: str | None = None
    is_cut: bool = False
    """Tells whether the limit left out rows that the filter, if any, would keep."""
    is_from_samples: bool = False
    """Tells whether it is unbuilt and was made from samples, so that `total` is not a build's."""

    @property
    def is_whole(self) -> bool:
        """Tell whether nothing was left out."""
        return self.count == self.total and not self.is_from_samples

    @property
    def reference(self) -> str:
        """Name the alias and its version, after the argument if the transform is a function."""
        source = self.alias if self.version is None else f"{self.alias}@{self.version}"
        return f"{self.name} ({source})" if self.name.isidentifier() else source

    def __str__(self) -> str:
        if self.unit == "model":
            return "model"
        total = counted(self.total, self.unit)
        if self.is_from_samples:
            total += " made from samples"
        if not self.is_cut and not self.filter:
            return f"all {total}" if self.total > 1 and self.is_whole else total
        where = f", where {self.filter}" if self.filter else ""
        return f"{'first ' if self.is_cut else ''}{self.count:,} of {total}{where}"


@dataclass(frozen=True)
class OutputPreview:
    """Holds what the transform wrote to one output."""

    alias: str
    action: Literal["replace", "append", "keep"]
    """Says what a build would do to the output. It keeps one that was aborted or not published."""
    row_count: int | None = None
    rows: pa.Table | None = None
    """Holds the first rows, without the columns that only Spark reads."""
    schema: dict[str, str] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    """Gives the size of each file that the transform wrote besides its rows."""
    adapter: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.action == "keep":
            return "aborted or not published, so a build would keep its version"
        if self.adapter:
            return f"a {self.adapter}"
        parts = [counted(len(self.files), "file")] if self.files else []
        if self.schema:
            parts[:0] = counted(self.row_count or 0, "row"), counted(len(self.schema), "column")
        written = ", ".join(parts) or "nothing was written"
        return f"{written}, to append" if self.action == "append" else written

    def details(self) -> list[str]:
        """Return lines about all that `rows` does not show."""
        files = [f"{path} ({counted(size, 'byte')})" for path, size in self.files.items()]
        if len(files) > _MAX_FILES_SHOWN:
            files[_MAX_FILES_SHOWN:] = [f"and {len(files) - _MAX_FILES_SHOWN:,} more"]
        shown = set(self.rows.column_names if self.rows is not None else ())
        unread = [
            f"{n} ({t}): only Spark reads it" for n, t in self.schema.items() if n not in shown
        ]
        return [*unread, *files, *([in_words(self.metrics)] if self.metrics else [])]

    def as_json(self) -> dict[str, Any]:
        """Return the output as `cupola preview --json` prints it."""
        from cupola.data.display import json_rows

        return vars(self) | {"rows": None if self.rows is None else json_rows(self.rows)}


@dataclass
class PreviewResult:
    """Holds what a preview read, wrote and checked.

    Example:
        >>> result = project.preview("/shop/scores")
        >>> result.outputs["/shop/scores"].rows.to_pandas()
    """

    transform: str
    mode: str | None = None
    """Says which kind of run an incremental transform had, and why."""
    inputs: list[InputSample] = field(default_factory=list)
    upstream: list[PreviewResult] = field(default_factory=list)
    """Holds the previews that stood in for inputs which were never built."""
    outputs: dict[str, OutputPreview] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    """Holds the last lines that the transform printed or logged."""
    files_read: list[str] = field(default_factory=list)
    """Lists the files that the transform opened, apart from its code and its inputs."""
    error: str | None = None

    @property
    def is_sampled(self) -> bool:
        """Tell whether any input was cut or filtered, so that a build's results may differ."""
        return any(not s.is_whole for run in (self, *self.upstream) for s in run.inputs)

    @property
    def has_failed(self) -> bool:
        """Tell whether the transform failed, or a check that would stop a build did."""
        return bool(self.error or self._stopping_checks())

    def raise_if_failed(self) -> None:
        """Raise `CupolaError` if the transform failed, or `ChecksFailedError` if a check did."""
        if self.error:
            raise CupolaError(redact(f"{self.transform} failed.\n{self.error}"))
        if checks := self._stopping_checks():
            scope = "\nIt ran on samples of the inputs." if self.is_sampled else ""
            failures = "\n".join(f"{check}\n{check.evidence}".rstrip() for check in checks)
            raise ChecksFailedError(redact(failures + scope))

    def _stopping_checks(self) -> list[CheckResult]:
        return [c for run in (*self.upstream, self) for c in run.checks if c.stops_a_build]

    def as_json(self) -> dict[str, Any]:
        """Return the result as `cupola preview --json` prints it."""
        return vars(self) | {
            "inputs": list(map(vars, self.inputs)),
            "upstream": [run.as_json() for run in self.upstream],
            "outputs": {alias: output.as_json() for alias, output in self.outputs.items()},
            "checks": list(map(vars, self.checks)),
            "is_sampled": self.is_sampled,
            "has_failed": self.has_failed,
        }

    def _repr_html_(self) -> str:
        from cupola.data.display import rows_html

        runs = [*self.upstream, self]
        facts = {
            "inputs": [f"{each.reference}: {each}" for run in runs for each in run.inputs],
            "mode": self.mode,
            "printed": self.printed,
            "checks": [f"{c}\n{c.evidence}".rstrip() for run in runs for c in run.checks],
            "notes": self.notes,
            "error": self.error,
        }
        scope = ", on samples" if self.is_sampled else ""
        parts = [html_facts(f"Preview of {self.transform}{scope}", facts)]
        for alias, output in self.outputs.items():
            parts.append(html_paragraph(f"{alias}: {output}", is_bold=True))
            parts += map(html_paragraph, output.details())
            if output.rows is not None:
                parts.append(rows_html(output.rows, output.schema))
        return "".join(parts)
