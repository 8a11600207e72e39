"""Incremental transforms: modes, fallbacks, and equality with a full rebuild."""

import random

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql.types import StructType

from cupola import CupolaError, evaluate, score, train, tune
from palantir_models.transforms import ModelInput, ModelOutput
from support import ABC, noisy_rows, queries
from transforms.api import (
    Input,
    Output,
    configure,
    incremental,
    lightweight,
    transform,
    transform_df,
    transform_pandas,
)


def numbers(*values):
    return pd.DataFrame({"n": pd.Series(values, dtype="int64")})


def stored(workspace, alias="/out"):
    return sorted(workspace.dataset(alias).pandas()["n"])


def copier(**rules):
    @incremental(**rules)
    @lightweight
    @transform_pandas(Output("/out"), rows=Input("/in"))
    def copy(rows):
        return rows

    return copy


@pytest.mark.parametrize("seed", range(5))
def test_any_history_gives_what_a_full_rebuild_would(workspace, tmp_path, seed):
    dice, flag, version, modes = random.Random(seed), tmp_path / "abort", 1, set()

    def pipeline():
        @incremental(semantic_version=version)
        @transform.using(rows=Input("/in"), even=Output("/even"), odd=Output("/odd"))
        def deal(ctx, rows, even, odd):
            new = rows.pandas()
            even.write_table(new[new["n"] % 2 == 0])
            odd.write_table(new[new["n"] % 2 == 1])
            if flag.read_text() == "job":
                ctx.abort_job()
            if flag.read_text() == "output":
                odd.abort()
            if flag.read_text() == "crash":
                raise RuntimeError

        @incremental()
        @transform.using(even=Input("/even"), odd=Input("/odd"), total=Output("/total"))
        def add_up(even, odd, total):
            before = total.pandas("previous", pa.schema({"n": pa.int64()}))
            total.set_mode("replace")
            total.write_table(numbers(pd.concat([before, even.pandas(), odd.pandas()])["n"].sum()))

        return [deal, add_up]

    workspace.put("/in", numbers(1, 2))
    for step in [
        "build",
        *dice.choices(["append"] * 5 + ["replace", "bump", "job", "output", "crash"], k=25),
    ]:
        new = numbers(*dice.choices(range(100), k=dice.randrange(3)))
        (workspace.put if step == "replace" else workspace.append)("/in", new)
        version += step == "bump"
        flag.write_text(step if step in ("job", "output", "crash") else "")
        results = workspace.build(pipeline(), check=False)
        modes.add((results[0].mode or results[0].status).partition(",")[0])
        if step not in ("job", "output", "crash"):
            assert sorted(stored(workspace, "/even") + stored(workspace, "/odd")) == stored(
                workspace, "/in"
            )
            assert stored(workspace, "/total") == [sum(stored(workspace, "/in"))]
    assert modes == {"full run", "incremental run", "fresh"}


def test_each_fallback_says_why(workspace):
    def mode(**rules):
        return workspace.build(copier(**rules), force=True)[0].mode

    workspace.put("/in", numbers(1))
    assert mode() == "full run, since there is no earlier build"
    workspace.append("/in", numbers(2))
    assert (mode(allow_retention=True), stored(workspace)) == ("incremental run", [1, 2])
    assert workspace.build(copier())[0].status == "fresh"
    assert mode(v2_semantics=True).endswith("v2_semantics was turned on")
    assert mode(semantic_version=2).endswith("semantic_version changed")
    workspace.put("/out", numbers(9))
    assert mode().endswith("an output was written outside a build")
    workspace.put("/in", numbers(3))
    with pytest.raises(CupolaError, match="require_incremental is set, and /in was replaced"):
        mode(require_incremental=True)
    assert mode(require_incremental=True, semantic_version=3).startswith("full run")
    workspace.put_files("/in", {"a.txt": "one"}, append=True)
    assert mode(semantic_version=3) == "incremental run"
    workspace.put_files("/in", {"a.txt": "two"}, append=True)
    assert mode(semantic_version=3).endswith("files of /in were changed")
    assert stored(workspace) == [3]
    with pytest.raises(KeyError, match="Did you mean 'rows'"):
        copier(snapshot_inputs=["row"])


def test_read_and_write_modes_on_spark(workspace):
    seen = {}

    @configure(profile=None)
    @incremental(snapshot_inputs=["lookup"])
    @transform(rows=Input("/in"), lookup=Input("/lookup"), out=Output("/out"))
    def look(rows, lookup, out, ctx):
        def values(frame):
            return sorted(row.n for row in frame.collect())

        if not ctx.is_incremental:
            with pytest.raises(ValueError, match="Pass schema="):
                out.dataframe("previous")
        else:
            with pytest.raises(CupolaError, match="schema= says"):
                out.dataframe("previous", StructType().add("n", "string"))
        out.write_dataframe(
            rows.dataframe().selectExpr("n", *["n * 2 AS twice"] * ctx.is_incremental)
        )
        with pytest.raises(CupolaError, match="before writing"):
            out.set_mode("append")
        modes = ["added", "previous", "current"]
        seen["rows"], seen["lookup"] = (
            [values(i.dataframe(m)) for m in modes] for i in (rows, lookup)
        )
        seen["out"] = [
            values(
                out.dataframe(m, StructType().add("n", "long", False) if m == "previous" else None)
            )
            for m in modes
        ]

    workspace.put("/in", numbers(1))
    workspace.put("/lookup", numbers(7))
    workspace.build(look)
    assert seen == {"rows": [[1], [], [1]], "lookup": [[7], [], [7]], "out": [[1], [], [1]]}
    workspace.append("/in", numbers(2))
    workspace.put("/lookup", numbers(8))
    workspace.build(look)
    assert seen == {"rows": [[2], [1], [1, 2]], "lookup": [[8], [], [8]], "out": [[2], [1], [1, 2]]}
    assert workspace.dataset("/out").arrow()["twice"].to_pylist() == [None, 4]


def test_appends_keep_their_types_and_refuse_other_ones(workspace):
    @incremental()
    @lightweight
    @transform_pandas(Output("/out"), rows=Input("/in"))
    def copy(rows):
        return rows.assign(n=rows["n"] / 2) if (rows["n"] == 5).any() else rows

    workspace.put("/in", numbers(1))
    workspace.build(copy)
    workspace.append("/in", pa.table({"n": [None, 2]}))
    workspace.build(copy)
    assert workspace.dataset("/out").arrow()["n"].to_pylist() == [1, None, 2]
    workspace.append("/in", numbers(5))
    with pytest.raises(CupolaError, match="'n' is stored as long"):
        workspace.build(copy)


@pytest.mark.parametrize("rules", [{"strict_append": True}, {}])
def test_strict_append_overwrites_no_file(workspace, rules):
    @incremental(**rules)
    @transform.using(out=Output("/out"))
    def poll(out):
        with out.filesystem().open("log.txt", "a") as log:
            log.write("x")

    workspace.build(poll)
    [result] = workspace.build(poll, force=True, check=False)
    [(_, file)] = workspace.dataset("/out").entries
    with open(file) as log:  # noqa: PTH123
        assert (log.read(), result.status) == (("x", "failed") if rules else ("xx", "built"))


def test_a_transaction_limit_works_through_the_backlog(workspace):
    @incremental(v2_semantics=True)
    @transform_df(Output("/out"), rows=Input("/in", transaction_limit=2))
    def copy(rows):
        return rows

    for n in range(5):
        workspace.append("/in", numbers(n))
    for expected in (2, 4, 5):
        assert workspace.build(copy)[0].status == "built"
        assert stored(workspace) == list(range(expected))
    assert workspace.build(copy)[0].status == "fresh"


def test_scores_never_mix_model_versions_unasked(workspace):
    @incremental()
    @transform.using(rows=Input("/in"), model=ModelInput("/model"), out=Output("/out"))
    def predict(rows, model, out):
        score(rows, model, keep="id", into=out)

    rows = noisy_rows()
    for rounds, part, mode in [
        (1, rows[:100], "full"),
        (0, rows[100:200], "incremental"),
        (9, rows[200:], "full"),
    ]:
        if rounds:
            workspace.put("/model", train(rows, "y", features=ABC, rounds=rounds))
        workspace.append("/in", part)
        assert workspace.build(predict)[0].mode.startswith(mode)
        expected = workspace.model("/model").predict(workspace.dataset("/in").pandas())
        assert workspace.dataset("/out").pandas()["prediction"].equals(expected["prediction"])


def test_training_reads_the_whole_input_or_refuses(workspace):
    @incremental()
    @transform(rows=Input("/in"), model=ModelOutput("/model"))
    def learn(ctx, rows, model):
        train(rows, "y", features=ABC, rounds=1)  # Its own read does not excuse the others.
        for added in (rows.dataframe(), rows.where("id >= 0"), rows.pandas()) * ctx.is_incremental:
            with pytest.raises(CupolaError, match="only the rows that were added"):
                tune(added, "y", {"rounds": [1]})
        model.publish(train(rows, "y", features=ABC, rounds=1))

    for _ in range(2):
        workspace.append("/in", noisy_rows())
        [result] = workspace.build(learn)
    assert result.mode == "incremental run"
    assert workspace.model("/model").training.params["training_rows"] == "600"


def test_a_branch_falls_back_forks_and_leaves_master_alone(workspace):
    workspace.put("/in", numbers(1))
    workspace.build(copier())
    feature = workspace.on("feature/x")
    assert feature.build(copier())[0].status == "fresh"
    feature.append("/in", numbers(2))
    assert feature.build(copier())[0].mode == "incremental run"
    workspace.append("/in", numbers(3))
    assert workspace.build(copier())[0].mode == "incremental run"
    assert (stored(workspace), stored(feature)) == ([1, 3], [1, 2])

    @transform.using(rows=Input("/in", branch="master"), out=Output("/pinned"))
    def pinned(ctx, rows, out):
        assert (rows.branch, out.branch, ctx.fallback_branches) == (
            "master",
            "feature/x",
            ["master"],
        )
        out.write_table(rows.arrow())

    feature.build(pinned)
    assert stored(feature, "/pinned") == [1, 3]
    assert "/pinned" not in workspace.catalog.heads()


@pytest.mark.parametrize("options", [{"exclude": "query"}, {"group": "query"}])
def test_an_evaluation_reads_the_whole_input(workspace, options):
    model, counted = train(queries(60), "grade", rounds=1, **options), []

    @incremental()
    @transform(rows=Input("/in"), out=Output("/out"))
    def judge(rows, out):
        counted.append(evaluate(rows, model).rows)

    for seed in range(2):
        workspace.append("/in", queries(5, seed))
        [result] = workspace.build(judge)
    assert (result.mode, counted) == ("incremental run", [40, 80])
