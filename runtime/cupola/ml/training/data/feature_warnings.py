"""Warns of features that look like mistakes, judging by a sample of the rows."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.task import Problem
from cupola_adapters.arrays import Floats
from cupola_adapters.learners import LEARNERS, LearnerInfo

_MIN_ROWS = 50
_ROWS_THAT_PROVE_AN_ID = 2000
_UNEXPLAINED_BY_A_LEAK = 0.01
_NAMED_AS_AN_ID = re.compile(r"(?i:(^|[\W_])(id|key|index|uuid))$|[a-z]I[dD]$")


def find_feature_warnings(
    problem: Problem, sample: Chunk, learners: Sequence[LearnerInfo]
) -> Iterator[str]:
    """Yield a warning for each likely id or leak, and each feature that 32 bits would blur."""
    columns, labels = problem.columns, problem.label(sample)
    narrow = [info.title for info in learners if info.dtype == np.float32]
    wide = [info.name for info in LEARNERS.values() if info.dtype == np.float64]
    for position, values in enumerate(np.ascontiguousarray(problem.matrix(sample).T)):
        name = columns.features[position]
        order = np.argsort(values, kind="stable")
        distinct = np.unique(values[~np.isnan(values)])
        is_whole = bool((distinct == np.floor(distinct)).all())
        if name in columns.categorical_set:
            is_id = len(sample.extras[str(problem.chunk_positions[name])].unique()) == len(sample)
        else:
            is_proven = len(sample) >= _ROWS_THAT_PROVE_AN_ID or _NAMED_AS_AN_ID.search(name)
            is_id = bool(is_whole and len(distinct) == len(sample) and is_proven)

        if narrow and (is_whole or name in columns.time_set) and _merges(distinct):
            yield (
                f"{narrow[0]} rounds {name!r} to 32 bits, which merges values that differ. "
                f"Subtract a base value from it, or use learner={wide[0]!r}."
            )
        if len(sample) < _MIN_ROWS:
            continue
        if is_id and name not in columns.time_set:
            yield f"{name!r} differs in every row, as an id does. If so, pass it in exclude=."
        if _predicts(labels[order], bool(problem.classes)):
            yield (
                f"{name!r} alone predicts the label almost perfectly. If it is not known at the "
                "time of prediction, it is a leak: pass it in exclude=."
            )


def _merges(distinct: Floats) -> bool:
    with np.errstate(over="ignore"):
        return len(np.unique(distinct.astype(np.float32))) < len(distinct)


def _predicts(labels: Floats, are_classes: bool) -> bool:
    """Tell whether, in the feature's order, neighbours agree far more than by chance."""
    if not are_classes:
        return bool(np.mean(np.diff(labels) ** 2) < _UNEXPLAINED_BY_A_LEAK * 2 * labels.var())
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    by_chance = (1 - (shares**2).sum()) * len(labels)
    changes = np.count_nonzero(np.diff(labels)) - (len(shares) - 1)
    return bool(by_chance > 10 and changes < 2 * _UNEXPLAINED_BY_A_LEAK * by_chance)
