"""Records what a job's other Python processes read: Spark's workers and `multiprocessing`'s."""

import multiprocessing
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

from cupola.core.user_modules import use_source_roots
from cupola.engine.dependencies.hooks import recording
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.dependencies.recorder import Recorder

_until_exit = ExitStack()


class SharedRecording(NamedTuple):
    """Holds what another process needs to add to a job's record. Unpickling starts recording."""

    record: str
    root: str
    ignored: tuple[str, ...]
    source_roots: list[str]

    @classmethod
    def of(cls, recorder: Recorder, source_roots: list[Path]) -> Self:
        """Describe a recorder, so that other processes can add to its record."""
        root, roots = str(recorder.surroundings.root), list(map(str, source_roots))
        return cls(str(recorder.shared_record), root, recorder.ignored, roots)

    def start(self) -> Recorder:
        """Record this process's reads until it ends."""
        surroundings = Surroundings(Path(self.root), dict(os.environ))
        recorder = Recorder(surroundings, tuple(self.ignored), Path(self.record), owner=0)
        use_source_roots(self.source_roots)
        _until_exit.enter_context(recording(recorder))
        return recorder

    def pass_to_spawned_processes(self) -> None:
        """Go along with each process that `multiprocessing` or joblib spawns. A fork has it."""
        process: Any = multiprocessing.current_process()
        process._config["cupola"] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _started, tuple(self)


def _started(*fields: Any) -> SharedRecording:
    (shared := SharedRecording(*fields)).start()
    return shared
