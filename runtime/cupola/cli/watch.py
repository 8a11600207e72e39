"""Repeats an action whenever a repository's code or settings are saved."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from cupola.cli.console import errors
from cupola.core.errors import CupolaError
from cupola.engine.discovery.repository import Repository
from cupola.engine.discovery.source_files import files_under
from cupola.engine.planning.selection import SOURCE_SUFFIXES

_SETTINGS_SUFFIXES = (".toml", ".yml", ".yaml", ".json", ".ini", ".cfg", ".conf", ".properties")
_POLL_SECONDS = 0.1
_MAX_DIGESTED_BYTES = 1 << 20
# A file that changes during so many runs in a row is taken to be written by them.
_RUNS_FOR_CODE, _RUNS_FOR_OTHERS = 5, 2


class _State(NamedTuple):
    stamp: tuple[int, int, int]
    content: object


class Watcher:
    """Polls the files, which works for every editor, on shared folders and in containers."""

    def __init__(self, repo: Path) -> None:
        self._repo = repo
        self._folders = {repo}
        self._read: set[Path] = set()
        self._states: dict[Path, _State] = {}
        self._runs_in_a_row = Counter[Path]()

    def repeat(self, run: Callable[[], Iterable[str]]) -> NoReturn:
        """Call `run` now and after each save. It returns any more files that it depends on."""
        while True:
            with suppress(CupolaError):  # The run reports it.
                roots = Repository(self._repo).source_roots
                self._folders |= {root for root in roots if not root.is_relative_to(self._repo)}
            before = self._look()
            read = {self._repo / name for name in run()}
            changed = self._edited_meanwhile(before, self._look())
            self._read |= read
            if not changed:
                errors.print("Watching for changes. Ctrl-C ends it.", style="dim")
                changed = self._wait()
            errors.print(f"\n{time.strftime('%X')}  {changed[0].name} changed", style="bold cyan")

    def _edited_meanwhile(self, before: dict[Path, _State], now: dict[Path, _State]) -> list[Path]:
        """List the files that changed during a run, but for those that each run changes."""
        changed = _differing(*({f: s.content for f, s in each.items()} for each in (before, now)))
        self._runs_in_a_row = Counter({file: self._runs_in_a_row[file] + 1 for file in changed})
        edited = []
        for file, runs in self._runs_in_a_row.items():
            most = _RUNS_FOR_CODE if file.suffix in SOURCE_SUFFIXES else _RUNS_FOR_OTHERS
            if runs < most:
                edited.append(file)
            else:
                errors.print(
                    f"{file.name} changed during this run too. If you changed it, save it again.",
                    style="yellow",
                )
        # A file with a new name each time would never count as one that each run changes.
        return [file for file in edited if file in before or file.suffix in SOURCE_SUFFIXES]

    def _wait(self) -> list[Path]:
        """Return the files that were saved, once all have been still for a moment."""
        known = self._states  # A save since the run ended counts.
        start = last = self._look() | known
        while True:
            began = time.monotonic()
            now = self._look()
            if now == last and (changed := _differing(start, now)):
                return changed
            last = now
            time.sleep(max(_POLL_SECONDS, 4 * (time.monotonic() - began)))

    def _look(self) -> dict[Path, _State]:
        files = (file for folder in self._folders for file in files_under(folder))
        watched = [f for f in files if f.suffix in (*SOURCE_SUFFIXES, *_SETTINGS_SUFFIXES)]
        states = {}
        for file in {*watched, *self._read}:
            with suppress(OSError):  # An editor may be replacing it.
                facts = file.stat()
                stamp = facts.st_mtime_ns, facts.st_size, facts.st_ino
                if (known := self._states.get(file)) and known.stamp == stamp:
                    states[file] = known
                else:
                    is_small = facts.st_size <= _MAX_DIGESTED_BYTES and file.is_file()
                    states[file] = _State(stamp, hash(file.read_bytes()) if is_small else stamp)
        self._states = states
        return states


def _differing(before: Mapping[Path, object], after: Mapping[Path, object]) -> list[Path]:
    return sorted(file for file in {*before, *after} if before.get(file) != after.get(file))
