"""After any history, an incremental pipeline holds what a full recompute would give."""

import random
from collections import Counter

import pandas as pd
import pytest

import palantir_models as pm
from cupola import CupolaError, garbage_collection, score
from cupola.catalog import promotion
from palantir_models.transforms import ModelInput
from transforms.api import Input, Output, incremental, transform

STEPS = ["append"] * 6 + ["nothing", "replace", "same", "rename", "rollback", "rollback output"]
STEPS += ["branch", "promote", "gc", "edit", "update", "new output"]


class Adding(pm.ModelAdapter):
    @pm.auto_serialize
    def __init__(self, amount):
        self.amount = amount

    @classmethod
    def api(cls):
        return {"df": pm.Pandas()}, {"out": pm.Pandas()}

    def predict(self, df):
        return pd.DataFrame({"y": df["n"] + self.amount})


def pipeline(middle, outputs, limit, edition):
    @incremental(v2_semantics=True)
    @transform.using(rows=Input("/raw", transaction_limit=limit), out=Output(middle))
    def clean(rows, out):
        assert edition
        out.write_table(rows.arrow())

    @incremental()
    @transform.using(rows=Input(middle), **{name: Output(f"/{name}") for name in outputs})
    def copy(rows, **outs):
        for out in outs.values():
            out.write_table(rows.arrow())

    @incremental()
    @transform.using(rows=Input("/raw"), model=ModelInput("/model", "champion"), out=Output("/y"))
    def predict(rows, model, out):
        if rows.arrow().num_rows:
            score(rows, model, into=out, version_column="version")

    return [clean, copy, predict]


def promote_new_model(workspace):
    number = len([v for v in workspace.catalog.history() if v.alias == "/model"]) + 1
    workspace.put("/model", Adding(1000 * number))
    head = workspace.catalog.heads()["/model"]
    promotion.promote(workspace.catalog, head.version, head.champion)


def roll_back(workspace, alias, dice):
    kept = [version for version in workspace.catalog.history(alias) if not version.expired]
    promotion.roll_back(workspace.catalog, dice.choice(kept))


@pytest.mark.parametrize("seed", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (0, 1, 3))])
def test_each_step_equals_a_full_recompute(workspace, seed):
    dice, numbers = random.Random(seed), iter(range(1, 10_000))
    middle, outputs, edition, limit = "/clean", ["out0"], 1, [None, 1, 2, None][seed]
    branches, scored, modes = [workspace], {}, Counter()

    def new_rows():
        return pd.DataFrame({"n": [next(numbers) for _ in range(dice.randint(1, 2))]})

    def column(alias, name="n"):
        return workspace.dataset(alias).pandas()[name].tolist()

    workspace.put("/raw", new_rows())
    promote_new_model(workspace)
    for step in ["nothing", *dice.sample(STEPS, len(STEPS)), *dice.choices(STEPS, k=8)]:
        before = scored.get(workspace.catalog.branches[0], {})
        match step:
            case "append":
                for _ in range(dice.randint(1, 2)):
                    workspace.append("/raw", new_rows())
            case "replace":
                workspace.put("/raw", new_rows())
            case "same":
                workspace.put("/raw", workspace.dataset("/raw").arrow())
            case "update":
                for text in "ab":
                    workspace.put_files("/raw", {"note.txt": text}, append=True)
            case "rename":
                middle = f"/clean{next(numbers)}"
            case "new output":
                outputs.append(f"out{len(outputs)}")
            case "rollback":
                roll_back(workspace, "/raw", dice)
            case "rollback output":
                roll_back(workspace, "/out0", dice)
                workspace.append("/raw", new_rows())
            case "branch":
                branches.append(workspace.on(f"branch{len(branches)}"))
                workspace = dice.choice([branches[0], branches[-1]])
            case "promote":
                promote_new_model(workspace)
            case "gc":
                garbage_collection.collect(
                    workspace, garbage_collection.Retention(newest=1), (), dry_run=False
                )
            case "edit":
                edition += 1
        jobs, results = pipeline(middle, outputs, limit, edition), []
        for _ in range(40):
            results += (latest := workspace.build(jobs))
            if {result.status for result in latest} == {"fresh"}:
                break
        else:
            pytest.fail(f"the builds after {step!r} never end")
        modes.update((result.mode or "").partition(",")[0] for result in results)

        raw = sorted(column("/raw"))
        for alias in [middle, "/y", *(f"/{name}" for name in outputs)]:
            assert sorted(column(alias)) == raw, (step, alias)
        rows = workspace.dataset("/y").pandas()
        assert (rows["y"] == rows["n"] + 1000 * rows["version"]).all()
        now = scored[workspace.catalog.branches[0]] = dict(
            zip(rows["n"], rows["version"], strict=True)
        )
        if step in ("append", "promote", "gc", "edit", "rename", "nothing"):
            assert before.items() <= now.items(), step
    assert modes["incremental run"] > 10 < modes["full run"]


def scorer(source):
    @incremental()
    @transform.using(rows=Input(source), model=ModelInput("/model"), out=Output("/y"))
    def predict(rows, model, out):
        score(rows, model, into=out, version_column="version")

    return predict


def test_a_renamed_input_does_not_rewrite_past_scores(workspace):
    promote_new_model(workspace)
    for alias in ("/old", "/new"):
        workspace.put(alias, pd.DataFrame({"n": [1]}))
    workspace.build(scorer("/old"))
    promote_new_model(workspace)
    with pytest.raises(CupolaError, match=r"reads /new in place of /old.*replace past scores"):
        workspace.build(scorer("/new"))
    assert workspace.dataset("/y").pandas()["version"].tolist() == [1]


def test_a_history_of_snapshots_keeps_a_day_on_which_nothing_changed(workspace):
    @incremental(snapshot_inputs=["rows"])
    @transform.using(rows=Input("/stock"), out=Output("/history"))
    def history(rows, out):
        out.write_table(rows.arrow())

    for level in (5, 5, 6):
        workspace.put("/stock", pd.DataFrame({"n": [level]}))
        workspace.build(history)
    assert workspace.dataset("/history").pandas()["n"].tolist() == [5, 5, 6]
    assert workspace.build(history)[0].status == "fresh"


def test_an_imported_history_is_not_replaced_unasked(workspace):
    [clean, *_] = pipeline("/clean", [], None, 1)
    workspace.put("/raw", pd.DataFrame({"n": [6, 7, 8, 9]}))
    workspace.put("/clean", pd.DataFrame({"n": [1, 2, 3]}))
    with pytest.raises(CupolaError, match=r"/clean@1 was imported.*cupola adopt /clean"):
        workspace.build(clean)
    assert workspace.dataset("/clean").rows == 3
    workspace.build(clean, force=True)
    assert workspace.dataset("/clean").rows == 4


def test_a_returned_table_that_was_not_written_is_an_error(workspace):
    job = transform.using(out=Output("/out"))(lambda out: pd.DataFrame({"n": [1]}))
    with pytest.raises(CupolaError, match="returned a table and wrote nothing"):
        workspace.build(job)


def test_a_full_run_adds_to_its_output_if_told_to_but_never_repeats_rows(workspace):
    def keeping(version):
        @incremental(semantic_version=version)
        @transform.using(rows=Input("/raw"), out=Output("/all"))
        def keep(rows, out):
            assert out.arrow("previous", {"n": "int64"}).num_rows == 0
            out.set_mode("modify")
            out.write_table(rows.arrow())

        return keep

    for numbers in ([1, 2], [3]):
        workspace.put("/raw", pd.DataFrame({"n": numbers}))
        assert workspace.build(keeping(1))[0].mode.startswith("full run")
    with pytest.raises(CupolaError, match="adding to /all would repeat its rows"):
        workspace.build(keeping(2))
    assert workspace.dataset("/all").pandas()["n"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([{"a": "/a"}, {"a": "/copy", "old": "/a"}], [1, 1]),
        ([{"a": "/a", "b": "/b"}, {"a": "/a"}, {"a": "/a", "b": "/b"}], [1, 2]),
        ([{"a": "/a", "b": "/b"}, {"b": "/b"}, {"b": "/b", "c": "/copy"}], [1, 2]),
        ([{"a": "/a"}, {"renamed": "/a"}, {"renamed": "/a", "b": "/b"}], [1, 2]),
    ],
)
def test_editing_the_inputs_never_repeats_rows(workspace, edits, expected):
    def union(out, **inputs):
        out.write_table(pd.concat(rows.pandas() for rows in inputs.values()))

    for alias, number in {"/a": 1, "/copy": 1, "/b": 2}.items():
        workspace.put(alias, pd.DataFrame({"n": [number]}))
    for paths in edits:
        inputs = {name: Input(path) for name, path in paths.items()}
        workspace.build(incremental()(transform.using(out=Output("/all"), **inputs)(union)))
    assert sorted(workspace.dataset("/all").pandas()["n"]) == expected
