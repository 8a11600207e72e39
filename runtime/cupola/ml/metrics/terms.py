"""Computes what each row, or each query, adds to a metric that is a mean."""

import numpy as np

from cupola.ml.metrics.histograms import ratio
from cupola.ml.metrics.scored import Scored
from cupola_adapters.arrays import Floats, Ints, Mask

EPSILON = float(np.finfo(np.float64).eps)


def relative_error(rows: Scored, floor: float) -> Floats:
    """Return the absolute error as a share of the label, dividing by at least `floor`."""
    return np.asarray(np.abs(rows.error) / np.maximum(np.abs(rows.label), floor))


def squared_log_error(rows: Scored) -> Floats:
    """Return the squared difference between log(1 + prediction) and log(1 + label)."""
    return np.asarray((np.log1p(rows.predicted.clip(EPSILON - 1)) - np.log1p(rows.label)) ** 2)


def pinball(rows: Scored, levels: tuple[float, ...]) -> Floats:
    """Return the pinball loss at each quantile level."""
    return np.asarray(rows.error * ((rows.error > 0) - np.array(levels)[:, None]))


def is_covered(rows: Scored) -> Floats:
    """Tell which labels are at or below one quantile, or within the outermost of several."""
    is_below = rows.label <= rows.predicted.max(axis=0)
    if len(rows.predicted) == 1:
        return np.asarray(is_below)
    return np.asarray(is_below & (rows.label >= rows.predicted.min(axis=0)))


def deviance(rows: Scored, power: float) -> Floats:
    """Return Tweedie's deviance, which is Poisson's at power 1 and gamma's at power 2."""
    label, mean = rows.label, rows.predicted.clip(np.finfo(np.float32).tiny)
    if power == 1:
        half = label * np.log(np.where(label == 0, 1, label / mean)) + rows.error
    elif power == 2:
        half = np.log(mean / np.where(label > 0, label, np.nan)) + label / mean - 1
    else:
        low, high = 1 - power, 2 - power
        half = label**high / (low * high) + mean**low * (mean / high - label / low)
    return np.asarray(2 * half)


def cross_entropy(rows: Scored) -> Floats:
    """Return the log loss of predictions of a share between 0 and 1."""
    share = rows.predicted.clip(EPSILON, 1 - EPSILON)
    return np.asarray(-rows.label * np.log(share) - (1 - rows.label) * np.log1p(-share))


def log_loss(rows: Scored) -> Floats:
    """Return the negative logarithm of the probability given to each row's label."""
    return np.asarray(-np.log(_probability_of_label(rows).clip(EPSILON, 1 - EPSILON)))


def brier(rows: Scored) -> Floats:
    """Return the squared error of the positive class's probability, or of all of several."""
    if rows.classes == 2:
        return np.asarray((rows.predicted[-1] - rows.label) ** 2)
    return np.asarray((rows.predicted**2).sum(axis=0) - 2 * _probability_of_label(rows) + 1)


def _probability_of_label(rows: Scored) -> Floats:
    if len(rows.predicted) == 1:
        return np.asarray(np.abs(1 - rows.label - rows.predicted[0]))
    return np.asarray(rows.predicted[rows.codes, np.arange(len(rows.label))])


def ndcg(rows: Scored, depth: float) -> Floats:
    """Return each query's NDCG, with gains of 2^grade - 1. With nothing relevant, it is 1."""
    ranking, gain = _Ranking(rows), np.exp2(rows.label) - 1
    places = np.arange(ranking.place.max() + 1)
    discount = np.where(places < depth, 1 / np.log2(places + 2), 0)[ranking.place]
    got = ranking.by_query(discount * ranking.mean_of_tie(gain[ranking.order]))
    return ratio(got, ranking.by_query(discount * ranking.best_first(gain)), otherwise=1)


def average_precision_of_queries(rows: Scored, depth: float) -> Floats:
    """Return each query's average precision. A grade above 0 is relevant."""
    ranking = _Ranking(rows)
    is_relevant = rows.label[ranking.order] > 0
    chance, seen = ranking.mean_of_tie(is_relevant), is_relevant.cumsum() - is_relevant
    tie_start, tied = ranking.ties()
    # These are expected values, over all the orders of the rows that tie.
    above = seen[tie_start] - seen[ranking.query_start]
    tied_above = np.arange(len(seen)) - tie_start
    found = above + tied_above * (chance * tied - 1) / np.maximum(tied - 1, 1) + 1
    precision = np.where(ranking.place < depth, found / (ranking.place + 1), 0)
    possible = np.minimum(ranking.by_query(is_relevant), depth)
    return ratio(ranking.by_query(precision * chance), possible, otherwise=1)


def float_order(values: Floats) -> Ints:
    """Return signed 32-bit integers that rise as the values do."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.int32)  # Adding 0 turns -0 into 0.
    return np.asarray(bits ^ ((bits >> 31) & np.int32(0x7FFFFFFF)))


class _Ranking:
    """Orders each query's rows from the highest prediction down. Ties share their places."""

    def __init__(self, rows: Scored) -> None:
        assert rows.group_sizes is not None
        sizes = rows.group_sizes
        self._query_starts = sizes.cumsum() - sizes
        self.query_start = np.repeat(self._query_starts, sizes)
        self.place = np.arange(len(rows.label)) - self.query_start
        keys = (self.query_start << 32) - float_order(rows.predicted[0])
        self.order = np.argsort(keys)
        keys = keys[self.order]
        self._tie_of = np.append(False, keys[1:] != keys[:-1]).cumsum()
        self._tie_sizes = np.bincount(self._tie_of)

    def ties(self) -> tuple[Ints, Ints]:
        """Return, for each place, where its tie starts and how many rows it has."""
        sizes = self._tie_sizes
        return (sizes.cumsum() - sizes)[self._tie_of], sizes[self._tie_of]

    def mean_of_tie(self, values: Floats | Mask) -> Floats:
        return np.asarray((np.bincount(self._tie_of, values) / self._tie_sizes)[self._tie_of])

    def by_query(self, values: Floats | Mask) -> Floats:
        return np.add.reduceat(values, self._query_starts, dtype=np.float64)

    def best_first(self, values: Floats) -> Floats:
        """Sort each query's values from the highest down."""
        return np.asarray(values[np.argsort((self.query_start << 32) - float_order(values))])
