"""Random histories of a linked table, with its own library's reading as the oracle.

`-m slow --seeds=100` tries twenty histories of each kind.
"""

import random

import pytest

from cupola.links.inputs import refresh
from cupola.links.settings import Link
from outside_tables import Delta, Iceberg, Parquet, as_rows, sql_catalog
from transforms.api import Input, Output, incremental, transform

STEPS = 14
TABLES = {
    "delta": lambda folder, dice, patch: Delta(folder / "my table", dice),
    "mapped delta": lambda folder, dice, patch: Delta(
        folder / "table", dice, **{"delta.columnMapping.mode": "name"}
    ),
    "iceberg": lambda folder, dice, patch: Iceberg(sql_catalog(folder, patch), dice),
    "parquet": lambda folder, dice, patch: Parquet(folder / "my table", dice),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(max(1, metafunc.config.getoption("seeds") // 5)))


def copier(output, **options):
    @incremental(v2_semantics=True)
    @transform.using(rows=Input("/in", **options), out=Output(output))
    def copy(rows, out):
        added, previous, current = (rows.arrow(mode) for mode in ("added", "previous", "current"))
        assert as_rows(current) == sorted(as_rows(added) + as_rows(previous), key=repr)
        out.write_table(added)

    return copy


def caught_up(workspace, job):
    """Build until the job is fresh, and return the modes of its runs."""
    modes = []
    while (result := workspace.build(job)[0]).status == "built":
        modes.append(result.mode)
    return modes


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLES)
def test_no_history_loses_or_doubles_a_row(workspace, tmp_path, monkeypatch, kind, seed):
    dice = random.Random(f"{kind} {seed}")
    table = TABLES[kind](tmp_path, dice, monkeypatch)
    prompt, lagging = copier("/prompt"), copier("/lagging", transaction_limit=1)
    for step in range(STEPS):
        choices = table.HARMLESS + dice.choice([(), table.OTHERS])
        operations = dice.choices(choices, k=dice.randint(1, 3))
        print(step, operations)
        for operation in operations:
            getattr(table, operation)()
        expected = as_rows(table.read())

        before = workspace.catalog.current("/in")
        version = refresh(workspace, Link("/in", table.uri)).version
        assert as_rows(workspace.dataset("/in").arrow()) == expected
        assert version.rows == len(expected)
        modes = caught_up(workspace, prompt)
        assert as_rows(workspace.dataset("/prompt").arrow()) == expected
        if before and before.schema == version.schema and set(operations) <= set(table.HARMLESS):
            assert modes == (["incremental run"] if "append" in operations else [])
        if dice.random() < 0.3:
            caught_up(workspace, lagging)
            assert as_rows(workspace.dataset("/lagging").arrow()) == expected
