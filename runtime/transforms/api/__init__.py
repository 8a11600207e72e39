"""Declare transforms and gather them into a pipeline."""

from transforms.api._decorators import (
    ComputeBackend,
    configure,
    transform,
    transform_df,
    transform_pandas,
)
from transforms.api._params import Input, Output, Param
from transforms.api._pipeline import Pipeline
from transforms.api._runtime import TransformContext, TransformInput, TransformOutput
from transforms.api._transform import Transform

__all__ = [
    "ComputeBackend",
    "Input",
    "Output",
    "Param",
    "Pipeline",
    "Transform",
    "TransformContext",
    "TransformInput",
    "TransformOutput",
    "configure",
    "transform",
    "transform_df",
    "transform_pandas",
]
