"""Chooses which of two labels is the positive class: the event that a classifier looks for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cupola.core.errors import CupolaError, listed

_POSITIVE_WORDS = {"yes", "true", "positive", "pos"}
_NEGATIVE_WORDS = {"no", "false", "negative", "neg", "none"}
# Alone these could mean anything: "F" beside "M" is not false, and 1 beside 2 is just the first.
_PAIRS = {("n", "y"), ("f", "t"), ("-", "+"), ("-1", "1"), ("-1", "+1"), ("0", "1")}


def choose_positive(row_counts: Mapping[Any, float]) -> tuple[Any, str]:
    """Return the conventional one of two labels, or else the rarer, and the reason in words."""
    first, second = sorted(row_counts)
    if (label := conventional_positive([first, second])) is not None:
        return label, "by convention"
    if row_counts[first] == row_counts[second]:
        return second, "the later of two equally common labels"
    return min(row_counts, key=row_counts.__getitem__), "the rarer label"


def conventional_positive(labels: Sequence[Any]) -> Any:
    """Return the label that is positive by convention, such as yes, true or 1, or else None."""
    first, second = labels
    is_first, is_second = _is_positive_beside(first, second), _is_positive_beside(second, first)
    if is_first == is_second:
        return None
    return first if is_first else second


def find_positive(positive: Any, classes: Sequence[Any]) -> Any:
    """Return the class that `positive=` names.

    Raises:
        CupolaError: There are not two classes, or it is neither of them.
    """
    if len(classes) != 2:
        raise CupolaError(
            f"positive= is for two classes, and there are {len(classes) or 'none'}. Leave it out."
        )
    if positive not in classes:
        raise CupolaError(
            f"positive={positive!r} is not a label. Choose from {listed(classes)}, of that type."
        )
    return classes[classes.index(positive)]


def _is_positive_beside(label: Any, other: Any) -> bool:
    if not isinstance(label, str):
        return bool((other == 0 and label > 0) or (other, label) == (-1, 1))
    word, other_word = label.strip().lower(), other.strip().lower()
    return (
        word in _POSITIVE_WORDS
        or other_word in _NEGATIVE_WORDS
        or (other_word, word) in _PAIRS
        or bool(re.fullmatch(rf"(no|not|non)[\W_]?{re.escape(word)}", other_word))
    )
