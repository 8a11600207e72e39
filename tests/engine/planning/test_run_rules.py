"""The rules that choose between fresh and stale, and between an incremental and a full run.

Each case is a history, written as steps, in a catalog whose versions have no files on disk.
"""

from types import SimpleNamespace
from uuid import uuid4

import pyarrow as pa
import pytest

from cupola import CupolaError, Workspace
from cupola.catalog.commit import commit
from cupola.catalog.details import JobDetails
from cupola.catalog.promotion import roll_back
from cupola.catalog.records import Change, JobRecord, Staged, StoredFile
from cupola.data.schema import Schema
from cupola.engine.planning.incremental import plan_incremental_run
from cupola.engine.planning.plan import Job
from cupola.engine.planning.staleness import why_stale
from transforms.api import Input, Output, incremental, transform

SCHEMA = Schema.from_arrow(pa.schema({"n": pa.int64()}))


def declared(reads="/in", writes=("/out",), limit=None, **rules):
    outputs = {alias[1:]: Output(alias) for alias in writes}
    rows = Input(reads, transaction_limit=limit)
    return incremental(**rules)(transform(rows=rows, **outputs)(lambda **_: None))


class History:
    """Plays steps such as `put`, `append` and `build` on /in, or with `put:/x` on another path."""

    def __init__(self, folder, steps):
        self.catalog, self.rows = Workspace(folder).catalog, 0
        for step in steps.split():
            name, *arguments = step.split(":")
            getattr(self, name)(*arguments)

    def put(self, alias="/in"):
        commit(self.catalog, [self._change(alias)])

    def append(self, alias="/in"):
        commit(self.catalog, [self._change(alias, "APPEND", uuid4().hex)])

    def append_nothing(self):
        nothing = Staged(uuid4().hex, (), SCHEMA, transaction="APPEND")
        commit(self.catalog, [Change("/in", "dataset", self.catalog.current("/in"), nothing)])

    def rewrite_file(self):
        commit(self.catalog, [self._change("/in", "APPEND")])

    def roll_back(self, number):
        roll_back(self.catalog, self.catalog.version("/in", number))

    def build(self, *outputs, writes=True):
        read = self.catalog.version("/in")
        details = JobDetails(
            semantic_version=1, v2_semantics=False, inputs={"rows": read.id}, snapshot_inputs=()
        )
        changes = [self._change(alias) for alias in outputs or ["/out"]]
        if not writes:
            changes = [Change(c.alias, c.kind, c.expected, None) for c in changes]
        commit(self.catalog, changes, JobRecord("job", "", {}, [], {}, 0, [read], details))

    def abort(self):
        self.build(writes=False)

    def state_for(self, transform):
        inputs = {name: self.catalog.version(p.alias) for name, p in transform.inputs.items()}
        return inputs, self.catalog.heads([p.alias for p in transform.outputs.values()])

    def _change(self, alias, transaction="SNAPSHOT", path="first"):
        self.rows += 1  # No two versions then look alike.
        files = (StoredFile(path, self.rows, self.rows, None),)
        staged = Staged(uuid4().hex, files, SCHEMA, transaction=transaction)
        return Change(alias, "dataset", self.catalog.current(alias), staged)


def planned(folder, steps, **declaration):
    history, transform = History(folder, steps), declared(**declaration)
    return plan_incremental_run(transform, *history.state_for(transform), history.catalog)


BOTH = {"writes": ("/out", "/more")}


@pytest.mark.parametrize(
    ("steps", "declaration", "why_full"),
    [
        ("put", {}, "there is no earlier build"),
        ("put build append append", {}, None),
        ("put build put", {}, "/in was replaced"),
        ("put build put", {"snapshot_inputs": ["rows"]}, None),
        ("put build rewrite_file append", {}, "files of /in were changed"),
        ("put rewrite_file build append", {}, None),
        ("put append build roll_back:1", {}, "/in was replaced"),
        ("put build put roll_back:1 append", {}, None),
        ("put build append put:/out", {}, "an output was written outside a build"),
        ("put build append", {"semantic_version": 2}, "semantic_version changed"),
        ("put build append", {"v2_semantics": True}, "v2_semantics was turned on"),
        ("put build append", BOTH, "/more is a new output"),
        ("put build append build:/more", BOTH, "its outputs were last written from different"),
        ("put build put:/other", {"reads": "/other"}, "it reads /other in place of /in"),
        ("put build put", {"require_incremental": True, "semantic_version": 2}, "semantic_version"),
    ],
)
def test_a_run_is_full_only_where_going_on_would_be_wrong(tmp_path, steps, declaration, why_full):
    run = planned(tmp_path, steps, **declaration)
    assert run.why_full.startswith(why_full) if why_full else run.why_full is None
    assert not (why_full and run.seen)


def test_require_incremental_refuses_a_full_run_that_was_not_asked_for(tmp_path):
    with pytest.raises(CupolaError, match="require_incremental is set, and /in was replaced"):
        planned(tmp_path, "put build put", require_incremental=True)


@pytest.mark.parametrize(
    ("steps", "limit", "reads_up_to"),
    [
        ("put append append", 2, 2),
        ("put build append append append", 2, 3),
        ("put build append", 5, 2),
        ("put build append rewrite_file append", 1, 3),
        ("put build append roll_back:2 append append", 2, 4),
    ],
)
def test_a_transaction_limit_ends_the_batch(tmp_path, steps, limit, reads_up_to):
    assert planned(tmp_path, steps, limit=limit).inputs["rows"].number == reads_up_to


@pytest.mark.parametrize(
    ("steps", "declaration", "edits", "reason"),
    [
        ("put", {}, "", "never built"),
        ("put build", {}, "", None),
        ("put build append", {}, "", "/in is now at version 2"),
        ("put build append_nothing", {}, "", None),
        ("put build append_nothing", {"snapshot_inputs": ["rows"]}, "", "/in is now at version 2"),
        ("put build abort append_nothing", {}, "", "/in is now at version 2"),
        ("put build put roll_back:1", {}, "", None),
        ("put build put:/out", {}, "", "/out was written outside a build"),
        ("put build", BOTH, "", "/more was never built"),
        ("put build build:/more", BOTH, "", "its outputs come from different jobs"),
        ("put build append", {}, "a", "a changed; /in is now at version 2"),
        ("put build append", {}, "a b c d", "a changed; b changed; c changed; 2 more"),
    ],
)
def test_a_job_is_stale_for_a_stated_reason(tmp_path, steps, declaration, edits, reason):
    history, transform = History(tmp_path, steps), declared(**declaration)
    logic = SimpleNamespace(changes_since=lambda fingerprint: edits.split())
    job = Job(transform, None, logic, is_target=True, parameters={})
    assert why_stale(job, *history.state_for(transform), history.catalog) == reason
