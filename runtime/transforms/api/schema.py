"""Provides the import path that Foundry's distributed-training guide uses."""

from typing import TYPE_CHECKING, Any

from transforms.api._params import Input, Output

if TYPE_CHECKING:
    from palantir_models.transforms import ModelInput, ModelOutput

__all__ = ["Input", "ModelInput", "ModelOutput", "Output"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import palantir_models.transforms  # Late, because that package imports this one.

    return getattr(palantir_models.transforms, name)
