"""Foundry's API, without a build."""

import pandas as pd
import pytest
import xgboost

import palantir_models as pm
from cupola import CupolaError
from palantir_models.serializers import DillSerializer, JsonSerializer, XGBoostSerializer
from support import run_python
from transforms.api import Input, Output, Pipeline, configure, transform, transform_df


@pytest.mark.parametrize(
    "statement",
    [
        "import transforms.api",
        "from transforms.api.schema import Input, ModelOutput",
        "import palantir_models.models",
        "from palantir_models_serializers import *; DillSerializer",
        "import cupola_profiles",
        "import cupola_adapters",
        "from cupola import *",
        "import cupola.cli, sys; assert not {'pyspark', 'pandas', 'mlflow'} & set(sys.modules)",
    ],
)
def test_each_package_can_be_the_first_import(statement, tmp_path):
    assert run_python(statement + "; print('ok')", tmp_path) == "ok"


def test_a_transform_is_still_its_function():
    @configure(profile="NUM_EXECUTORS_2")
    @transform_df(Output("/out"), rows=Input(path="/in"))
    def double(rows):
        return rows * 2

    assert double(21) == 42
    assert (double.inputs["rows"].alias, double.profiles) == ("/in", ("NUM_EXECUTORS_2",))


def test_declaration_mistakes_are_named():
    with pytest.raises(TypeError, match=r"declares 'row'.*Did you mean 'rows'"):
        transform(row=Input("/in"))(lambda rows: None)
    undeclared = transform(out=Output("/out"))(lambda out, extra: None)
    assert "argument 'extra' that its decorator does not declare" in next(undeclared.problems())
    with pytest.raises(TypeError, match="must be an Input"):
        transform(rows="/in")
    with pytest.raises(TypeError, match="goes above @transform"):
        configure()(lambda: None)


def test_discovery_finds_lists_generators_and_folders_without_init(repo):
    repo.write("found/__init__.py", "")
    repo.write(
        "found/deeper/my-jobs.py",
        """
        from transforms.api import Input, Output, transform_df
        def make(name):
            return transform_df(Output(name))(lambda: None)
        LISTED = [make("/a"), make("/b")]
        again = LISTED[0]
        GENERATED = (make(name) for name in ["/c"])
        numbers = (n for n in range(3))
        unbound = transform_df(Output(), rows=Input())(lambda rows: rows)
        """,
    )
    code = """
        import found, sys
        from transforms.api import Pipeline
        for _ in range(2):
            pipeline = Pipeline()
            pipeline.discover_transforms(found)
        print([t.outputs["output"].alias for t in pipeline.transforms])
        print(list(sys.modules["found.deeper.my-jobs"].numbers))
    """
    assert run_python(code, repo.root) == "['/a', '/b', '/c']\n[0, 1, 2]"


def test_two_writers_of_one_output_are_refused():
    first, second = (transform_df(Output("/same"))(lambda: None) for _ in range(2))
    with pytest.raises(ValueError, match="/same has two writers"):
        Pipeline().add_transforms(first, second)


class Scaler(pm.ModelAdapter):
    @pm.auto_serialize(function=DillSerializer(), settings=JsonSerializer())
    def __init__(self, function, *, settings=None):
        self.function, self.settings = function, settings

    @classmethod
    def api(cls):
        inputs = {"df_in": pm.Pandas([("x", float)]), "times": pm.Parameter(float, default=1.0)}
        return inputs, {"df_out": pm.Pandas()}

    def predict(self, times, df_in):
        return self.function(df_in) * times + self.settings["add"]


def test_an_adapter_is_rebuilt_from_its_constructor_arguments(tmp_path):
    Scaler(lambda x: x + 1, settings={"add": 5}).save_to(tmp_path)
    adapter = pm.ModelAdapter.load_from(tmp_path)
    rows = pd.DataFrame({"x": [1.0]})
    assert type(adapter) is Scaler
    assert adapter.transform(rows).df_out["x"][0] == 7
    assert adapter.transform(times=3, df_in=rows)["df_out"]["x"][0] == 11
    with pytest.raises(TypeError, match="'times' must be float"):
        adapter.transform(rows, "3")
    with pytest.raises(CupolaError, match="not empty"):
        adapter.save_to(tmp_path)


@pytest.mark.parametrize("unwrap", [lambda model: model, xgboost.XGBClassifier.get_booster])
def test_the_xgboost_serializer_returns_the_class_that_was_saved(unwrap, tmp_path):
    class Guide(pm.ModelAdapter):
        @pm.auto_serialize(model=XGBoostSerializer())
        def __init__(self, booster):
            self.booster = booster

    saved = unwrap(xgboost.XGBClassifier(n_estimators=2, missing=-1).fit([[0], [1]], [0, 1]))
    Guide(saved).save_to(tmp_path)
    loaded = pm.ModelAdapter.load_from(tmp_path).booster
    assert type(loaded) is type(saved)
    assert getattr(loaded, "missing", -1) == -1


def test_hand_written_save_and_load_get_the_arguments_they_ask_for(tmp_path):
    class Manual(pm.ModelAdapter):
        def save(self, state_writer):
            with state_writer.open("deep/text", "w") as file:
                file.write("kept")
            with pytest.raises(CupolaError, match="outside the model's folder"):
                state_writer.open("../../escape")

        @classmethod
        def load(cls, state_reader, container_context):
            adapter = cls()
            with state_reader.open("deep/text", "r") as file:
                adapter.text = file.read()
            return adapter

    Manual().save_to(tmp_path)
    assert pm.ModelAdapter.load_from(tmp_path).text == "kept"


def test_editing_an_adapters_code_does_not_change_a_stored_model(repo, spark_session):
    repo.write("shop/__init__.py", "")
    repo.write("shop/steps.py", "def step(x): return x + 1")
    repo.write("shop/rates.py", "RATE = 10")
    repo.write(
        "shop/adapter.py",
        """
        import palantir_models as pm
        class Priced(pm.ModelAdapter):
            @pm.auto_serialize
            def __init__(self, step): self.step = step
            def predict(self, x):
                import shop.rates
                return self.step(x) * shop.rates.RATE
        """,
    )
    prelude = "from shop.adapter import Priced; from shop.steps import step; "
    run_python(prelude + "Priced(step).save_to('model')", repo.root)
    repo.write("shop/steps.py", "def step(x): return x + 1000")
    repo.write("shop/rates.py", "RATE = -1")
    both = "print(Priced.load_from('model').predict(1), Priced(step).predict(1))"
    assert run_python(prelude + both, repo.root) == "20 -1001"

    stored = pm.ModelAdapter.load_from(repo.root / "model")  # Here, `shop` cannot be imported.
    assert spark_session.sparkContext.parallelize([1, 2], 1).map(stored.predict).collect() == [
        20,
        30,
    ]
