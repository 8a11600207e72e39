"""What became of the rows of a known file that has changed or gone."""

from bisect import bisect_right
from collections import defaultdict
from pathlib import Path

from cupola.catalog.formats.appending.history import Entry, ImportHistory, cannot_append
from cupola.catalog.formats.appending.staged_rows import Hashes, Rows, StagedRows
from cupola.core.errors import CupolaError


class RewrittenFiles:
    """Matches such files' rows with those of the files being appended, or refuses the append.

    Rows count as held only where all of a file's stand together and in order, since single rows
    may be equal by chance. `ranges` tells which of the staged rows each file gave.
    """

    def __init__(self, rows: StagedRows, ranges: dict[Path, slice], history: ImportHistory) -> None:
        self._rows, self._ranges, self._history = rows, ranges, history
        self._files, self._starts = list(ranges), [each.start for each in ranges.values()]
        self._runs = defaultdict[Path, list[tuple[int, str]]](list)
        self._inside: dict[Path, Entry] = {}
        self.removed: set[str] = set()

    def entry_for(self, file: Path, location: str) -> Entry:
        """Return the file's entry, with those of its rows that the dataset holds."""
        if inside := self._inside.get(file):
            return Entry(location, start=inside.start, stop=inside.stop, stored_in=inside.stored_in)
        return Entry(location, continues=[id_ for _, id_ in sorted(self._runs[file])])

    def check_changed(self, file: Path, entry: Entry, is_in_folder: bool) -> bool:
        """Check a file with new contents. Return False if only its name is used again."""
        held, within = self._rows.hashes_of(self._history.spans(entry)), self._ranges[file]
        if not len(held) or self._match(entry, held, within) or self._match(entry, held):
            return True
        if is_in_folder or self._rows.has(held).any():
            remedy = "give it a new name" if is_in_folder else "pass --force"
            problem = f"{file} has changed since {self._history.version_of(entry)} imported it"
            raise cannot_append(problem, f"If all its rows are new, {remedy}.")
        self.removed.add(entry.id)
        return False

    def check_gone(self, entry: Entry) -> None:
        """Check a file that is no longer where it was. Its rows stay in the dataset."""
        held = self._rows.hashes_of(self._history.spans(entry))
        if self._match(entry, held):
            return
        if self._rows.resembles(held):
            raise self._rewritten(entry)
        self.removed.add(entry.id)

    def check_unlocated(self, entry: Entry) -> None:
        """Check an import that did not record its files. It may hold several of these."""
        held = Rows(self._rows.hashes_of(self._history.spans(entry)))
        for part in self._history.parts_of(entry):
            held.is_matched[part.start : part.stop] = True
        for file, hashes in self._unmatched_files().items():
            if (start := held.match_run(hashes)) is not None:
                self._rows.is_matched[self._ranges[file]] = True
                stop = start + len(hashes)
                self._inside[file] = Entry(None, start=start, stop=stop, stored_in=entry.stored_in)
        if held.is_matched.any() or not self._match(entry, held.hashes):
            for hashes in self._unmatched_files().values():
                if held.resembles(hashes[:1]) or held.resembles(hashes):
                    raise self._rewritten(entry)

    def _match(self, entry: Entry, held: Hashes, within: slice = slice(0, None)) -> bool:
        if (start := self._rows.match_run(held, within.start, within.stop)) is None:
            return False
        file = self._files[bisect_right(self._starts, start) - 1]
        if start + len(held) > self._ranges[file].stop:
            raise self._rewritten(entry)
        self._runs[file].append((start, entry.id))
        return True

    def _unmatched_files(self) -> dict[Path, Hashes]:
        return {
            file: self._rows.hashes[within]
            for file, within in self._ranges.items()
            if not self._rows.is_matched[within].any()
        }

    def _rewritten(self, entry: Entry) -> CupolaError:
        origin = f" from {self._history.path_at(entry.location)}" if entry.location else ""
        return cannot_append(
            f"some rows that {self._history.version_of(entry)} imported{origin} have been "
            "rewritten into the new files",
            "To add a file whatever it repeats, append it alone with --force.",
        )
