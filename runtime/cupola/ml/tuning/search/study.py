"""Opens an Optuna study, new or resumed."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.storages import InMemoryStorage, JournalStorage

from cupola.core.errors import CupolaError
from cupola.ml.tuning.search.options import SearchOptions
from cupola.ml.tuning.search.samplers import StoppableStudy, quiet_optuna
from cupola.ml.tuning.search.signatures import Signature

_STUDY_NAME = "search"


@contextmanager
def open_study(
    options: SearchOptions, signature: Signature, random_trials: int = 10
) -> Iterator[StoppableStudy]:
    """Yield a study in memory, or in the `storage` file, which is locked for the block."""
    file, sampler, seed = options.storage, options.sampler, options.seed
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        storage = _journal(Path(file), stack) if file else InMemoryStorage()
        direction = optuna.study.StudyDirection[signature.parts["direction"].upper()]
        optuna.create_study(
            storage=storage, study_name=_STUDY_NAME, direction=direction, load_if_exists=True
        )
        pruner = options.pruner or optuna.pruners.NopPruner()
        study = StoppableStudy(_STUDY_NAME, storage, pruner=pruner)
        if file:
            stack.enter_context(signature.guarding(study, file, sampler))
        # A resumed search must not draw its first points again.
        if (earlier := len(study.get_trials(deepcopy=False))) and sampler:
            sampler.reseed_rng()
        study.sampler = sampler or optuna.samplers.TPESampler(
            seed=None if seed is None else (seed + earlier) % 2**32,
            n_startup_trials=random_trials,
            multivariate=True,
            group=True,
            constant_liar=True,
        )
        yield study


def _journal(file: Path, stack: ExitStack) -> JournalStorage:
    if "://" in str(file) or ":/" in str(file):
        raise CupolaError("storage= is the path of a file to keep the trials in, not a URL.")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(f"{file}.owner", timeout=0))
    except Timeout:
        raise CupolaError(
            f"Another search is using {file}. Wait for it, or pass another."
        ) from None
    if file.exists() and (written := file.read_bytes()):
        if not written.startswith(b'{"op_code"'):
            raise CupolaError(f"{file} is not a search's file. Pass a new path as storage=.")
        with file.open("r+b") as journal:  # A kill can leave half a line.
            journal.truncate(written.rfind(b"\n") + 1)
    return JournalStorage(_JournalFile(file))  # type: ignore[arg-type]


class _JournalFile:
    """Keeps Optuna's journal as JSON lines, for a process that owns the file.

    Optuna's own backend takes a lock for each write, which would outlive a killed process.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        file.touch()
        self._logs = [json.loads(line) for line in file.read_bytes().splitlines()]

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log, separators=(",", ":")) + "\n" for log in logs]
        with self._file.open("a") as journal:
            journal.writelines(lines)
            journal.flush()
            os.fsync(journal.fileno())
        self._logs += map(json.loads, lines)
