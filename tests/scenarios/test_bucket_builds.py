"""A pipeline whose data and models live in a bucket, and the requests that it makes."""

import json

import pytest

from cupola import Project

pytestmark = pytest.mark.slow

PIPELINE = """
    from cupola import train
    from palantir_models.transforms import ModelOutput
    from transforms import expectations as E
    from transforms.api import Check, Input, Output, incremental, lightweight, transform

    @lightweight
    @incremental()
    @transform(out=Output("/clean", checks=Check(E.primary_key("n"), "key")), rows=Input("/rows"))
    def clean(out, rows):
        out.write_table(rows.polars())

    @lightweight
    @transform(model=ModelOutput("/model"), rows=Input("/clean"))
    def fit(model, rows):
        model.publish(train(rows.pandas(), "y", rounds=2))
"""


def test_a_pipeline_builds_in_a_bucket_with_few_requests(
    repo, bucket_workspace, store_proxy, object_store, tmp_path
):
    repo.write("transforms-python/src/myproject/datasets/steps.py", PIPELINE)
    project = Project(repo.root)

    def append(day):
        lines = "".join(f"{n},{n % 7},{n % 7 / 2}\n" for n in range(100 * day, 100 * day + 100))
        project.import_file(repo.write(f"{day}.csv", f"n,x,y\n{lines}"), "/rows", append=True)

    def requests_of_build(*targets, **environment):
        store_proxy.requests.clear()
        repo.build(*targets, **environment)
        return len(store_proxy.requests)

    counts = []
    for day in range(3):
        append(day)
        counts.append(requests_of_build("/clean"))
    assert counts[1] == counts[2], counts
    assert project.workspace.dataset("/clean").arrow()["n"].to_pylist() == list(range(300))

    assert requests_of_build() > 0
    assert requests_of_build() == 0
    assert requests_of_build(AWS_SECRET_ACCESS_KEY="rotated", CUPOLA_STORAGE_TIMEOUT="9") == 0
    assert not [*(repo.root / ".cupola").glob("data/*"), *(repo.root / ".cupola").glob("staging/*")]

    rows = project.workspace.dataset("/clean").pandas()
    assert len(project.workspace.model("/model").predict(rows)) == 300
    assert json.loads(repo.cupola("show", "/model", "--json").stdout)["settings"]
    project.export("/model", exported := object_store.new_prefix())
    assert "MLmodel" in object_store.objects(exported)
    repo.cupola("report", tmp_path / "report.html")
    assert "Cannot show" not in (tmp_path / "report.html").read_text()
