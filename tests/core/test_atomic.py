import pytest

from cupola.core.atomic import atomic_write, write_durably


def test_a_file_is_replaced_and_no_draft_is_left(tmp_path):
    file = tmp_path / "new" / "notes.txt"
    write_durably(file, "old")
    write_durably(file, "new")
    assert file.read_text() == "new"
    assert list(file.parent.iterdir()) == [file]


def test_a_folder_appears_only_when_it_is_complete(tmp_path):
    target = tmp_path / "model"
    with atomic_write(target) as draft:
        (draft / "inner").mkdir(parents=True)
        (draft / "inner" / "weights").write_text("1")
        assert not target.exists()
    assert (target / "inner" / "weights").read_text() == "1"
    assert list(tmp_path.iterdir()) == [target]


def test_a_failed_write_leaves_the_target_as_it_was(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("old")
    with pytest.raises(UnicodeEncodeError):
        write_durably(file, "\ud800")
    assert file.read_text() == "old"
    assert list(tmp_path.iterdir()) == [file]
