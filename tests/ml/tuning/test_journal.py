"""A search's journal in a bucket."""

import time

import pytest

from cupola import CupolaError, search
from cupola.data import storage
from cupola.ml.tuning.search.journal import open_journal

pytestmark = pytest.mark.slow
FIRST, SECOND = {"op_code": 0}, {"op_code": 1}


def stored(folder):
    files = [storage.join(folder, file.path) for file in storage.list_files(folder)]
    return [storage.open_input(file).read() for file in files]


def test_a_search_resumes_from_the_longest_copy_and_another_is_refused(bucket):
    def run(trials, high=9):
        return search(abs_x, {"x": range(high)}, trials=trials, where="driver", storage=bucket)

    def abs_x(params):
        return abs(params["x"])

    first = run(3)
    [journal] = stored(bucket)
    with storage.open_output(f"{bucket}/journal-{'f' * 32}.jsonl") as torn:
        torn.write(journal[:-500])
    resumed = run(5)
    assert resumed.trials[:3].equals(first.trials)
    assert resumed.trials["x"].nunique() == 5
    assert len(stored(bucket)) == 1
    with pytest.raises(CupolaError, match="another 'space'"):
        run(5, high=8)


def test_it_is_stored_while_the_search_runs_and_only_one_search_goes_on(bucket):
    def two_at_once():
        with open_journal(bucket) as older:
            older.append_logs([FIRST])
            patience = time.monotonic() + 30
            while [file.size > 0 for file in storage.list_files(bucket)] != [True]:
                assert time.monotonic() < patience
                time.sleep(0.1)
            with open_journal(bucket) as newer:
                newer.append_logs([SECOND])
            older.append_logs([FIRST])

    with pytest.raises(CupolaError, match="Another search is using"):
        two_at_once()
    with open_journal(bucket) as journal:
        assert journal.read_logs(0) == [FIRST, SECOND]


def test_a_store_that_refuses_the_upload_is_reported_and_loses_nothing(bucket, store_proxy):
    def interrupted():
        with open_journal(bucket) as journal:
            store_proxy.fail("refuse")
            journal.append_logs([SECOND])

    with open_journal(bucket) as journal:
        journal.append_logs([FIRST])
    with pytest.raises(storage.StorageError):
        interrupted()
    store_proxy.recover()
    with open_journal(bucket) as journal:
        assert journal.read_logs(0) == [FIRST]
