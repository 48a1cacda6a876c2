import os
from pathlib import Path

import pytest

from scorer.errors import UsageError
from scorer.storage import publish
from scorer.storage.permissions import read_permissions
from scorer.storage.places import place_of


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


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("folder", "source", "older", "expected"),
    [
        (0o755, 0o666, None, 0o644),
        (0o755, 0o640, None, 0o640),
        (0o755, 0o600, 0o644, 0o600),
        (0o755, 0o644, 0o600, 0o600),
        (0o700, 0o644, None, 0o600),
        (0o750, 0o644, 0o666, 0o640),
    ],
)
def test_a_file_is_no_wider_than_its_input_from_the_start(folder, source, older, expected):
    Path("in").mkdir(folder)
    for name, mode in {"in/a": source, "out": older}.items():
        if mode:
            Path(name).touch()
            Path(name).chmod(mode)
    with publish.published(Path("out"), inputs=["in/a"]) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == expected
    assert Path("out").stat().st_mode & 0o777 == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
@pytest.mark.usefixtures("usual_umask")
def test_only_the_group_of_the_input_can_read(monkeypatch):
    def publish_as(name):
        with publish.published(Path(name), inputs=["in"]):
            pass
        return Path(name).stat().st_gid, Path(name).stat().st_mode & 0o777

    def refuse(*arguments):
        raise PermissionError

    Path("in").touch(0o640)
    os.chown("in", -1, 4321)
    assert publish_as("member") == (4321, 0o640)
    monkeypatch.setattr(os, "fchown", refuse)
    assert publish_as("stranger") == (os.getegid(), 0o600)


def test_a_pipe_is_written_through_and_stays_a_pipe():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        with publish.published(Path("pipe")) as file:
            file.write(b"rows")
        assert pipe.read() == b"rows"
    assert Path("pipe").is_fifo()


def test_a_url_is_never_taken_for_a_local_folder():
    for use in (place_of, lambda url: publish.published(Path(url))):
        with pytest.raises(UsageError, match="gs://"):
            use("gs://bucket/a.csv")
    assert place_of("s3a://bucket/a").address == "s3://bucket/a"
    assert place_of("file:///data/a%20b").address == "/data/a b"


def test_permissions_that_were_read_earlier_outlast_their_file(usual_umask):
    Path("private").mkdir(mode=0o700)
    Path("private/a.csv").touch()
    limits = read_permissions(["private/a.csv"])
    Path("private/a.csv").unlink()
    for name, mode in {"out": 0o600, "private/out": 0o644}.items():
        with publish.published(Path(name), limits):
            pass
        assert Path(name).stat().st_mode & 0o777 == mode
