"""Opens an Optuna study, new or resumed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import optuna
from optuna.storages import InMemoryStorage, JournalStorage

from cupola.core.job_context import is_previewing
from cupola.ml.tuning.search.journal import open_journal
from cupola.ml.tuning.search.options import SearchOptions
from cupola.ml.tuning.search.samplers import StoppableStudy, quiet_optuna
from cupola.ml.tuning.search.signatures import Signature

_STUDY_NAME = "search"


@contextmanager
def open_study(
    options: SearchOptions, signature: Signature, random_trials: int = 10
) -> Iterator[StoppableStudy]:
    """Yield a study in memory, or in the `storage` journal, which it owns for the block."""
    # A build must not resume from trials that saw only a preview's rows.
    file = None if is_previewing() else options.storage
    sampler, seed = options.sampler, options.seed
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        journal: Any = file and stack.enter_context(open_journal(file))
        storage = JournalStorage(journal) if file else InMemoryStorage()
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
