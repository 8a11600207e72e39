"""Which job a thread works for."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from cupola import CupolaError
from cupola.core.job_context import current_job, is_audited, running_job, unaudited


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_thread_that_a_job_starts_belongs_to_it():
    with running_job() as job:
        on_a_new_thread(lambda: current_job().record_read("/rows", "added"))
        assert job.has_read_only_added_rows
        with unaudited():
            assert current_job() is job
            assert (is_audited(), on_a_new_thread(is_audited)) == (False, True)
        assert is_audited()
    assert current_job() is on_a_new_thread(current_job) is None


def test_jobs_on_two_threads_stay_apart_and_a_third_thread_is_not_guessed():
    both = Barrier(2, timeout=30)

    def run(_):
        with running_job() as job:
            both.wait()
            with pytest.raises(CupolaError, match="Several jobs"):
                on_a_new_thread(current_job)
            found = current_job()
            both.wait()
        return found is job

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == [True, True]
