import time
from itertools import count

import pytest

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
