"""How a preview cuts and filters its inputs."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from cupola import ChecksFailedError, CupolaError, Workspace
from cupola.cli.preview import _filters, _limits
from cupola.data.dataset_view import DatasetView
from cupola.engine.execution.preview import sampling as defaults
from cupola.engine.execution.preview.results import OutputPreview, PreviewResult
from cupola.engine.execution.preview.sampling import SampledDatasets
from cupola.engine.messages import CheckResult, DatasetState, JobRequest
from cupola.project.previewing import sampling_of


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("samples") / "workspace")
    for start in range(0, 300, 100):
        ids = range(start, start + 100)
        orders = {"id": ids, "customer": [59 - n % 60 for n in ids]}
        orders |= {"late note": ["x"] * 100} if start == 200 else {}
        workspace.write("/orders", pa.table(orders).to_reader(), "APPEND" if start else "SNAPSHOT")
    workspace.write("/customers", pa.table({"customer": range(60)}).to_reader())
    files = tmp_path_factory.mktemp("files")
    for name in ("_SUCCESS", "a.csv", "b.txt", "c.csv"):
        (files / name).write_text(name)
    workspace.add_version("/raw", "dataset", lambda area: area.copy_in(files))
    return workspace


@pytest.fixture
def cut(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "SAMPLE_ROWS", 5)

    def cut(*names, sample=(), where=(), seen=None):
        datasets = {}
        for name in names:
            view = workspace.dataset(f"/{name}")
            previous = workspace.dataset(f"/{name}", seen) if seen else DatasetView()
            datasets[name] = DatasetState(workspace.find_version(f"/{name}"), view, previous)
        request = JobRequest(datasets, {}, {}, {}, tmp_path, {}, {}, ("master",), bool(seen))
        sampling, aliases = (
            sampling_of(_limits(sample), _filters(where)),
            {n: f"/{n}" for n in names},
        )
        sampling.check_names(aliases, ())
        return SampledDatasets(request, aliases, sampling, str(tmp_path))

    return cut


def column(cut, name, field="id"):
    return cut.datasets[name].current.arrow()[field].to_pylist()


def said(cut):
    return list(map(str, cut.samples))


def test_only_the_largest_input_is_cut_so_that_joins_match(cut):
    both = cut("customers", "orders")
    assert said(both) == ["all 60 rows", "first 5 of 300 rows"]
    assert column(both, "orders") == [0, 1, 2, 3, 4]
    assert not both.notes()


def test_two_cut_inputs_get_a_warning_whose_filter_mends_the_join(cut, monkeypatch):
    monkeypatch.setattr(defaults, "WHOLE_ROWS", 50)
    [note] = cut("orders", "customers").notes()
    advice = note.split("'")[1].replace("KEY", "customer")
    matched = cut("customers", "orders", where=[advice])
    assert column(matched, "customers", "customer") == [55, 56, 57, 58, 59]
    assert not matched.notes()


def test_a_sample_opens_only_the_files_that_hold_it(cut, workspace, monkeypatch):
    opened, reader = set(), DatasetView.reader

    def recording(parts, schema):
        opened.update(part.file for part in parts)
        return reader(parts, schema)

    monkeypatch.setattr(DatasetView, "reader", staticmethod(recording))
    cut("orders")
    cut("orders", where=["id > 50"])
    assert opened == {workspace.dataset("/orders").files[0]}


@pytest.mark.parametrize(
    ("sample", "where", "ids", "words"),
    [
        ("3", ["orders: id % 99 = 0"], [0, 99, 198], "first 3 of 300 rows, where id % 99 = 0"),
        ("4", ["/orders: id % 99 = 0"], [0, 99, 198, 297], "4 of 300 rows, where id % 99 = 0"),
        ("1", ["id < 100"], [0], "first 1 of 300 rows, where id < 100"),
        ("all", ["ID::text = '7' -- a comment", "orders.id < 9"], [7], "1 of 300 rows, where ("),
        ("orders=2", ["\"late note\" = 'x'"], [200, 201], "first 2 of 300"),
        ("/orders=all", ["id < 0"], [], "0 of 300 rows, where id < 0"),
    ],
)
def test_a_filter_comes_before_the_limit(cut, sample, where, ids, words):
    orders = cut("orders", sample=[sample], where=where)
    assert column(orders, "orders") == ids
    assert said(orders)[0].startswith(words)


def test_a_filter_with_no_name_applies_to_each_input_that_has_its_columns(cut):
    assert said(cut("orders", "customers", where=["customer = 7"])) == [
        "5 of 300 rows, where customer = 7",
        "1 of 60 rows, where customer = 7",
    ]
    assert said(cut("orders", "customers", where=["id = 7"]))[1] == "all 60 rows"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": ["order: id = 1"]}, "no input dataset 'order'. Did you mean 'orders'"),
        ({"sample": ["zzz=1"]}, "no input dataset 'zzz'. It reads '/orders', '/customers'"),
        ({"where": ["nope = 1"]}, "(?s)filter of orders.*nope.*filter of customers"),
        (
            {"where": ["customers: id = 1", "customer = 1"]},
            "filter of customers.*It has 'customer'",
        ),
        ({"where": ["id = 1) OR (true"]}, "not one condition"),
        ({"where": ["id = 'x'"]}, "filter of orders does not work"),
        ({"where": ["orders: "]}, "filter is empty"),
        (
            {"where": ["orders: id IN (SELECT id FROM customers)"]},
            "uses the column id, which its own tables lack.* orders.id if",
        ),
        (
            {"where": ["EXISTS (SELECT 1 WHERE 1 IN (SELECT id FROM customers))"]},
            "uses the column id",
        ),
        ({"where": ["orders: id IN (SELECT id FROM orders)"]}, "orders -> orders"),
        ({"where": ["nope IN (FROM customers)"]}, "filter of orders.*nope"),
        ({"where": ["orders: id IN (FROM other)"]}, "A subquery reads the other inputs"),
        ({"sample": ["0"]}, "from 1 up"),
    ],
)
def test_bad_limits_and_filters_are_refused(cut, options, message):
    with pytest.raises(CupolaError, match=message):
        cut("orders", "customers", **options)


@pytest.mark.parametrize(
    "condition",
    [
        "customer IN (SELECT customer FROM Customers)",
        'orders: customer IN (SELECT customer FROM "/customers")',
        "orders: EXISTS (FROM customers WHERE customer = orders.customer)",
    ],
)
def test_a_subquery_reads_another_inputs_sample_in_any_order(cut, condition):
    both = cut("orders", "customers", where=[condition, "customers: customer = 58"])
    assert column(both, "orders") == [1, 61, 121, 181, 241]


def test_files_are_cut_and_filtered_by_path_and_size(cut, monkeypatch):
    def paths(**options):
        return [path for path, _ in cut("raw", **options).datasets["raw"].current.entries]

    assert len(paths()) == 4
    assert paths(sample=["raw=2"]) == ["a.csv", "b.txt"]
    assert paths(where=["path LIKE '%.csv' AND size = 5"]) == ["a.csv", "c.csv"]
    monkeypatch.setattr(defaults, "WHOLE_BYTES", 1)
    assert paths() == ["a.csv"]
    assert len(paths(sample=["all"])) == 4


def test_new_and_earlier_rows_are_sampled_apart(cut):
    orders = cut("orders", sample=["2"], seen=2)
    state = orders.datasets["orders"]
    assert said(orders) == ["first 2 of 100 new rows", "first 2 of 200 earlier rows"]
    assert column(orders, "orders") == [0, 1, 200, 201]
    assert state.current.without(state.previous).arrow()["id"].to_pylist() == [200, 201]
    assert state.previous.arrow().column_names == ["id", "customer"]
    assert column(cut("orders", where=["\"late note\" = 'x' AND id < 201"], seen=2), "orders") == [
        200
    ]


def test_a_filter_keeps_each_value_and_type(cut, workspace):
    rows = pa.table(
        {
            "id": [1, 2],
            "": [float("nan"), -0.0],
            "price": pa.array([Decimal("1.10"), Decimal("2.20")], pa.decimal128(38, 2)),
            "at": pa.array([dt.datetime(1500, 1, 1)] * 2, pa.timestamp("us", "UTC")),
            "tags": pa.array([[("a", 1)], [("b", None)]], pa.map_(pa.string(), pa.int32())),
        }
    )
    workspace.write("/typed", rows.to_reader())
    sample = cut("typed", where=['price > 2 AND year("at") = 1500']).datasets["typed"].current
    assert sample.arrow() == workspace.dataset("/typed").arrow()[1:]


def test_a_result_says_that_it_is_of_samples_in_a_notebook_and_in_an_error(cut):
    written = OutputPreview("/out", "replace", 1, pa.table({"a": ["<b>"]}), {"a": "string"})
    result = PreviewResult("jobs:compute", inputs=cut("orders").samples, outputs={"/out": written})
    result.checks.append(CheckResult("/out", "warns", "WARN", False, ""))
    result.raise_if_failed()
    for words in ("on samples", "first 5 of 300 rows", "&lt;b&gt;", "warns"):
        assert words in result._repr_html_()
    result.upstream.append(
        PreviewResult("up", checks=[CheckResult("/up", "key", "FAIL", False, "")])
    )
    with pytest.raises(ChecksFailedError, match=r"'key' failed on /up.\nIt ran on samples"):
        result.raise_if_failed()
