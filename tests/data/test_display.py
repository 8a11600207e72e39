from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from cupola import Workspace, search
from cupola.cli.console import output
from cupola.cli.rows import print_rows
from cupola.core.notebook import ResultList
from cupola.data.display import cell_texts, json_rows
from cupola.garbage_collection import Garbage
from palantir_models import ModelAdapter

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (["a", "", "null", None, " a"], ["a", '""', '"null"', "null", '" a"']),
        (pa.array([0.1, float("nan"), None], pa.float32()), ["0.1", "nan", "null"]),
        ([Decimal("0E-8"), Decimal("1.5")], ["0.00000000", "1.50000000"]),
        ([datetime(2024, 1, 2, tzinfo=UTC)], ["2024-01-02 00:00:00+00:00"]),
        ([{"a": ["x", None], "b": True}], ['{a: ["x", null], b: true}']),
        (pa.array([{"k": 1}], pa.map_(pa.string(), pa.int8())), ['{"k": 1}']),
        (
            [
                {"type": 0, "size": 5, "indices": [1], "values": [2.0]},
                {"type": 1, "size": None, "indices": None, "values": [1.0, 0.5]},
                None,
            ],
            ["(5, [1], [2.0])", "[1.0, 0.5]", "null"],
        ),
        (["postgresql://me:" + "p" * 50 + "@db"], ["postgresql://me:(hidden)@db"]),
        (["x" * 50], ["x" * 39 + "…"]),
    ],
)
def test_cells_are_readable(values, texts):
    assert cell_texts(pa.array(values)) == texts


def test_json_has_whole_decimals_as_integers():
    rows = pa.table({"a": [Decimal(7)], "b": [Decimal("7.0")]})
    assert repr(json_rows(rows)) == repr([{"a": 7, "b": Decimal("7.0")}])


def test_columns_that_do_not_fit_go_on_below(capsys, monkeypatch):
    monkeypatch.setattr(output, "width", 14)
    rows = pa.table({"a": [1], "b": ["\x1b"], "c": [None]})
    print_rows(rows, {"a": "long", "b": "string", "c": "date"})
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert printed[:3] == [["a", "b"], ["long", "string"], ["1", "\\x1b"]]
    assert printed[3:] == [[], ["c"], ["date"], ["null"]]


def test_a_search_shows_its_best_trial_first():
    result = search(lambda params: params["x"], {"x": [1, 3, 2]}, direction="maximize")
    html = result._repr_html_()
    assert "Best score 3" in html
    assert html.index("x=3") < html.index("x=2") < html.index("x=1")


def test_a_notebook_is_given_text_and_no_markup_or_secret(tmp_path):
    class Adapter(ModelAdapter):
        stored_version = MARKUP

    workspace, secret = Workspace(tmp_path), "postgresql://me:hunter2@db"
    version = workspace.write(f"/{MARKUP}", pa.table({MARKUP: [MARKUP, secret]}).to_reader())
    garbage = Garbage([version], [secret])
    shown = [version, workspace.dataset(version.alias), garbage, ResultList([version], ["alias"])]
    for value in [*shown, Adapter()]:
        html = value._repr_html_()
        assert "&lt;img src=x" in html
        assert "<img" not in html
        assert "hunter2" not in html
