"""Builds the signature by which `tune` recognises a stored search as its own."""

import re

from cupola.core.digests import text_digest
from cupola.core.redaction import redact_settings
from cupola.ml.tuning.boosters.trial_plan import TrialPlan
from cupola.ml.tuning.boosters.trials import Settings
from cupola.ml.tuning.search.signatures import CLASS_ORDER, Signature
from cupola.ml.tuning.search.spaces import Proposer, Space, objects_in

_SAME_FOR_EITHER_CLASS = ("accuracy", "auc", "logloss")


def tuning_signature(
    proposer: Proposer,
    space: Space | None,
    metric: object,
    settings: Settings,
    plan: TrialPlan,
) -> Signature:
    """Return the signature of a call to `tune`. `space` and `metric` are as the user gave them."""
    problem, fixed = settings.problem, redact_settings(settings.fixed)
    fixed_text = re.sub(r" at 0x[0-9a-f]+", "", str(sorted(fixed.items())))
    rows = plan.data.stats.fingerprint
    parts = {
        "space": f"{proposer.signature} {fixed_text}",
        "metric": settings.metric.name,
        "direction": str(settings.metric.direction),
        "data": f"{rows} {problem.columns_read} {plan.holdouts}",
        "learner": settings.learner,
        "task": problem.task,
        "threshold": repr(problem.threshold),
        "categories": text_digest(repr(sorted(problem.categories.items()))),
        CLASS_ORDER: text_digest(repr(problem.classes)),
    }
    values = {
        "space": objects_in(space),
        "metric": metric if callable(metric) else None,
        "params": dict(sorted(fixed.items())),
    }
    # Releases that did not record the classes sorted them.
    is_symmetric = parts["metric"] in _SAME_FOR_EITHER_CLASS and "pos_" not in parts["space"]
    implied = (
        {} if is_symmetric else {CLASS_ORDER: text_digest(repr(tuple(sorted(problem.classes))))}
    )
    return Signature(parts, values, implied)
