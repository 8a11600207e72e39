"""Publishing a dataset to a Delta or Iceberg table, exactly once."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from cupola import ConflictError, CupolaError, Workspace
from cupola.catalog.promotion import roll_back
from cupola.links import publishing
from cupola.links.formats import open_destination
from cupola.links.inputs import refresh
from cupola.links.publishing import publish
from cupola.links.settings import Link
from outside_tables import as_rows, sql_catalog


class DeltaTarget:
    def __init__(self, folder, monkeypatch):
        self.uri = str(folder / "my table")

    def read(self):
        return pa.table(DeltaTable(self.uri).scan())

    def commits(self):
        return DeltaTable(self.uri).version()

    def add_foreign_row(self):
        write_deltalake(self.uri, self.read()[:1], mode="append")


class IcebergTarget:
    uri = "iceberg://lake/sales.out"

    def __init__(self, folder, monkeypatch):
        self._catalog = sql_catalog(folder, monkeypatch)

    def read(self):
        return self._catalog.load_table("sales.out").scan().to_arrow()

    def commits(self):
        return len(self._catalog.load_table("sales.out").metadata.metadata_log)

    def add_foreign_row(self):
        self._catalog.load_table("sales.out").append(self.read()[:1])


@pytest.fixture(params=[DeltaTarget, pytest.param(IcebergTarget, marks=pytest.mark.slow)])
def target(request, tmp_path, monkeypatch):
    return request.param(tmp_path, monkeypatch)


@pytest.fixture
def store(tmp_path):
    return Workspace(tmp_path / "workspace")


def write(store, transaction="SNAPSHOT", **columns):
    store.write("/out", pa.table(columns).to_reader(), transaction)


def test_the_table_follows_the_dataset_with_one_commit_each_time(store, target):
    link, small = Link("/out", target.uri, publish=True), pa.array([5], pa.int8())
    for change, how in [
        (lambda: write(store, n=[1, 2]), "writing all 2 rows"),
        (lambda: [write(store, "APPEND", n=[n]) for n in (3, 4)], "appending 2 rows"),
        (lambda: write(store, "APPEND", n=[5], more=small, items=[[{"a": 1}]]), "appending 1 row"),
        (lambda: roll_back(store.catalog, store.catalog.version("/out", 2)), "writing all 3 rows"),
        (lambda: write(store, n=["text"], other=[1.5]), "writing all 1 row"),
        (lambda: write(store, n=pa.array([], pa.string())), "writing all 0 rows"),
        (lambda: write(store, "APPEND", n=["again"]), "appending 1 row"),
    ]:
        before = target.commits() if store.catalog.current("/out") else 0
        change()
        assert publish(store, link, dry_run=True).endswith(how)
        assert publish(store, link).endswith(how)
        assert publish(store, link) is None
        assert target.commits() == before + 1
        expected = store.dataset("/out").arrow()
        assert target.read().column_names == expected.column_names
        assert as_rows(target.read()) == as_rows(expected)


@pytest.mark.slow
def test_null_lists_and_maps_of_structs_pass_through_iceberg(store, tmp_path, monkeypatch):
    catalog, uri = sql_catalog(tmp_path, monkeypatch), IcebergTarget.uri
    point = pa.struct([("x", pa.int64())])
    columns = {
        "items": [[{"x": 1}], None, [], [None]],
        "nested": [[None, [{"x": 1}]], None, [[]], []],
        "by_key": pa.array([None, [("k", {"x": 1})], [], None], pa.map_(pa.string(), point)),
    }
    write(store, n=range(4), **columns)
    publish(store, Link("/out", uri, publish=True))
    for is_in_place in (True, False):
        assert refresh(store, Link("/back", uri)).version.is_read_in_place == is_in_place
        assert store.dataset("/back").arrow().select(columns).to_pydict() == (
            pa.table(columns).to_pydict()
        )
        if is_in_place:
            catalog.load_table("sales.out").update_schema().rename_column("n", "m").commit()


def test_rows_that_others_wrote_are_replaced_only_if_asked(store, target, tmp_path):
    link = Link("/out", target.uri, publish=True)
    write(store, n=[1])
    publish(store, link)
    write(another := Workspace(tmp_path / "another"), n=[7])
    with pytest.raises(CupolaError, match="left as it is"):
        publish(another, link)

    target.add_foreign_row()
    write(store, "APPEND", n=[2])
    with pytest.raises(CupolaError, match="left as it is"):
        publish(store, link)
    assert as_rows(target.read()) == [{"n": 1}, {"n": 1}]
    publish(store, Link("/out", target.uri, publish=True, overwrite=True))
    assert as_rows(target.read()) == [{"n": 1}, {"n": 2}]


def test_a_publisher_that_was_overtaken_adds_nothing(store, target, monkeypatch):
    """This is a process that was paused, and lost its lock, after it had looked at the table."""
    link = Link("/out", target.uri, publish=True)
    write(store, n=[1])
    publish(store, link)
    write(store, "APPEND", n=[2])
    key = f"cupola.{store.catalog.version('/out').resource_id}"
    paused = [open_destination(link.uri, key) for _ in range(2)]
    publish(store, link)

    with pytest.raises(ConflictError):
        paused.pop().replace(pa.table({"n": [1]}).to_reader(), 1, overwrite_schema=False)
    monkeypatch.setattr(
        publishing, "open_destination", lambda *a: paused.pop() if paused else open_destination(*a)
    )
    assert publish(store, link) is None
    assert as_rows(target.read()) == [{"n": 1}, {"n": 2}]


def test_compaction_and_a_short_history_allow_appends_but_no_overwrite(store, tmp_path):
    link = Link("/out", str(table := tmp_path / "table"), publish=True)
    for n in (1, 2):
        write(store, "APPEND", n=[n])
        publish(store, link)
    DeltaTable(table).optimize.compact()
    assert publish(store, link) is None
    DeltaTable(table).create_checkpoint()
    for commit in sorted((table / "_delta_log").glob("*.json"))[:-1]:
        commit.unlink()

    write(store, n=[9])
    with pytest.raises(CupolaError, match="left as it is"):
        publish(store, link)
    roll_back(store.catalog, store.catalog.version("/out", 2))
    write(store, "APPEND", n=[3])
    assert publish(store, link).endswith("appending 1 row")
    assert as_rows(pa.table(DeltaTable(table).scan())) == [{"n": n} for n in (1, 2, 3)]


def test_an_empty_table_keeps_the_rules_and_partitions_that_its_owner_gave_it(store, tmp_path):
    schema = pa.schema([pa.field("n", pa.int32(), nullable=False), ("part", pa.string())])
    DeltaTable.create(table := tmp_path / "table", schema, partition_by=["part"])
    link = Link("/out", str(table), publish=True)
    write(store, n=[1], part=["a"])
    publish(store, link)
    write(store, "APPEND", n=[2**40], part=["b"])
    with pytest.raises(CupolaError, match="cannot hold these long values"):
        publish(store, link)
    assert pa.schema(DeltaTable(table).schema().to_arrow()) == schema
    assert DeltaTable(table).partitions() == [{"part": "a"}]
