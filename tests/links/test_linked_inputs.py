"""What a linked table's files can hold that plain Parquet would misread, and how links are made."""

import json
import random
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from cupola import ConflictError, CupolaError, NotFoundError, Project, score, train
from cupola.cli.inspect import show
from cupola.cli.project import CommandProject
from cupola.data.dataset_view import DatasetView
from cupola.links.inputs import refresh
from cupola.links.replaced_files import unreplaced_batches
from cupola.links.settings import Link
from outside_tables import Delta, Iceberg, as_rows, sql_catalog
from support import ABC, noisy_rows
from transforms.api import Input, Output, incremental, transform


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "repo")


def rows_of(project, alias="/in"):
    return as_rows(project.workspace.dataset(alias).arrow())


def saved(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file)


@pytest.mark.slow
def test_partition_values_reach_arrow_spark_and_scoring_in_place(
    workspace, spark_session, tmp_path
):
    values = {
        "text": ["a b/%20=+", None],
        "day": [date(2024, 2, 29), None],
        "moment": [datetime(2024, 1, 1, 1, 1, 1, 5, tzinfo=UTC), None],
        "local": [datetime(2024, 1, 1, 1, 1, 1), None],
        "flag": [True, False],
        "price": [Decimal("10.50"), Decimal("0.01")],
        "c": [-0.25, 1e-7],
    }
    rows = pa.Table.from_pandas(noisy_rows(40)[["id", "a", "b", "y"]], preserve_index=False)
    for name, pair in values.items():
        rows = rows.append_column(name, pa.array(pair * 20))
    write_deltalake(table := tmp_path / "my table", rows, partition_by=list(values))
    assert refresh(workspace, Link("/in", str(table))).version.is_read_in_place
    view = workspace.dataset("/in")
    assert all(Path(file).is_relative_to(table) for file in view.files)
    assert as_rows(view.arrow()) == as_rows(rows.cast(view.schema.to_arrow()))

    frame = view.dataframe(spark_session)
    assert DatasetView.of_input(frame) is view
    as_text = frame.selectExpr("id", *(f"string({name}) {name}" for name in values))
    workspace.put("/copy", rows)
    expected = workspace.dataset("/copy").dataframe(spark_session)
    expected = expected.selectExpr("id", *(f"string({name}) {name}" for name in values))
    assert sorted(as_text.collect()) == sorted(expected.collect())

    model = train(noisy_rows(), "y", features=ABC)
    scored = score(frame, model, keep=["id"]).toPandas().sort_values("id")
    assert list(scored["prediction"]) == list(model.predict(rows.to_pandas())["prediction"])


def test_a_parquet_folder_takes_types_from_its_files_and_folders(project, tmp_path):
    folder = tmp_path / "events"
    saved(folder / "day=2024-01-02" / "zip=007" / "n=1" / "000000_0", x=pa.array([1], pa.int32()))
    (folder / "_SUCCESS").write_text("done")
    first = project.link("/in", folder).version
    assert first.schema.types == {"x": "integer", "day": "date", "zip": "string", "n": "long"}
    assert first.is_read_in_place

    saved(folder / "day=2024-01-03" / "zip=8" / "n=x" / "more.parquet", x=[2**40])
    widened = project.link("/in", folder)
    assert widened.version.transaction == "SNAPSHOT"
    assert "some files hold the column 'x' as int32" in widened.notes[0]
    assert rows_of(project) == [
        {"day": date(2024, 1, 2), "n": "1", "x": 1, "zip": "007"},
        {"day": date(2024, 1, 3), "n": "x", "x": 2**40, "zip": "8"},
    ]


def test_linking_the_folder_above_gives_the_old_files_their_partition(project, tmp_path):
    saved(tmp_path / "events" / "day=1" / "a.parquet", x=[1])
    project.link("/in", tmp_path / "events" / "day=1")
    project.link("/in", tmp_path / "events")
    assert rows_of(project) == [{"day": 1, "x": 1}]


def test_nanoseconds_are_copied_since_spark_cannot_read_them(project, tmp_path):
    saved(tmp_path / "one.parquet", at=pa.array([1000], pa.timestamp("ns")))
    assert not project.link("/in", tmp_path / "one.parquet").version.is_read_in_place
    assert rows_of(project) == [{"at": datetime(1970, 1, 1, microsecond=1)}]


def test_deleted_rows_stay_deleted_under_a_deletion_vector(project, tmp_path):
    table, settings = tmp_path / "table", {"delta.enableDeletionVectors": "true"}
    write_deltalake(table, pa.table({"n": range(4)}), configuration=settings)
    assert project.link("/in", table).version.is_read_in_place

    # The format's magic number, then a roaring bitmap that holds row 2.
    bitmap = struct.pack("<iqiiiHHiH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 2)
    framed = struct.pack(">bi", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (vector := table / "deleted.bin").write_bytes(framed)
    place = {"storageType": "p", "pathOrInlineDv": vector.as_uri(), "offset": 1}
    first = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    [add] = [action["add"] for action in map(json.loads, first) if "add" in action]
    marked = add | {"deletionVector": place | {"sizeInBytes": len(bitmap), "cardinality": 1}}
    actions = [{"remove": {"path": add["path"], "dataChange": True}}, {"add": marked}]
    (table / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert "it has deletion vectors" in project.link("/in", table).notes[0]

    write_deltalake(table, pa.table({"n": [9]}), mode="append")
    version = project.link("/in", table).version
    assert (version.transaction, version.rows) == ("APPEND", 4)
    assert rows_of(project) == [{"n": n} for n in (0, 1, 3, 9)]


def add_delete_file(table, content, folder):
    """Commit a delete file for the first row, which PyIceberg reads and cannot write."""
    from pyiceberg import manifest as m

    [task] = table.scan().plan_files()
    saved(file := folder / "deletes.parquet", file_path=[task.file.file_path], pos=[0])
    deletes = m.DataFile.from_args(
        content=content,
        file_path=str(file),
        file_format=m.FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=file.stat().st_size,
    )

    class Writer(m.ManifestWriterV2):
        def content(self):
            return m.ManifestContent.DELETES

    table.append(table.scan().to_arrow()[:0])
    last, new = table.current_snapshot(), table.io.new_output
    with Writer(table.spec(), table.schema(), new(f"{file}.avro"), last.snapshot_id, "null") as one:
        one.add(m.ManifestEntry.from_args(snapshot_id=last.snapshot_id, data_file=deletes))
    manifests = [*last.manifests(table.io), one.to_manifest_file()]
    ids = last.snapshot_id, last.parent_snapshot_id, last.sequence_number
    with m.write_manifest_list(2, new(listing := f"{file}.list.avro"), *ids, "null") as writer:
        writer.add_manifests(manifests)
    metadata_file = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(metadata_file.read_text())
    metadata["snapshots"][-1] |= {"manifest-list": listing, "summary": {"operation": "delete"}}
    metadata_file.write_text(json.dumps(metadata))


@pytest.mark.slow
def test_iceberg_delete_files_are_applied_or_refused(project, tmp_path, monkeypatch):
    from pyiceberg.manifest import DataFileContent

    catalog, rows = sql_catalog(tmp_path, monkeypatch), pa.table({"n": range(3)})
    (table := catalog.create_table("shop.by_position", rows.schema)).append(rows)
    assert project.link("/in", table.metadata_location).version.is_read_in_place
    add_delete_file(table, DataFileContent.POSITION_DELETES, tmp_path / "a")
    assert "it has delete files" in project.link("/in", "iceberg://lake/shop.by_position").notes[0]
    assert rows_of(project) == [{"n": 1}, {"n": 2}]

    (table := catalog.create_table("shop.by_value", rows.schema)).append(rows)
    add_delete_file(table, DataFileContent.EQUALITY_DELETES, tmp_path / "b")
    with pytest.raises(CupolaError, match="does not yet support equality deletes"):
        project.link("/in", "iceberg://lake/shop.by_value")


@pytest.mark.slow
def test_iceberg_columns_are_followed_by_id(project, tmp_path, monkeypatch):
    table = Iceberg(sql_catalog(tmp_path, monkeypatch), random.Random(0))
    project.link("/in", table.uri)
    table.table.update_schema().delete_column("value").commit()
    assert project.link("/in", table.uri).version.is_read_in_place
    table.table.update_schema().union_by_name(table.new_rows().schema).commit()
    assert "dropped and added again" in project.link("/in", table.uri).notes[0]
    assert not any("value" in row for row in rows_of(project))
    table.table.update_schema().rename_column("id", "key").commit()
    project.link("/in", table.uri)
    assert sorted(row["key"] for row in rows_of(project)) == [3, 4, 5]


@pytest.mark.slow
def test_rows_that_were_compacted_and_vacuumed_unread_force_a_full_run(workspace, tmp_path):
    @incremental()
    @transform.using(rows=Input("/in"), out=Output("/out"))
    def copy(rows, out):
        out.write_table(rows.arrow())

    table = Delta(tmp_path / "table", random.Random(1))
    for operations, mode in [
        ([], "full run, since there is no earlier build"),
        ([table.append, table.compact], "incremental run"),
        ([table.vacuum, table.append], "incremental run"),
        ([table.append, table.compact, table.vacuum], "full run, since the new rows of /in were"),
    ]:
        for operation in [*operations, lambda: None]:
            operation()
            refresh(workspace, Link("/in", table.uri))
        assert workspace.build(copy)[0].mode.startswith(mode)
        assert as_rows(workspace.dataset("/out").arrow()) == as_rows(table.read())


@pytest.mark.slow
def test_other_commands_read_the_table_as_it_is_now_and_never_change_it(project, tmp_path):
    table = Delta(tmp_path / "table", random.Random(0))
    project.link("/in", table.uri)
    table.overwrite()
    files = {file: file.read_bytes() for file in Path(table.uri).rglob("*") if file.is_file()}
    project.export("/in", copy := tmp_path / "copy.parquet")
    assert as_rows(pq.read_table(copy)) == as_rows(table.read())

    for write in (lambda: project.import_file(copy, "/in"), lambda: project.rollback("/in", 1)):
        with pytest.raises(CupolaError, match="/in is read from"):
            write()
    branch = Project(project.repo, "trial")
    with pytest.raises(CupolaError, match="nothing can be appended"):
        branch.import_file(copy, "/in", append=True)
    own = branch.import_file(copy, "/in").version
    assert refresh(branch.workspace, *project.links()).version == own

    assert [each.number for each in CommandProject(project.repo).gc(keep=1).expired] == [1]
    project.move(storage=str(tmp_path / "elsewhere"))
    assert not [*(tmp_path / "elsewhere").rglob("*snappy.parquet")]
    assert {file: file.read_bytes() for file in files} == files


@pytest.mark.parametrize(
    ("uri", "options", "message"),
    [
        ("missing", {}, "There is no table at"),
        ("table/part=a", {}, "can tell which files"),
        ("text", {}, r"Cannot read .*notes\.txt"),
        (".", {}, "overlaps the workspace"),
        ("iceberg://user:hunter2@lake/shop.orders", {}, "belong in PyIceberg's own configuration"),
        ("table", {"overwrite": True}, "only goes with publish"),
        ("table", {"publish": True}, "may hold rows or changes that did not come from /in"),
        ("text", {"publish": True, "overwrite": True}, "is not a Delta table"),
    ],
)
def test_a_bad_link_is_refused_and_not_kept(project, tmp_path, monkeypatch, uri, options, message):
    monkeypatch.chdir(tmp_path)
    write_deltalake(tmp_path / "table", pa.table({"n": [1], "part": ["a"]}), partition_by="part")
    (tmp_path / "text").mkdir()
    (tmp_path / "text" / "notes.txt").write_text("not a table")
    with pytest.raises(CupolaError, match=message) as refusal:
        project.link("/in", uri, **options)
    assert "hunter2" not in str(refusal.value)
    assert project.links() == []
    assert DeltaTable(tmp_path / "table").version() == 0


@pytest.mark.slow
def test_a_replaced_file_is_never_read_as_the_version_that_it_was(project, tmp_path, capsys):
    rows = pa.table({"n": range(100), "y": range(100)}).to_pandas()
    project.workspace.publish("/model", train(rows, label="y"))
    saved(file := tmp_path / "in.parquet", n=[1, 2])
    first, catalog = project.link("/in", file).version, project.workspace.catalog
    begun = unreplaced_batches(catalog, first, catalog.view(first))
    saved(file, n=[2, 1])  # It has the same size and the same footer.
    for read in (
        begun.read_all,
        lambda: project.export("/in@1", tmp_path / "old.csv"),
        lambda: project.score("/model", "/in@1", "/scores"),
        lambda: show("/in@1", project.repo),
    ):
        with pytest.raises(ConflictError, match=r"in\.parquet was replaced"):
            read()
    assert not (tmp_path / "old.csv").exists()

    capsys.readouterr()
    show("/in", project.repo, json=True)
    shown = json.loads(capsys.readouterr().out)
    assert (shown["version"], shown["first_rows"]) == (2, {"n": [2, 1]})


def test_links_come_from_the_workspace_and_from_the_settings_file(project, tmp_path):
    saved(tmp_path / "one.parquet", n=[1])
    project.link("/stored", tmp_path / "one.parquet")
    settings = project.repo / "cupola.toml"
    settings.write_text('[links]\n"/a" = "../one.parquet"\n"/b" = { uri = "out", publish = true }')
    assert [(link.alias, link.uri, link.publish) for link in project.links()] == [
        ("/a", str(tmp_path / "one.parquet"), False),
        ("/b", str(project.repo / "out"), True),
        ("/stored", str(tmp_path / "one.parquet"), False),
    ]
    with pytest.raises(CupolaError, match="Change it there"):
        project.unlink("/a")
    with pytest.raises(CupolaError, match="Both /b and /c would be published"):
        project.link("/c", project.repo / "out", publish=True)
    with pytest.raises(CupolaError, match="whose rows /c would overwrite"):
        project.link("/c", tmp_path / "one.parquet", publish=True, overwrite=True)
    project.unlink("/stored")
    with pytest.raises(NotFoundError, match="is not linked"):
        project.unlink("/stored")
    assert rows_of(project, "/stored") == [{"n": 1}]

    settings.write_text('[links]\n"/b" = { uri = "out", publsh = true }')
    with pytest.raises(CupolaError, match="Did you mean 'publish'"):
        project.links()


def test_a_table_and_its_link_are_kept_in_either_catalog(either_catalog, project, tmp_path):
    for day in (1, 2):
        saved(tmp_path / "events" / f"day={day}" / "a.parquet", x=[day])
        version = project.link("/in", tmp_path / "events").version
    assert (version.transaction, len(project.links())) == ("APPEND", 1)
    assert rows_of(project) == [{"day": 1, "x": 1}, {"day": 2, "x": 2}]
