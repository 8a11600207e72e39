"""A catalog is bound to its storage, and a prefix belongs to one catalog."""

import shutil

import pyarrow as pa
import pytest

from cupola import CupolaError, Workspace
from cupola.catalog.retention import Retention
from cupola.data import storage
from cupola.garbage_collection import collect
from cupola.project.moving import move


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def prefix(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "bucket" else f"{tmp_path}/files"


def put(workspace, number):
    return workspace.write("/rows", pa.table({"n": [number]}).to_reader())


def expire(workspace):
    return collect(workspace, Retention(newest=1), (), dry_run=False)


def value(workspace):
    return workspace.dataset("/rows").arrow()["n"][0].as_py()


def test_a_catalog_opens_only_with_its_own_storage(tmp_path, prefix, either_catalog):
    early = Workspace(tmp_path / "w")
    assert early.catalog.heads() == {}
    put(Workspace(tmp_path / "w", storage=f"{prefix}/"), 1)
    for wrong in (early, Workspace(tmp_path / "w", storage=f"{prefix}-other")):
        for use in (value, expire, lambda workspace: put(workspace, 2)):
            with pytest.raises(CupolaError, match=f"keeps its files in {prefix}, .* Set CUPOLA_ST"):
                use(wrong)
    assert storage.list_files(f"{prefix}-other") == []
    assert value(Workspace(tmp_path / "w", storage=prefix)) == 1
    assert not (tmp_path / "w/data").exists()


def test_a_local_workspace_is_not_rebound_by_a_setting(tmp_path):
    put(Workspace(tmp_path / "w"), 1)
    with pytest.raises(CupolaError, match="Unset CUPOLA_STORAGE, or move them"):
        put(Workspace(tmp_path / "w", storage=f"{tmp_path}/files"), 2)
    with pytest.raises(CupolaError, match="or an absolute path"):
        Workspace(tmp_path / "w", storage="bucket/prefix")
    assert value(Workspace(tmp_path / "w", storage=f"{tmp_path}/w")) == 1


def test_a_second_catalog_or_a_copy_neither_writes_nor_deletes(tmp_path, prefix):
    def opened(name):
        return Workspace(tmp_path / name, storage=prefix)

    with opened("second").catalog.database.writing():
        pass
    put(opened("first"), 1)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (tmp_path / "first").rename(tmp_path / "renamed")
    put(opened("renamed"), 2)
    before = storage.list_files(prefix)
    for name in ("second", "new"):
        with pytest.raises(CupolaError, match="belongs to another catalog"):
            put(opened(name), 3)
    assert not opened("new").catalog.database.exists()
    assert expire(opened("second")).size == 0
    with pytest.raises(CupolaError, match="belongs to another catalog"):
        move(tmp_path / "second", prefix, None, True, pytest.fail)
    for change in (expire, lambda workspace: put(workspace, 3)):
        with pytest.raises(CupolaError, match="belongs to another copy of this catalog"):
            change(opened("copy"))
    assert (value(opened("copy")), storage.list_files(prefix)) == (1, before)

    move(tmp_path / "copy", None, None, True, pytest.fail)
    put(opened("copy"), 3)
    with pytest.raises(CupolaError, match="belongs to another copy"):
        expire(opened("renamed"))
    assert [str(version) for version in expire(opened("copy")).expired] == ["/rows@1"]
    assert [value(opened(name)) for name in ("renamed", "copy")] == [2, 3]

    storage.delete(storage.join(prefix, "catalog.json"))
    with pytest.raises(CupolaError, match=r"catalog\.json is missing"):
        put(opened("copy"), 4)


@pytest.mark.slow
def test_wrong_credentials_bind_nothing(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-key")
    with pytest.raises(CupolaError, match="denied access"):
        put(Workspace(tmp_path, storage=bucket), 1)
    put(Workspace(tmp_path), 2)
    assert value(Workspace(tmp_path)) == 2
