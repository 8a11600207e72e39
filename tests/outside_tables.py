"""Delta, Iceberg and Parquet tables that their own libraries write, change and read back."""

import json
import shutil
import warnings
from itertools import count
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyarrow import dataset

from cupola.fileio.formats.delta import storage_options

PARTS = ["a b", "50%=/", None]


def as_rows(table):
    """A table's rows in a form that ignores the order of rows and columns, and null columns."""
    rows = ({k: v for k, v in sorted(row.items()) if v is not None} for row in table.to_pylist())
    return sorted(rows, key=repr)


def sql_catalog(folder, monkeypatch):
    """Configure an Iceberg catalog named `lake`, as a user would, and return it."""
    return iceberg_catalog(
        {"uri": f"sqlite:///{folder}/lake.db", "warehouse": f"file://{folder}"}, monkeypatch
    )


def iceberg_catalog(properties, monkeypatch):
    from pyiceberg.catalog import load_catalog

    for key, value in properties.items():
        name = key.upper().replace(".", "__").replace("-", "_")
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name}", value)
    catalog = load_catalog("lake", **properties)
    catalog.create_namespace_if_not_exists("shop")
    return catalog


class Table:
    """Each operation is a method. No two rows that were ever appended have one `id`."""

    def __init__(self, uri, dice):
        self.uri, self.dice, self._ids, self.has_extra = str(uri), dice, count(), False

    def new_rows(self):
        ids = [next(self._ids) for _ in range(3)]
        parts = pa.array([self.dice.choice(PARTS) for _ in ids], pa.string())
        rows = pa.table({"id": ids, "value": [10 * n for n in ids], "part": parts})
        return rows.append_column("extra", rows["id"]) if self.has_extra else rows

    def some_id(self):
        return self.dice.choice(sorted(self.read()["id"].to_pylist()) or [0])


class Delta(Table):
    HARMLESS = ("append", "compact")
    OTHERS = ("delete", "update", "overwrite", "restore", "vacuum", "expire", "recreate", "widen")

    def __init__(self, uri, dice, **configuration):
        super().__init__(uri, dice)
        self._configuration, self._options = configuration, storage_options(self.uri)
        self.create()

    @property
    def table(self):
        return DeltaTable(self.uri, storage_options=self._options)

    def read(self):
        return pa.table(self.table.scan())

    def create(self):
        self._first_whole = 0
        options = {"configuration": self._configuration, "storage_options": self._options}
        write_deltalake(self.uri, self.new_rows(), partition_by=["part"], **options)

    def append(self):
        write_deltalake(self.table, self.new_rows(), mode="append", schema_mode="merge")

    def widen(self):
        self.has_extra = True
        self.append()

    def compact(self):
        self.table.optimize.compact()

    def delete(self):
        self.table.delete(f"id = {self.some_id()}")

    def update(self):
        self.table.update({"value": "value + 1"}, predicate=f"id = {self.some_id()}")

    def overwrite(self):
        write_deltalake(self.table, self.new_rows(), mode="overwrite", schema_mode="merge")

    def restore(self):
        if (newest := self.table.version()) > self._first_whole:
            self.table.restore(self.dice.randrange(self._first_whole, newest))

    def vacuum(self):
        self.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
        self._first_whole = self.table.version()

    def expire(self):
        self.table.create_checkpoint()
        self._first_whole = self.table.version()
        for commit in sorted(Path(self.uri, "_delta_log").glob("*.json"))[:-1]:
            commit.unlink()

    def recreate(self):
        shutil.rmtree(self.uri)
        self.create()


class Iceberg(Table):
    HARMLESS = ("append", "compact")
    OTHERS = (
        *("delete", "update", "overwrite", "roll_back", "expire", "recreate", "widen"),
        *("swap_names", "add_again"),
    )

    def __init__(self, catalog, dice, name="shop.orders"):
        super().__init__(f"iceberg://lake/{name}", dice)
        self._catalog, self._name = catalog, name
        self.create()

    @property
    def table(self):
        return self._catalog.load_table(self._name)

    def read(self):
        return self.table.scan().to_arrow()

    def create(self):
        table = self._catalog.create_table(self._name, self.new_rows().schema)
        with table.update_spec() as spec:
            spec.add_identity("part")
        self.append()

    def append(self):
        self.table.append(self.new_rows())

    def widen(self):
        self.has_extra = True
        with self.table.update_schema() as update:
            update.union_by_name(self.new_rows().schema)

    def compact(self):
        """PyIceberg cannot compact, so an overwrite with the same rows is named as Spark would."""
        if not len(rows := self.read()):
            return
        from pyiceberg.io.pyarrow import _dataframe_to_data_files

        table = self.table
        with table.transaction() as change, change.update_snapshot().overwrite() as rewrite:
            for task in table.scan().plan_files():
                rewrite.delete_data_file(task.file)
            for file in _dataframe_to_data_files(table.metadata, rows, table.io):
                rewrite.append_data_file(file)
        file = Path(self.table.metadata_location.removeprefix("file://"))
        metadata = json.loads(file.read_text())
        metadata["snapshots"][-1]["summary"]["operation"] = "replace"
        file.write_text(json.dumps(metadata))

    def delete(self):
        with warnings.catch_warnings(action="ignore"):
            self.table.delete(f"id = {self.some_id()}")

    def update(self):
        row = self.read().filter(pc.field("id") == (chosen := self.some_id()))
        row = row.drop_columns("value").append_column("value", pc.negate(row["id"]))
        with warnings.catch_warnings(action="ignore"):
            self.table.overwrite(row, f"id = {chosen}")

    def overwrite(self):
        with warnings.catch_warnings(action="ignore"):
            self.table.overwrite(self.new_rows())

    def roll_back(self):
        chosen = self.dice.choice(self.table.snapshots()).snapshot_id
        self.table.manage_snapshots().set_current_snapshot(chosen).commit()

    def expire(self):
        table = self.table
        old = [each.snapshot_id for each in table.snapshots() if each != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        live = {task.file.file_path for task in self.table.scan().plan_files()}
        for file in Path(table.location().removeprefix("file://")).rglob("*.parquet"):
            if f"file://{file}" not in live:
                file.unlink()

    def recreate(self):
        self._catalog.drop_table(self._name)
        self.create()

    def swap_names(self):
        if self.has_extra:
            for old, new in [("value", "spare"), ("extra", "value"), ("spare", "extra")]:
                self.table.update_schema().rename_column(old, new).commit()

    def add_again(self):
        from pyiceberg.types import LongType

        self.table.update_schema().delete_column("value").commit()
        self.table.update_schema().add_column("value", LongType()).commit()


class Parquet(Table):
    HARMLESS = ("append",)
    OTHERS = ("delete", "rewrite_in_place", "merge_files", "recreate", "widen")

    def __init__(self, uri, dice):
        super().__init__(uri, dice)
        self.append()

    @property
    def files(self):
        return sorted(Path(self.uri).rglob("*.parquet"))

    def read(self):
        names = pa.schema({"part": pa.string()})
        schema = pa.unify_schemas([*map(pq.read_schema, self.files), names])
        folders = dataset.partitioning(names, flavor="hive")
        return dataset.dataset(self.uri, schema, partitioning=folders).to_table()

    def append(self, rows=None):
        name = f"{self.dice.random()}-{uuid4().hex}-{{i}}.parquet"
        pq.write_to_dataset(rows or self.new_rows(), self.uri, ["part"], basename_template=name)

    def widen(self):
        self.has_extra = True
        self.append()

    def delete(self):
        if len(self.files) > 1:
            self.dice.choice(self.files).unlink()

    def rewrite_in_place(self):
        """The size and the footer stay as they are."""
        file = self.dice.choice(self.files)
        rows = pq.ParquetFile(file).read()
        pq.write_table(rows.set_column(1, "value", rows["value"][::-1]), file)

    def merge_files(self):
        rows = self.read()
        shutil.rmtree(self.uri)
        self.append(rows)

    def recreate(self):
        shutil.rmtree(self.uri)
        self.append()
