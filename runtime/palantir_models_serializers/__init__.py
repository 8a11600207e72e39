"""Provides `palantir_models.serializers` under Foundry's older name for it."""

from palantir_models.serializers import *  # noqa: F403
from palantir_models.serializers import __all__ as __all__
