import threading

import pytest

from ckptcodec.core import parallel

LARGE = parallel.WORTH_A_THREAD


def test_results_keep_their_order_and_a_giant_gets_threads_of_its_own():
    found = parallel.parallel_map(lambda *given: given, "abcd", [LARGE, 1, 99 * LARGE, LARGE], 4)
    assert found == [("a", 1), ("b", 1), ("c", 4), ("d", 1)]


def test_large_jobs_run_at_the_same_time():
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(parallel.parallel_map(lambda *_: meeting.wait(), "abc", [LARGE] * 3, 3)) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("failure", [IndexError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", range(4))
def test_a_failure_is_raised_once_every_thread_has_stopped(failure, failing):
    def job(item, threads):
        if item == failing:
            raise failure

    before = threading.active_count()
    with pytest.raises(failure):
        parallel.parallel_map(job, range(4), [1, LARGE, LARGE, LARGE], 3)
    assert threading.active_count() == before
