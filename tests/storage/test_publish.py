import os
from pathlib import Path

import pytest

from scorer.storage import publish


def test_a_failure_of_the_background_sync_is_not_lost(monkeypatch):
    failures = [OSError(5, "Input/output error")]

    def sync(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(publish, "SYNC_BYTES", 4)
    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="Input/output"), publish.published(Path("out")) as file:
        file.write(b"enough")
    assert list(Path().iterdir()) == []
