from datetime import UTC, datetime, timedelta

import pytest

from cupola.catalog.details import VersionDetails
from cupola.catalog.records import Version
from cupola.catalog.retention import HeadIds, Retention, VersionGraph, needed_versions

ONE = Retention(newest=1)
TRANSACTIONS = {"S": "SNAPSHOT", "A": "APPEND", "U": "UPDATE", "R": "ROLLBACK"}


def version(n, transaction="S", alias="/rows", branch="master", job=None, days=0, expired=False):
    """Its id and its number are both `n`."""
    kind = "model" if alias == "/model" else "dataset"
    created = (datetime.now(UTC) - timedelta(days=days)).isoformat()
    place = n, alias, alias, kind, n, branch, TRANSACTIONS[transaction], f"folder{n}"
    return Version(*place, None, None, VersionDetails(), job, created, expired)


def needed(versions, heads, retention=ONE, parents=None, inputs=None, **more):
    parents = {each.id: each.id - 1 or None for each in versions} | (parents or {})
    graph = VersionGraph(versions, [HeadIds(*head) for head in heads], parents, inputs or {})
    return sorted(needed_versions(graph, retention, **more))


@pytest.mark.parametrize(
    ("retention", "kept"),
    [
        (Retention(), [1, 2, 3, 4]),
        (Retention(newest=2), [3, 4]),
        (Retention(newest=9), [1, 2, 3, 4]),
        (Retention(age=timedelta(days=25)), [2, 3, 4]),
        (Retention(age=timedelta()), [4]),
        (Retention(1, timedelta(days=15)), [3, 4]),
        (Retention(3, timedelta(days=5)), [2, 3, 4]),
    ],
)
def test_a_version_goes_only_if_every_rule_lets_it(retention, kept):
    history = [version(n, days=40 - 10 * n) for n in (1, 2, 3, 4)]
    assert needed(history, [(4,)], retention) == kept


@pytest.mark.parametrize(
    ("transactions", "parents", "kept"),
    [
        ("SSS", {}, [3]),
        ("SAA", {}, [1, 2, 3]),
        ("SASU", {}, [3, 4]),
        ("SASR", {4: 2}, [1, 2, 4]),
        ("SSRSRA", {3: 1, 5: 3}, [1, 3, 5, 6]),
    ],
)
def test_a_version_needs_the_transactions_that_it_is_made_of(transactions, parents, kept):
    history = [version(n, letter) for n, letter in enumerate(transactions, start=1)]
    assert needed(history, [(len(history),)], parents=parents) == kept


@pytest.mark.parametrize(
    ("champion", "more", "kept"),
    [
        (None, {}, [3, 6]),
        (4, {}, [1, 3, 4, 6]),
        (None, {"pins": {("/model", 5), ("/other", 4)}}, [2, 3, 5, 6]),
        (None, {"in_use": [4]}, [1, 3, 4, 6]),
        (None, {"in_use": [2]}, [2, 3, 6]),
    ],
)
def test_a_kept_model_needs_its_training_data(champion, more, kept):
    history = [*map(version, (1, 2, 3)), *(version(n, alias="/model", job=n) for n in (4, 5, 6))]
    heads, inputs = [(3,), (6, champion, 6)], {4: [1], 5: [2], 6: [3]}
    assert needed(history, heads, inputs=inputs, **more) == kept


def test_only_the_last_job_and_the_current_versions_job_keep_their_inputs():
    history = [*map(version, (1, 2, 3, 4)), *(version(n, alias="/out", job=n) for n in (5, 6))]
    inputs = {5: [1], 6: [2], 7: [3]}  # The last job added no version.
    assert needed(history, [(4,), (6, None, 7)], inputs=inputs, in_use=[5]) == [2, 3, 4, 5, 6]


def test_each_branch_has_its_own_newest_and_keeps_what_it_forked_from():
    history = [version(1), version(2), version(3, "A", branch="trial"), version(4)]
    assert needed(history, [(4,), (3,)], parents={3: 1}) == [1, 3, 4]


def test_an_expired_version_is_not_needed_and_needs_nothing():
    history = [version(1), version(2, "A", expired=True), version(3)]
    assert needed(history, [(3,)], Retention(newest=2)) == [3]
