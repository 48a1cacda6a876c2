from pathlib import Path

import pytest

from scorer.tables.parquet import copying, thrift
from scorer.tables.parquet.footer import encode_footer


@pytest.fixture(params=["copied", "encoded"])
def either_writer(request, monkeypatch):
    if request.param == "encoded":
        monkeypatch.setattr(copying, "MAX_HELD_VALUES", 0)


@pytest.fixture
def edit_footer():
    """Rewrite the footer of in.parquet with a function that changes it in place."""

    def edit(change):
        content = Path("in.parquet").read_bytes()
        start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        footer, _ = thrift.decode_at(content, start)
        change(footer)
        Path("in.parquet").write_bytes(content[:start] + encode_footer(footer))

    return edit
