"""Chooses which of a column's values a model keeps as its categories.

A model stores its categories, and they travel with it to MLflow and into exports. So unless the
user named the column, it keeps no value that stands for a row or two.
"""

from collections import Counter
from typing import Any

from cupola.core.errors import listed
from cupola.ml.training.data.columns import Columns
from cupola.ml.training.data.statistics import TableStatistics

_MIN_ROWS_PER_CATEGORY = 3  # LightGBM gives a rarer value no bin.
_MAX_RARE_SHARE = 0.05  # In a tiny table, even one row is a pattern.
_RARE_SHARE_OF_AN_ID = 0.8
_MIN_ROWS_PER_PLACEHOLDER = 20  # Among ids, a value such as "guest" still says something.


def choose_categories(
    columns: Columns, stats: TableStatistics, max_categories: int, notes: list[str]
) -> dict[str, tuple[Any, ...]]:
    """Return the categories of each categorical column, leaving out the columns that are ids."""
    assert stats.sample
    categories, ids, thinned = {}, [], []
    for position, name in enumerate(columns.features):
        if name not in columns.categorical_set:
            continue
        counts, rows = stats.counts[str(position)], stats.rows
        is_over_limit = counts is None or len(counts) > max_categories
        if counts is None:  # Too many to count, so the sample finds the frequent.
            sampled = stats.sample.extras[str(position)]
            counts, rows = Counter(sampled.drop_null().to_pylist()), len(sampled)
        kept = list(counts) if name in columns.named else _without_rare(counts, rows)
        if counts and not kept:
            ids.append(name)
            continue
        if is_over_limit:
            ranked = sorted(kept, key=lambda value: (-counts[value], value))
            kept = [value for value in ranked[:max_categories] if counts[value] > 1]
            notes.append(
                f"{name!r} has more values than max_categories={max_categories:,}. "
                f"Its {len(kept):,} most frequent are kept, and the rest count as missing."
            )
        elif len(kept) < len(counts):
            thinned.append(name)
        categories[name] = tuple(sorted(kept))
    if ids:
        notes.append(
            f"Left out {listed(ids)}: the values hardly repeat, as with an id. "
            "To use such a column, name it in features=."
        )
    if thinned:
        notes.append(f"Values of {listed(thinned)} that are too rare to learn count as missing.")
    return categories


def _without_rare(counts: Counter[Any], rows: int) -> list[Any]:
    min_count = min(_MIN_ROWS_PER_CATEGORY, int(rows * _MAX_RARE_SHARE) + 1)
    rare_rows = sum(count for count in counts.values() if count < min_count)
    if rare_rows >= _RARE_SHARE_OF_AN_ID * counts.total():
        min_count = _MIN_ROWS_PER_PLACEHOLDER
    return [value for value, count in counts.items() if count >= min_count]
