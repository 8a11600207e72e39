"""Foundry's older name for `palantir_models.serializers`."""

from palantir_models.serializers import *  # noqa: F403
from palantir_models.serializers import __all__ as __all__
