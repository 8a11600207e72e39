"""Declares transforms and gathers them into a pipeline.

A transform is a function that reads datasets and writes others. Its decorator names them.

Example:
    @transform_df(Output("/flights/late"), flights=Input("/flights/raw"))
    def late(flights):
        return flights.where("delay > 15")
"""

from transforms.api._decorators import (
    ComputeBackend,
    configure,
    incremental,
    lightweight,
    transform,
    transform_df,
    transform_pandas,
    transform_polars,
)
from transforms.api._params import (
    BooleanParam,
    Check,
    FloatParam,
    Input,
    IntegerParam,
    Markings,
    OrgMarkings,
    Output,
    Param,
    ParamValueInput,
    StringParam,
)
from transforms.api._pipeline import Pipeline
from transforms.api._platform import placeholder
from transforms.api._runtime import (
    FileStatus,
    FileSystem,
    LightweightContext,
    LightweightException,
    LightweightInput,
    LightweightNotImplementedError,
    LightweightOutput,
    LightweightTypeError,
    LightweightValueError,
    TransformContext,
    TransformInput,
    TransformOutput,
)
from transforms.api._transform import Transform

# Foundry tells these apart; users meet them only in annotations.
ContainerTransform = Transform
FoundryInputParam = LightweightInputParam = Input
FoundryOutputParam = LightweightOutputParam = Output
FoundryDataSidecarFile, FoundryDataSidecarFileSystem = FileStatus, FileSystem
IncrementalLightweightInput, IncrementalLightweightOutput = LightweightInput, LightweightOutput
IncrementalTransformContext = ParamContext = TransformContext
IncrementalTransformInput = TableTransformInput = IncrementalTableTransformInput = TransformInput
IncrementalTransformOutput = TransformOutput

ContainerTransformsConfiguration = placeholder("transforms.api.ContainerTransformsConfiguration")
InputSet = placeholder("transforms.api.InputSet")
OutputSet = placeholder("transforms.api.OutputSet")

__all__ = [
    "BooleanParam", "Check", "ComputeBackend", "FileStatus", "FileSystem", "FloatParam", "Input",
    "IntegerParam", "LightweightContext", "LightweightException", "LightweightInput",
    "LightweightNotImplementedError", "LightweightOutput", "LightweightTypeError",
    "LightweightValueError", "Markings", "OrgMarkings", "Output", "Param", "ParamValueInput",
    "Pipeline", "StringParam", "Transform", "TransformContext", "TransformInput", "TransformOutput",
    "configure", "incremental", "lightweight", "transform", "transform_df", "transform_pandas",
    "transform_polars",
]  # fmt: skip
