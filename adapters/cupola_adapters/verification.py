"""Before a model is stored: the reloaded copy and the kernel must both score as the original."""

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.encoder import Encoded
from cupola_adapters.kernel.tables import SOURCE_FIELDS, Tables
from cupola_adapters.native.base import Recovered
from cupola_adapters.scorer import Scorer
from cupola_adapters.spec import ModelSpec

_ROWS = 512


def verified_scorer(found: Recovered, spec: ModelSpec) -> Scorer:
    """Open a recovered model, so that the first small call does not wait for the library."""
    scorer = Scorer(spec, found.model_file)
    _ = scorer.native
    return scorer


def check_stored(original: Scorer, reloaded: Scorer) -> None:
    kernel = reloaded.router.prepare()
    sample = _sample(reloaded, kernel.tables if kernel else None)
    expected = original.margins(sample, None)
    if reloaded.spec != original.spec or not np.array_equal(
        reloaded.margins(sample, None), expected
    ):
        raise CupolaError(
            "The model scores differently once saved and loaded, so it was not stored. "
            "If .booster was changed in place, make a new adapter from it."
        )
    if kernel and not np.allclose(reloaded.margins(sample, kernel), expected, rtol=1e-6, atol=1e-6):
        raise CupolaError(
            f"Cupola's kernel and {original.spec.learner} score this model differently, so it was "
            "not stored. This is a fault in Cupola: report it, with the library's version."
        )


def _sample(scorer: Scorer, tables: Tables | None) -> Encoded:
    """Values on and just below the model's own cuts, some of them missing."""
    random = np.random.default_rng(0)
    values = random.normal(size=(len(scorer.spec.features), _ROWS)).astype(scorer.spec.dtype)
    if tables and len(tables.sources):
        sources = dict(zip(SOURCE_FIELDS, tables.sources.T, strict=True))
        searches = np.split(tables.cuts, sources["cuts"][1:])
        for feature, keys in zip(sources["feature"], searches, strict=True):
            cuts = random.choice(np.append(keys[np.isfinite(keys)], keys.dtype.type(0)), _ROWS)
            values[feature] = np.where(
                random.random(_ROWS) < 0.5, cuts, np.nextafter(cuts, -np.inf)
            )
    values[random.random(values.shape) < 0.05] = np.nan
    return Encoded(list(values), random.normal(size=_ROWS) if scorer.spec.offset else None, {})
