"""Everything that users call has a docstring with an example, and the examples run."""

import doctest
import inspect
import shutil
from datetime import timedelta
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cupola
import cupola_adapters
from cupola.testing.harness import Harness
from support import noisy_rows
from transforms import api
from transforms.api import Input, Output, transform_pandas

JOBS = """
    from palantir_models.transforms import ModelInput, ModelOutput
    from transforms.api import Input, IntegerParam, Output, incremental, transform

    import cupola

    @transform.using(orders=Input("/shop/orders"), out=Output("/shop/features"))
    def clean(orders, out):
        out.write_table(orders.pandas()[["age", "hours", "region", "churned"]])

    @transform.using(
        rows=Input("/shop/features"), model=ModelOutput("/shop/model"), month=IntegerParam(1)
    )
    def fit(rows, model, month):
        model.publish(cupola.train(rows.pandas(), "churned", rounds=month.value))

    @transform.using(
        rows=Input("/shop/features"), model=ModelInput("/shop/model"), out=Output("/shop/scores")
    )
    def predict(rows, model, out):
        out.write_table(model.predict(rows.pandas()))

    @incremental()
    @transform.using(orders=Input("/shop/orders"), out=Output("/shop/order_history"))
    def collect(orders, out):
        out.write_table(orders.arrow())
"""


def docstrings():
    """By name, with each class before its members, which are in the order of their source."""
    exported = {
        name: getattr(module, name)
        for module in (cupola, cupola_adapters)
        for name in module.__all__
    }
    found = {}
    for name, value in (exported | {"Harness": Harness}).items():
        found[name] = value.__doc__
        if value in (cupola.Project, cupola.Workspace, cupola.BoosterModelAdapter, Harness):
            for owner in value.__mro__:
                found |= {
                    f"{owner.__name__}.{member}": inspect.getdoc(getattr(owner, member))
                    for member, raw in vars(owner).items()
                    if member[0] != "_" and hasattr(raw, "__get__")
                    if inspect.getattr_static(value, member) is raw
                }
    return {name: text or "" for name, text in found.items()}


def test_every_public_name_has_an_example():
    assert {"train", "Project.build", "ModelAdapter.save_to", "Harness.put"} <= docstrings().keys()
    assert [name for name, text in docstrings().items() if ">>> " not in text] == []
    assert [name for name in api.__all__ if "Example:" not in getattr(api, name).__doc__] == []


@transform_pandas(Output("/adults"), people=Input("/people"))
def adults(people):
    return people.query("age >= 18")


def customers_table(seed):
    rows = noisy_rows(400, seed)
    return pd.DataFrame(
        {
            "customer_id": rows["id"],
            "age": rows["a"],
            "hours": rows["b"],
            "region": np.where(rows["c"] > 0, "north", "south"),
            "placed_at": pd.Timestamp("2023-09-01") + pd.to_timedelta(rows["id"] // 2, "D"),
            "churned": rows["binary"],
        }
    )


@pytest.fixture
def namespace(repo, spark_session, tmp_path, monkeypatch):
    """The names, files and repository that examples use without making them."""
    monkeypatch.chdir(tmp_path)
    repo.root = tmp_path / "shop"
    repo.write("jobs.py", JOBS)
    Path(".cupola").symlink_to("shop/.cupola")
    customers, test = customers_table(0), customers_table(1)
    for name, rows in {"orders": customers, "may": test, "new": test}.items():
        rows.assign(id=rows["customer_id"], zip="01234").to_csv(f"{name}.csv", index=False)
    model = cupola.train(customers, "churned", features=["age", "hours", "region"], rounds=5)

    workspace = Harness(repo.root / ".cupola", lambda: spark_session, repo.root)
    for count in (100, 200, 400):
        workspace.put("/shop/orders", customers[:count])
    workspace.put("/shop/holdout", test)
    workspace.put("/shop/scores", model.predict(test))
    workspace.put("/shop/model", model)
    project = cupola.Project("shop")
    project.promote("/shop/model")
    yield {
        **{name: getattr(cupola, name) for name in cupola.__all__},
        **dict.fromkeys(["customers", "rows", "orders"], customers),
        **dict.fromkeys(["test", "this_month"], test),
        **dict.fromkeys(["model", "retrained", "in_production"], model),
        **{"pd": pd, "pa": pa, "Path": Path, "timedelta": timedelta, "spark": spark_session},
        **{"project": project, "workspace": workspace, "adults": adults},
    }
    mlflow.set_tracking_uri(None)


class OnlyWhereShown(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.mark.slow
def test_the_examples_run(namespace):
    runner = doctest.DocTestRunner(OnlyWhereShown(), verbose=False, optionflags=doctest.ELLIPSIS)
    failures, given = [], set(Path().iterdir())
    for name, text in docstrings().items():
        # No example may depend on another's variables or folders.
        examples = doctest.DocTestParser().get_doctest(text, namespace, name, None, None)
        runner.run(examples, out=failures.append)
        for made in set(Path().iterdir()) - given:
            if made.is_dir() and not made.name.startswith("ml"):  # MLflow keeps its store open.
                shutil.rmtree(made)
    assert not failures, "".join(failures)
