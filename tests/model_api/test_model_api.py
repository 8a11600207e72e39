"""Foundry's model API beyond the simplest adapter."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pyspark.ml import Pipeline
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression

import palantir_models as pm
from cupola import CupolaError
from palantir_models import serializers
from palantir_models.experiments import ErrorHandlerType, Experiment
from palantir_models.models import ModelVersionChangeType, api
from palantir_models.transforms import ModelInput, ModelOutput, copy_model_to_driver
from transforms.api import Input, Output, transform

ROWS = pd.DataFrame({"x": [1.0, 2.0, 3.0], "label": [2.0, 4.0, 6.0]})


class Older(pm.ModelAdapter):
    def api(self):
        column = api.ModelApiColumn("x", float)
        inputs = [
            api.ModelInput.Tabular("rows", api.DFType.PANDAS, [column]),
            api.ModelInput.FileSystem("files"),
            api.ModelInput.Parameter("weights", pm.NDArray([-1], np.float64), [1, 1]),
        ]
        return api.ModelApi(
            inputs,
            [api.ModelOutput.Tabular("sums", [column]), api.ModelOutput.FileSystem("report")],
        )

    def run_inference(self, inputs, outputs):
        outputs.sums.write(pd.DataFrame({"x": inputs.rows @ inputs.weights}))
        with outputs.report.open("report.txt", "w") as report:
            report.write(inputs.files.open("title.txt").read())


def test_the_older_api_with_arrays_and_files(workspace):
    workspace.put("/rows", ROWS)
    workspace.put_files("/files", {"title.txt": "Sums"})
    workspace.put("/model", Older())

    @transform.using(
        model=ModelInput("/model", use_sidecar=True),
        rows=Input("/rows"),
        files=Input("/files"),
        sums=Output("/sums"),
        report=Output("/report"),
    )
    def infer(model, rows, files, sums, report):
        with pytest.raises(TypeError, match="must have the shape"):
            model.transform_write(rows, files, [[1]], sums, report)
        assert model.transform_write(rows, files, sums=sums, report=report)["sums"].shape == (3, 1)
        assert Path(copy_model_to_driver(files.filesystem()), "title.txt").read_text() == "Sums"

    workspace.build(infer)
    assert workspace.dataset("/sums").pandas()["x"].tolist() == [3, 6, 9]
    assert Path(dict(workspace.dataset("/report").entries)["report.txt"]).read_text() == "Sums"


class Backwards(pm.ModelSerializer[str]):
    def serialize(self, writer, obj):
        with writer.open("text", "w") as file:
            file.write(obj[::-1])

    def deserialize(self, reader):
        return Path(reader.open("text").name).read_text()[::-1]


class Mixed(pm.ModelAdapter):
    @pm.auto_serialize(
        pipeline=serializers.SparkMLAutoSerializer(),
        function=serializers.CloudPickleSerializer(),
        settings=serializers.YamlSerializer(),
        name=Backwards(),
    )
    def __init__(self, pipeline, function, settings, name):
        self.pipeline, self.parts = pipeline, (function(1), settings, name)

    @classmethod
    def api(cls):
        return {"rows": pm.Spark()}, {"scored": pm.Spark()}

    def predict(self, rows):
        return self.pipeline.transform(rows)


def test_serializers(spark_session, tmp_path):
    stages = [VectorAssembler(inputCols=["x"], outputCol="features"), LinearRegression()]
    fitted = Pipeline(stages=stages).fit(spark_session.createDataFrame(ROWS))
    Mixed(fitted, lambda n: n + 1, {"ü": [1]}, "name").save_to(tmp_path / "a [b]")
    loaded = pm.ModelAdapter.load_from(tmp_path / "a [b]")
    assert loaded.parts == (2, {"ü": [1]}, "name")
    assert loaded.transform(ROWS).scored.toPandas()["prediction"].round(6).tolist() == [2, 4, 6]
    with pytest.raises(CupolaError, match="no deep-learning serializers"):
        serializers.PytorchStateSerializer().serialize(None, None)


def test_an_experiment_is_kept_with_its_model(workspace, capsys):
    @transform.using(model=ModelOutput("/model"))
    def publish(model):
        import mlflow

        experiment = model.create_experiment("first")
        for step in (5, 2, 1):
            experiment.log_metric("loss", 0.5, step)
        experiment.log_image("curve", Image.new("RGB", (1, 1)), caption="A dot")
        experiment.log_plot("plot", SimpleNamespace(to_json=lambda: '{"data": []}'))
        experiment.log_table("rows", ROWS)
        with experiment.as_mlflow_run():
            mlflow.log_param("depth", 3)
            mlflow.log_metric("auc", 0.9)
        model.publish(Older(), experiment=experiment, change_type=ModelVersionChangeType.MINOR)

    workspace.build(publish)
    record = workspace.catalog.run_record(workspace.catalog.version("/model"))
    assert record.metrics == {"loss": [(5, 0.5)], "auc": [(0, 0.9)]}
    assert (record.params["depth"], list(record.images), list(record.documents)) == (
        "3",
        ["curve 0"],
        ["plot 0", "rows"],
    )
    assert capsys.readouterr().out.count("steps must rise") == 1
    with pytest.raises(ValueError, match="not a PNG"):
        Experiment("strict", ErrorHandlerType.FAIL).log_image("curve", b"GIF")


def test_a_version_that_only_foundry_knows_is_refused_at_planning(workspace):
    pinned = transform.using(model=ModelInput("/model", "1.2.0"), out=Output("/out"))(
        lambda model, out: None
    )
    with pytest.raises(CupolaError, match="Use a number from `cupola log`"):
        workspace.build(pinned)


def test_a_parameter_output_that_is_not_written_has_its_default():
    class Silent(pm.ModelAdapter):
        @classmethod
        def api(cls):
            return {}, {"limit": pm.Parameter(int, default=7)}

        def run_inference(self, inputs, outputs):
            pass

    assert Silent().transform().limit == 7
