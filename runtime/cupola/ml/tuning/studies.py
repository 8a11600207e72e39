"""Opening an Optuna study, new or resumed."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import optuna
from filelock import FileLock, Timeout
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from cupola.core.errors import CupolaError, listed

if TYPE_CHECKING:
    from cupola.ml.tuning.options import SearchOptions

_SIGNATURE = "cupola.signature"


@contextmanager
def open_study(
    options: "SearchOptions", signature: dict[str, str], random_trials: int = 10
) -> Iterator[optuna.Study]:
    storage, sampler, pruner, seed = options.storage, options.sampler, options.pruner, options.seed
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        journal = storage and _journal(Path(storage), stack)
        study = optuna.create_study(
            storage=journal or None,
            study_name="search",
            direction=optuna.study.StudyDirection[signature["direction"].upper()],
            pruner=pruner or optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        before = study.user_attrs.get(_SIGNATURE, signature)
        if changed := [part for part in signature if before.get(part) != signature[part]]:
            raise CupolaError(
                f"{storage} holds a search with another {listed(changed)}, so its scores do not "
                "compare. Pass a new file as storage=."
            )
        study.set_user_attr(_SIGNATURE, signature)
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


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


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
    return JournalStorage(JournalFileBackend(str(file), _Owned()))  # type: ignore[arg-type]


class _Owned:
    """In place of Optuna's lock for each write, which would outlive a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        return
