import errno
import threading
from contextlib import closing
from pathlib import Path

import pytest

from scorer.storage.appending import Appender, Piece


def call(work):
    return work()


def test_pieces_keep_their_order_whichever_is_ready_first():
    second_is_ready = threading.Event()

    def piece(data):
        return Piece(len(data), lambda offset: output.write_at(data, offset) or offset)

    def first():
        assert second_is_ready.wait(30)
        return piece(b"first,")

    def second():
        second_is_ready.set()
        return piece(b"second,")

    with Path("out").open("wb") as file, closing(Appender(file, 2, call)) as output:
        offsets = [output.append(first), output.append(second)]
        output.write(b"third")
        output.finish()
    assert [offset.result() for offset in offsets] == [0, 6]
    assert Path("out").read_bytes() == b"first,second,third"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("stage", ["prepare", "write"])
def test_a_piece_that_fails_fails_the_file(threads, stage):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left")

    def write_all():
        output.append(fail if stage == "prepare" else lambda: Piece(1, fail))
        for _ in range(20):
            output.write(b"more")
        output.finish()

    with (
        Path("out").open("wb") as file,
        closing(Appender(file, threads, call)) as output,
        pytest.raises(OSError, match="No space left"),
    ):
        write_all()
