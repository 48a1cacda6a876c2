import subprocess
import sys

import pytest

# A child dies with an item in hand, in a program that never learns how its children ended.
CARELESS = """
import os, signal
from scorer.compute.forking import forked_map
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
list(forked_map(lambda item: os._exit(1) if item == 3 else item, range(6), 2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_lost_result_is_an_error_even_without_exit_codes():
    done = subprocess.run([sys.executable, "-c", CARELESS], capture_output=True, timeout=60)
    assert done.stderr.strip().endswith(b"WorkerDied")
