"""Appends to a table, to raw files, and to files that are kept with their rows."""

import pytest

from cupola import CupolaError, Project
from files_support import saved


@pytest.mark.parametrize(
    ("own", "remedy"),
    [("", "without those flags"), ("raw", "with --raw"), ("keep_files", "--keep-files.*that flag")],
)
def test_an_append_must_be_of_the_datasets_own_form(tmp_path, own, remedy):
    project = Project(tmp_path)

    def append(number, flag):
        file = saved(tmp_path / f"{number}.csv", f"n\n{number}\n")
        return project.import_file(file, "/a", append=True, **({flag: True} if flag else {}))

    for number in (1, 2):
        assert append(number, own).version.number == number
        for other in {"", "raw", "keep_files"} - {own}:
            with pytest.raises(CupolaError, match=f"Cannot append: /a@{number}.*{remedy}"):
                append(9, other)


def test_a_kept_file_that_grew_is_replaced_without_append(tmp_path):
    project = Project(tmp_path)
    project.import_file(saved(tmp_path / "a.csv", "n\n1\n"), "/a", keep_files=True)
    grown = saved(tmp_path / "a.csv", "n\n1\n2\n")
    with pytest.raises(CupolaError, match="To replace the stored copy, import without --append"):
        project.import_file(grown, "/a", append=True, keep_files=True)
