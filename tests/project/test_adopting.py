"""History that was imported into the outputs of incremental transforms."""

import pandas as pd
import pytest

from cupola import CupolaError, Project
from cupola.data import storage
from cupola.project import adopting
from transforms.api import Input, Output, incremental, transform

JOBS = """
    import polars as pl
    from transforms.api import Input, Output, incremental, transform

    @incremental(require_incremental=True, snapshot_inputs=["rate"], semantic_version=7)
    @transform.using(
        rows=Input("/rows"), rate=Input("/rate"), scaled=Output("/scaled"), total=Output("/total")
    )
    def scale(rows, rate, scaled, total):
        added = rows.polars()
        scaled.write_table(added * rate.polars().item())
        total.set_mode("replace")
        total.write_table(pl.concat([total.polars(mode="previous"), added]).sum())

    @incremental()
    @transform.using(scaled=Input("/scaled"), out=Output("/copy"))
    def copy(scaled, out):
        out.write_table(scaled.polars())
"""


class Shop:
    def __init__(self, repo):
        self.repo, self.project = repo, Project(repo.root)
        repo.write("transforms-python/src/shop/datasets/jobs.py", JOBS)

    def put(self, alias, *numbers, **options):
        file = self.repo.write(
            f"{alias[1:]}-{numbers[0]}.csv", "\n".join(map(str, ["n", *numbers]))
        )
        self.project.import_file(file, alias, **options)

    def adopt(self, *targets, new_rows=None, covers=()):
        options = {"targets": targets, "new_rows": new_rows, "covers": covers}
        return self.project._with_user_code(adopting.adopt, **options)

    def __getitem__(self, alias):
        return sorted(self.project.workspace.dataset(alias).arrow()["n"].to_pylist())


@pytest.fixture
def shop(repo):
    shop = Shop(repo)
    shop.put("/rows", 3)  # Rows 1 and 2 are no longer to be had.
    shop.put("/rate", 10)
    shop.put("/scaled", 10, 20, 30)
    shop.put("/total", 6)
    shop.put("/copy", 10, 20, 30)
    return shop


def test_builds_go_on_from_adopted_history_and_never_drop_it_unasked(shop):
    printed = shop.repo.cupola("adopt", "/scaled", "/copy").stdout
    assert "as the result of\n  /rows@1: 1 row\n  /rate@1: 1 row\n" in printed

    shop.put("/rows", 4, append=True)
    shop.put("/rate", 100)
    assert [job.mode for job in shop.project.build()] == ["incremental run"] * 2
    assert shop["/scaled"] == shop["/copy"] == [10, 20, 30, 400]
    assert shop["/total"] == [10]

    shop.put("/rows", 3, 4)
    with pytest.raises(CupolaError, match="/rows was replaced, and it would lose the history"):
        shop.project.build(force=True)
    assert shop["/scaled"] == [10, 20, 30, 400]


@pytest.mark.slow
def test_history_in_other_types_is_adopted_again_without_skipping_rows(shop):
    shop.put("/scaled", 10, 20, 30, type={"n": "string"})
    with pytest.raises(CupolaError, match="cupola adopt /scaled"):
        shop.project.build("/scaled")
    with pytest.raises(CupolaError, match="/scaled is upstream and stale"):
        shop.adopt("/copy")
    shop.adopt("/scaled")
    assert [job.status for job in shop.project.build("/scaled")] == ["fresh"]
    assert not shop.adopt("/scaled")[0].is_new

    shop.put("/rows", 4, append=True)
    with pytest.raises(CupolaError, match="'n' is stored as string"):
        shop.project.build("/scaled")
    shop.put("/scaled", 10, 20, 30)
    with pytest.raises(CupolaError, match="'/rows' changed since"):
        shop.adopt("/scaled")
    shop.adopt("/scaled", new_rows="process")
    shop.project.build("/scaled")
    assert (shop["/scaled"], shop["/total"]) == ([10, 20, 30, 40], [10])

    shop.put("/rows", 3, 4)
    shop.adopt("/scaled", new_rows="skip")
    shop.put("/rows", 5, append=True)
    shop.project.build("/scaled")
    assert (shop["/scaled"], shop["/total"]) == ([10, 20, 30, 40, 50], [15])

    restarted = JOBS.replace("=7", "=8").replace('"previous"', '"previous", schema=added.schema')
    shop.repo.write("transforms-python/src/shop/datasets/jobs.py", restarted)
    shop.project.build("/scaled")
    assert (shop["/scaled"], shop["/total"]) == ([30, 40, 50], [12])


@pytest.mark.slow
def test_history_that_is_imported_again_goes_on_from_the_inputs_that_it_covers(shop):
    shop.adopt("/scaled")
    shop.put("/rows", 4, append=True)
    shop.project.build("/scaled")

    shop.put("/scaled", 10, 20, 30)
    with pytest.raises(CupolaError, match="It is not known how much of '/rows'"):
        shop.adopt("/scaled", new_rows="process")  # /total has row 4, and /scaled does not.
    shop.put("/total", 6)
    with pytest.raises(CupolaError, match=r"'/rows' changed since .* from '/rows@1'"):
        shop.adopt("/scaled")
    shop.put("/rows", 5, append=True)
    shop.adopt("/scaled", new_rows="process")
    shop.project.build("/scaled")
    assert (shop["/scaled"], shop["/total"]) == ([10, 20, 30, 40, 50], [15])

    shop.put("/scaled", 11, 20, 30, 40)
    shop.put("/total", 10)
    with pytest.raises(CupolaError, match=r"'/rows@1', '/rows@2', '/rows@3'.*--covers"):
        shop.adopt("/scaled", new_rows="process")
    with pytest.raises(CupolaError, match="/copy@1, which no target reads"):
        shop.adopt("/scaled", covers=["/copy@1"])
    shop.repo.cupola("adopt", "/scaled", "--covers", "/rows@2")
    shop.project.build("/scaled")
    assert (shop["/scaled"], shop["/total"]) == ([11, 20, 30, 40, 50], [15])


@pytest.mark.slow
def test_a_transform_that_is_no_longer_incremental_keeps_the_history_until_a_restart(shop):
    def build_with(decorator):
        jobs = JOBS.replace("@incremental()", decorator)
        shop.repo.write("transforms-python/src/shop/datasets/jobs.py", jobs)
        return shop.project.build("/copy", force=True)[-1]

    shop.put("/copy", 1, 10, 20, 30)
    shop.adopt("/scaled", "/copy")
    with pytest.raises(CupolaError, match="not incremental, so it would lose the history"):
        build_with("")
    assert shop["/copy"] == [1, 10, 20, 30]
    build_with("@incremental(semantic_version=2)")
    assert (build_with("").status, shop["/copy"]) == ("built", [10, 20, 30])


def test_all_outputs_must_be_imported(repo):
    shop = Shop(repo)
    for alias in ("/rows", "/rate", "/scaled"):
        shop.put(alias, 1)
    with pytest.raises(CupolaError, match="'/total' must be imported first"):
        shop.adopt("/scaled")


def test_a_full_run_never_appends_to_imported_history(workspace):
    @incremental()
    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def always_appends(rows, out):
        out.set_mode("modify")
        out.write_table(rows.pandas())

    for alias in ("/rows", "/out"):
        workspace.put(alias, pd.DataFrame({"n": [1]}))
    with pytest.raises(CupolaError, match="would repeat its rows"):
        workspace.build(always_appends, force=True)
    assert workspace.dataset("/out").rows == 1


@pytest.mark.slow
@pytest.mark.parametrize("either_catalog", ["postgresql"], indirect=True)
def test_exports_history_and_workspace_may_all_be_in_a_bucket(
    repo, bucket_workspace, object_store, either_catalog
):
    shop, exports = Shop(repo), object_store.new_prefix()
    for name, text in {"rows/a.csv": "n\n3", "rate.csv": "n\n10", "rate.ddl": "n int"}.items():
        storage.upload(repo.write("scratch", text), f"{exports}/{name}")
    assert repo.cupola("import", exports, "--all").stdout.count("imported") == 2
    assert repo.cupola("import", exports, "--all").stdout.count("unchanged") == 2
    assert repo.workspace.dataset("/rate").schema.types == {"n": "integer"}
    shop.put("/scaled", 10, 20, 30)
    shop.put("/total", 6)
    shop.adopt("/scaled")
    storage.upload(repo.write("scratch", "n\n4"), f"{exports}/rows/b.csv")
    repo.cupola("import", exports, "--all", "--append")
    shop.project.build("/scaled")
    assert (shop["/scaled"], shop["/total"]) == ([10, 20, 30, 40], [10])
