"""`import --append` adds each row once, or refuses."""

import gzip
import shutil
from dataclasses import replace
from hashlib import sha256
from itertools import count
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from cupola import CupolaError, Workspace
from cupola.catalog.details import VersionDetails
from cupola.data.parquet import read_rows
from cupola.fileio.options import ReadOptions
from cupola.fileio.read import FileReader
from files_support import cupola_command, saved  # noqa: F401

MAY_REPEAT = "may be repeats or new rows.* --force"


@pytest.fixture
def append(cupola, workspace):
    """Append, and return the dataset's numbers."""

    def run(source="in", flags=""):
        cupola(f"import {source} /rows --append {flags}")
        return workspace.dataset("/rows").arrow()["n"].to_pylist()

    return run


def land(name, *numbers):
    return saved(Path(name), "".join(f"{cell}\n" for cell in ("n", *numbers)))


def test_a_growing_folder_adds_only_its_new_files(append, workspace):
    land("in/b.csv", 1, 2)
    assert append("in/b.csv") == [1, 2]
    land("in/a.csv", 3)
    assert append() == [1, 2, 3]
    Path("in/a.csv").rename("in/z.csv")
    Path("in/b.csv").touch()
    assert append() == append("in/z.csv") == [1, 2, 3]
    assert workspace.catalog.current("/rows").number == 2
    Path("in/b.csv").unlink()
    land("in/c.csv", 4)
    assert append() == [1, 2, 3, 4]
    assert append("in/c.csv", "--force") == append() == [1, 2, 3, 4, 4]


def test_equal_files_in_other_partitions_are_each_added(append):
    land("in/day=1/a.csv", 1)
    append()
    shutil.rmtree("in/day=1")
    land("in/day=2/a.csv", 1)
    assert append() == [1, 1]
    land("in/day=2/b.csv", 1)
    with pytest.raises(CupolaError, match=MAY_REPEAT):
        append()
    assert append("in/day=2/a.csv") == [1, 1]


@pytest.mark.parametrize("numbers", [[5, 0], [0, 5], [0]])
def test_a_row_equal_to_that_of_a_removed_file_is_not_dropped(append, numbers):
    land("in/monday.csv", 0)
    append()
    Path("in/monday.csv").unlink()
    land("in/tuesday.csv", *numbers)
    with pytest.raises(CupolaError, match=MAY_REPEAT):
        append()
    assert append("in/tuesday.csv", "--force") == append() == [0, *numbers]


def test_a_name_that_is_used_again_does_not_vouch_for_a_row(append):
    for number in (0, 1):
        append(land("today.csv", number))
    for numbers in ([0], [1, 2]):
        with pytest.raises(CupolaError, match=MAY_REPEAT):
            append(land("today.csv", *numbers))


def test_a_link_may_move_to_a_longer_file(append):
    for size in (1, 2, 3):
        Path("latest.csv").unlink(missing_ok=True)
        Path("latest.csv").symlink_to(land(f"exports/{size}.csv", *range(size)))
        assert append("latest.csv") == list(range(size))


def test_a_file_may_be_moved_or_rotated_and_grow(append):
    land("in/a.csv", 1, 2)
    append()
    Path("in/a.csv").unlink()
    land("done/a.csv", 1, 2, 3)
    assert append("done") == [1, 2, 3]
    land("done/a.csv", 1, 2, 3, 4).rename("done/a1.csv")
    land("done/a.csv", 5)
    assert sorted(append("done")) == [1, 2, 3, 4, 5]


def test_a_cumulative_export_under_a_new_name_is_not_doubled(append):
    append(land("a.csv", *range(20)))
    append(land("b.csv", *range(20, 40)))
    assert append(land("c.csv", *range(42))) == list(range(42))
    assert append(land("d.csv", *range(43))) == list(range(43))
    for numbers in (range(3), [*range(30), 99]):
        with pytest.raises(CupolaError, match=MAY_REPEAT):
            append(land("e.csv", *numbers))
    append(land("few.csv", 100, 101))
    with pytest.raises(CupolaError, match=MAY_REPEAT):
        append(land("more.csv", 100, 101, 102))


def test_an_append_does_not_read_the_whole_history(append, cupola, monkeypatch):
    for number in range(4):
        append(land(f"{number}.csv", number))
    opened = set()

    def spy(file, *args):
        opened.add(file)
        return read_rows(file, *args)

    monkeypatch.setattr("cupola.data.parquet.read_rows", spy)
    cupola(f"import {land('new.csv', 9)} /rows --append")
    assert len(opened) == 2  # The new rows, and those of the append before.


def test_files_that_repeat_rows_by_chance_are_added(append):
    land("in/a.csv", 0, 1, 1, 0)
    append()
    Path("in/a.csv").unlink()
    land("in/b.csv", 1, 0, 0, 1, 0)
    assert append() == [0, 1, 1, 0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("source", ["in", "in/a.csv"])
def test_a_file_may_grow_but_not_change(append, source):
    for numbers in ([1], [1, 1, 2], [1, 1, 2, 3]):
        land("in/a.csv", *numbers)
        assert append(source) == numbers
    for numbers in ([1, 1, 2, 34], [1, 2, 3, 4]):
        land("in/a.csv", *numbers)
        with pytest.raises(CupolaError, match=r"a\.csv has changed since /rows@3 .* --append"):
            append(source)
    saved(Path("in/a.csv"), "n,more\n1,x\n1,x\n2,x\n3,x\n")
    with pytest.raises(CupolaError, match="gained values in 'more'"):
        append(source)


def test_only_a_single_files_name_may_be_used_again(append):
    land("in/today.csv", 1)
    append()
    land("in/today.csv", 2)
    with pytest.raises(CupolaError, match="give it a new name"):
        append()
    assert append("in/today.csv") == append() == [1, 2]


def test_a_folder_that_is_written_again_is_not_doubled(append):
    land("in/part-a.csv", 1, 2, 3)
    append()
    Path("in/part-a.csv").unlink()
    land("in/part-b.csv", 3, 1, 4)
    with pytest.raises(CupolaError, match=r"part-a\.csv have been rewritten"):
        append()


def test_a_new_file_of_a_folder_may_lack_columns(append, workspace):
    saved(Path("in/a.jsonl"), '{"n": 1, "in": {"a": 1, "b": "x"}, "note": "x"}')
    append()
    saved(Path("in/b.jsonl"), '{"n": 2, "in": {"b": "y"}}')
    append()
    last = workspace.dataset("/rows").arrow().to_pylist()[-1]
    assert last == {"n": 2, "in": {"a": None, "b": "y"}, "note": None}


def test_rollbacks_and_branches_have_their_own_history(append, cupola, workspace):
    land("in/a.csv", 1)
    append()
    land("in/b.csv", 2)
    assert append(flags="--branch dev") == [1]
    assert append() == [1, 2]
    cupola("rollback /rows --to 1")
    assert append() == [1, 2]
    land("in/a.csv", 1, 3)
    append(flags="--branch dev")
    assert Workspace(workspace.path, "dev").dataset("/rows").arrow()["n"].to_pylist() == [1, 2, 3]


def test_any_history_of_a_landing_folder_gives_each_row_once(append):
    random, files, delivered = Random(0), {}, set()
    actions = ["add", "add", "grow", "rename", "rotate", "zip", "remove", "compact"] * 3
    for step, action in zip(count(0, 21), random.sample(actions, len(actions))):
        name = random.choice(list(files)) if files else None
        new, fresh = f"in/{random.random()}.csv", list(range(step, step + 20))
        if action == "add" or len(files) < 2:
            files[new] = fresh
        elif action == "grow":
            files[name] = files[name] + fresh
        elif action == "rotate":
            files[new], files[name] = files[name] + [step + 20], fresh
        elif action == "compact":
            files[new] = files.pop(name) + files.pop(random.choice(list(files))) + fresh
        elif action == "remove":
            del files[name]
        else:
            files[new + (".gz" if action == "zip" else "")] = files.pop(name)
        shutil.rmtree("in", ignore_errors=True)
        for name, numbers in files.items():
            if (file := land(name, *numbers)).suffix == ".gz":
                file.write_bytes(gzip.compress(file.read_bytes()))
            delivered.update(numbers)
        assert sorted(append()) == sorted(delivered), (step, action)


def test_files_that_are_held_are_not_opened(append, monkeypatch):
    monkeypatch.setattr("cupola.fileio.appending.tables.is_settled", bool)
    land("in/a.csv", 1)
    append()
    land("in/b.csv", 2)
    opened, open_file = set(), Path.open

    def spy(file, *args, **options):
        opened.add(file.name)
        return open_file(file, *args, **options)

    monkeypatch.setattr(Path, "open", spy)
    assert append() == [1, 2]
    assert opened & {"a.csv", "b.csv"} == {"b.csv"}


def import_as_first_release(workspace, source):
    """It recorded one digest, of the file or of the whole folder, or of a Delta table's log."""
    digest = sha256(source.read_bytes() if source.is_file() else b"folder").hexdigest()
    if logs := sorted(source.glob("_delta_log/*.json")):
        named = [(f"_delta_log/{log.name}", sha256(log.read_bytes()).hexdigest()) for log in logs]
        digest = sha256(ascii([source.name, None, named]).encode()).hexdigest()

    def write(area):
        staged = FileReader(source, ReadOptions()).stage(area)
        return replace(staged, metadata=VersionDetails(source_digest=digest))

    workspace.add_version("/rows", "dataset", write, "APPEND")


def test_imports_that_recorded_no_files_are_not_doubled(append, workspace):
    land("in/b.csv", 1, 2)
    land("in/d.csv", 3)
    import_as_first_release(workspace, Path("in"))
    import_as_first_release(workspace, land("alone.csv", 4, 40))
    assert append() == append("alone.csv") == [1, 2, 3, 4, 40]
    with pytest.raises(CupolaError, match=MAY_REPEAT):
        append(land("other.csv", 3))
    land("in/b.csv", 1, 9, 8, 7)
    with pytest.raises(CupolaError, match="/rows@1 imported have been rewritten"):
        append()
    land("in/b.csv", 1, 2)
    land("in/c.csv", 5)
    assert append() == append("in/d.csv") == [1, 2, 3, 4, 40, 5]
    land("in/b.csv", 1, 2, 6)
    land("alone.csv", 4, 40, 7)
    append()
    assert append("alone.csv") == [1, 2, 3, 4, 40, 5, 6, 7]


def test_files_may_have_grown_since_an_import_that_recorded_none(append, workspace):
    for name, numbers in {"a": [1, 2], "b": [3], "c": [4]}.items():
        land(f"in/{name}.csv", *numbers)
    import_as_first_release(workspace, Path("in"))
    land("in/a.csv", 1, 2, 5)
    land("in/b.csv", 3, 6)
    land("in/d.csv", 7)
    assert append() == [1, 2, 3, 4, 5, 6, 7]
    land("in/b.csv", 3, 6, 8)
    assert append() == [1, 2, 3, 4, 5, 6, 7, 8]


def commit(*numbers, mode="append", **options):
    rows = pa.table({"n": numbers, "p": ["a b%"] * len(numbers)})
    write_deltalake("t", rows, mode=mode, partition_by="p", **options)


def test_a_growing_delta_table_adds_only_its_new_rows(append, cupola):
    commit(1, 2)
    append("t")
    commit(2, 3)
    assert "Left out" not in cupola("import t /rows --append")  # Only the new file was read.
    commit(4)
    DeltaTable("t").optimize.compact()
    assert append("t") == append("t") == [1, 2, 2, 3, 4]
    commit(5, 6)
    DeltaTable("t").optimize.compact()
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert sorted(append("t")) == [1, 2, 2, 3, 4, 5, 6]
    commit(7, 8)
    DeltaTable("t").delete("n = 7")
    assert sorted(append("t")) == [1, 2, 2, 3, 4, 5, 6, 8]
    cupola("rollback /rows --to 1")
    Path("t").rename("moved")
    assert sorted(append("moved")) == [1, 2, 2, 3, 4, 5, 6, 8]


@pytest.mark.parametrize(
    "change",
    [
        lambda: DeltaTable("t").delete("n = 1"),
        lambda: DeltaTable("t").update(new_values={"n": 9}, predicate="n = 1"),
        lambda: commit(7, mode="overwrite"),
        lambda: (shutil.rmtree("t"), commit(2, 3)),
    ],
)
def test_a_delta_table_that_lost_rows_is_refused(append, cupola, change):
    commit(1, 2)
    append("t")
    change()
    with pytest.raises(CupolaError, match="deleted or changed since /rows@1"):
        append("t")
    cupola("import t /rows")
    commit(100)
    assert sorted(append("t")) == sorted(pa.table(DeltaTable("t").scan())["n"].to_pylist())


def test_a_delta_table_with_no_record_is_not_doubled(append, workspace):
    commit(1)
    commit(2)
    import_as_first_release(workspace, Path("t"))
    commit(2, 3)
    assert sorted(append("t")) == [1, 2, 2, 3]
    commit(4, mode="append")
    commit(1, 2, 2, 3, 4, 5, mode="overwrite")
    assert sorted(append("t")) == [1, 2, 2, 3, 4, 5]


def test_a_delta_row_equal_to_that_of_a_removed_file_is_not_dropped(append):
    append(saved(Path("a.csv"), "n,p\n0,a b%\n"))
    Path("a.csv").unlink()
    commit(5, 0)
    with pytest.raises(CupolaError, match=MAY_REPEAT):
        append("t")


def test_a_parquet_file_that_is_written_again_with_more_rows(append):
    for size in (2, 4):
        rows = pa.table({"n": range(size), "x": [float("nan")] * size, "l": [[None]] * size})
        pq.write_table(rows, "a.parquet")
        assert append("a.parquet") == list(range(size))


def test_a_raw_folder_adds_only_its_new_files(cupola, workspace):
    def append(flags=""):
        cupola(f"import in /raw --raw --append {flags}")
        return {path: Path(file).read_text() for path, file in workspace.dataset("/raw").entries}

    saved(Path("in/a"), "A")
    append()
    saved(Path("in/sub/b"), "B")
    assert append() == append() == {"a": "A", "sub/b": "B"}
    Path("in/a").rename("in/renamed")
    saved(Path("in/c"), "C")
    assert append() == {"a": "A", "sub/b": "B", "c": "C"}
    assert [each.transaction for each in workspace.catalog.history()][1:] == ["APPEND", "APPEND"]
    saved(Path("in/c"), "D")
    with pytest.raises(CupolaError, match="'c' already, with other contents"):
        append()
    assert append("--force")["c"] == "D"
    Path("in/c").unlink()
    saved(Path("in/d"), "D")
    with pytest.raises(CupolaError, match="may be a copy or a new file"):
        append()
    assert append("--force")["d"] == "D"
