import json

import pyarrow as pa
import pytest
from sqlalchemy import select

from cupola.catalog.details import ABSENT, JobDetails, VersionDetails
from cupola.catalog.records import JobRecord
from cupola.catalog.tables import jobs, versions
from cupola.core.errors import CupolaError
from cupola.workspace import Workspace

JOB = {
    "semantic_version": 0,
    "v2_semantics": False,
    "inputs": {"rows": 3},
    "pins": {"/model": "champion"},
    "snapshot_inputs": [],
    "dropped_inputs": {},
    "stamps_versions": False,
    "parameters": {"on": None},
    "markings": [],
    "checks": [{"dataset": "/a", "name": "n", "on_error": "FAIL", "passed": True, "evidence": ""}],
    "notes": ["a note"],
}


@pytest.mark.parametrize(
    ("record", "stored"),
    [
        (JobDetails, JOB),
        (JobDetails, JOB | {"semantic_version": None}),
        (VersionDetails, {}),
        (VersionDetails, {"adapter": "A", "metrics": {}, "registered_name": "a"}),
        (VersionDetails, {"same_as": 1, "rolled_back_to": 2, "source": "digest"}),
        (VersionDetails, {"column_descriptions": {"a": "b"}, "column_typeclasses": {"a": []}}),
        (VersionDetails, {"import": {"source": "in", "files": []}, "stat_keys": {"a": "b"}}),
    ],
)
def test_a_record_keeps_its_keys_and_gains_a_format_number(record, stored):
    assert json.loads(json.dumps(record.from_json(stored).to_json())) == stored | {"format": 1}


def test_absent_keys_keep_their_meaning():
    details = JobDetails.from_json({})
    assert (details.semantic_version, details.snapshot_inputs) == (ABSENT, ABSENT)
    assert (details.v2_semantics, details.stamps_versions) == (True, False)
    assert not details.to_json().keys() & {"semantic_version", "snapshot_inputs"}


@pytest.mark.parametrize("table", [jobs, versions], ids=str)
def test_the_catalog_refuses_a_record_of_a_newer_format(tmp_path, table):
    workspace = Workspace(tmp_path)
    version = workspace.add_version(
        "/rows",
        "dataset",
        lambda area: area.write_arrow(pa.table({"n": [1]}).to_reader()),
        job=lambda: JobRecord("make", "never built", {}, [], {}, 0.0, []),
    )
    with workspace.catalog.database.writing() as connection:
        assert connection.scalar(select(table.c.details))["format"] == 1
        connection.execute(table.update().values(details={"format": 2}))
    with pytest.raises(CupolaError, match=r"format version 2.*Upgrade Cupola"):
        workspace.catalog.job(workspace.catalog.version_by_id(version.id).job_id)
