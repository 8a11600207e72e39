"""Which dataset each name in Foundry's shrinkwrap file means."""

import pytest
import yaml

from cupola import CupolaError
from cupola.catalog.shrinkwrap import Shrinkwrap

NONE = "/deprecated-field"


def read(folder, *mappings):
    entries = [dict(zip(("alias", "rid", "path"), each, strict=False)) for each in mappings]
    (folder / "transforms-shrinkwrap.yml").write_text(yaml.safe_dump({"mappings": entries}))
    return Shrinkwrap(folder)


@pytest.mark.parametrize(
    ("mappings", "stored_as"),
    [
        (
            [
                ("ri.1", "ri.1", NONE),
                ("/a", "ri.1", NONE),
                ("/b", "ri.1", NONE),
                ("/c", "ri.2", NONE),
                ("ri.3", "ri.3", NONE),
            ],
            {"ri.1": "/a", "/a": "/a", "/b": "/a", "ri.2": "/c", "ri.3": "ri.3", NONE: NONE},
        ),
        ([("/only", "ri.1", NONE)], {"ri.1": "/only", NONE: NONE}),
        # Earlier releases stored the next three under the same names.
        ([("/old", "ri.1", "/new"), ("/x", "ri.1", "/y")], {"/old": "/new", "/y": "/new"}),
        ([("ri.1", "ri.1"), ("/a", "ri.1")], {"/a": "ri.1"}),
        ([("/a", None, "/p"), ("/b", "ri.1", "/p")], {"/a": "/p", "ri.1": "/p"}),
        ([("/a", "ri.1", "/same"), ("/b", "ri.2", "/same")], {"ri.1": "/a", "ri.2": "/b"}),
        ([("/a", "ri.1", "/b"), ("/b", "ri.2", "/c")], {"/a": "/a", "/b": "/c", "ri.1": "/a"}),
    ],
)
def test_names_are_joined_by_rid_and_by_nothing_else(tmp_path, mappings, stored_as):
    names = read(tmp_path, *mappings)
    assert {name: names.path_of(name) for name in stored_as} == stored_as
    assert all(names.path_of(name) == name for name in stored_as.values())
    assert all(names.rids[names.path_of(alias)] == rid for alias, rid, *_ in mappings if rid)


@pytest.mark.parametrize(
    ("mappings", "cause"),
    [
        ([("/a", "ri.1", NONE), ("/a", "ri.2", NONE)], "/a is the name of two datasets"),
        ([(7, "ri.1")], "as text"),
        ([()], "needs an alias"),
    ],
)
def test_a_file_that_makes_no_sense_is_refused(tmp_path, mappings, cause):
    with pytest.raises(CupolaError, match=cause):
        read(tmp_path, *mappings)
