"""Puts the boosting libraries behind one interface, for local, distributed and trial fits alike."""

from cupola.core.errors import CupolaError, did_you_mean
from cupola.ml.learners.base import Learner
from cupola_adapters.learners import LEARNERS, import_class


def find_learner(name: str) -> Learner:
    """Return the learner of this name, or raise if there is none."""
    if name not in LEARNERS:
        names = " or ".join(map(repr, LEARNERS))
        raise CupolaError(f"learner= is {names}; got {name!r}.{did_you_mean(str(name), LEARNERS)}")
    learner: Learner = import_class(__name__, LEARNERS[name].learner_class)()
    return learner
