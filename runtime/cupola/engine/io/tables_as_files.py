"""Guards a job that reads an input's files, when those are the Parquet files of a table.

Foundry keeps an uploaded CSV file as it is, and its code often lists or parses that file.
"""

import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from cupola.catalog.records import Version
from cupola.core.errors import CupolaError
from cupola.core.job_context import current_job
from cupola.fileio.extensions import FORMATS, suffix_of


@dataclass(frozen=True)
class TableAsFiles:
    """Refuses the reads that could only have meant the files from which a table was imported."""

    alias: str
    is_imported: bool
    converted_file: str | None
    """It names an imported file that was not Parquet, if there is one."""

    @classmethod
    def of(cls, version: Version) -> "TableAsFiles":
        """Describe a version that has no files but its table's."""
        record = version.metadata.import_record or {}
        sources = (file for file in record.get("files", ()) if not file.get("delta_id"))
        paths = (PurePosixPath(file["location"]) for file in sources if file.get("location"))
        converted = (path.name for path in paths if FORMATS.get(suffix_of(path)) != "parquet")
        return cls(version.alias, bool(record), next(converted, None))

    def check_listing(self, pattern: str, has_matches: bool) -> None:
        """Raise if a listing cannot be what the code expects, and add a note if it may not be."""
        if not has_matches:
            problem = f"no file matches {pattern!r}"
            if self.is_imported:
                raise self.error(problem)
            _note(f"{self.alias} is a table, stored as Parquet files, and {problem}.")
        elif not self.converted_file:
            if self.is_imported:
                _note(str(self.error("its files do not have the names that were imported")))
        elif "parquet" not in pattern:  # The code may go on to filter the names itself.
            self.check_not_converted("a listing")

    def check_not_converted(self, use: str) -> None:
        """Raise if the code would parse Parquet files as the format that was imported."""
        if self.converted_file:
            raise self.error(f"{use} does not give {self.converted_file}")

    def note_if_converted(self, use: str) -> None:
        """Add a note to the job, for a use that is as likely to be meant for Parquet files."""
        if self.converted_file:
            _note(str(self.error(f"{use} does not give {self.converted_file}")))

    def error(self, problem: str) -> CupolaError:
        """Return the error that says how to import the files instead."""
        return CupolaError(
            f"{self.alias} was imported as a table and is stored as Parquet files, so {problem}. "
            f"Run: cupola import FILE {shlex.quote(self.alias)} --raw, or with --keep-files if "
            "its rows are read too."
        )


def _note(text: str) -> None:
    if job := current_job():
        job.audit(text, lambda: _Note(text))


@dataclass(frozen=True)
class _Note:
    text: str

    def findings(self) -> list[str]:
        return [self.text]
