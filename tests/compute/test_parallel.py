import time
from itertools import count
from threading import Thread

import pytest

from scorer.compute import parallel
from scorer.compute.parallel import ordered_map


def test_results_keep_their_order_and_reading_stays_close():
    drawn = count()

    def work(item):
        time.sleep(0.002 * (item % 3))
        return item

    results = ordered_map(work, drawn, 3)
    assert [next(results) for _ in range(30)] == list(range(30))
    results.close()
    assert next(drawn) <= 30 + 7


@pytest.mark.parametrize("threads", [1, 3])
def test_no_failure_passes_for_the_end(threads):
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(abs, (1 / n for n in (1, 0, 1)), threads))
    with pytest.raises(RuntimeError):
        list(ordered_map(next, [iter([1]), iter([]), iter([1])], threads))


def test_no_thread_is_left_waiting_when_an_earlier_task_is_cancelled(monkeypatch):
    threads = []

    class LosingPool:
        """Drops the second task, as a shutdown can while a worker is taking the third."""

        def __init__(self, workers):
            self.submitted = count()

        def submit(self, task, *arguments):
            if next(self.submitted) != 1:
                threads.append(Thread(target=task, args=arguments, daemon=True))
                threads[-1].start()

        def shutdown(self, **options):
            pass

    monkeypatch.setattr(parallel, "ThreadPoolExecutor", LosingPool)
    results = ordered_map(abs, count(), 2)
    assert next(results) == 0
    results.close()
    for thread in threads:
        thread.join(5)
    assert not any(thread.is_alive() for thread in threads)
