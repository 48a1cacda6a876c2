"""Runs on links, devices, URLs, and private or closed files."""

import os
from pathlib import Path

import pytest

import scorer


def test_all_that_a_run_writes_is_as_private_as_its_input(run, write):
    write("private/a.csv", 1, extra="2,too,many\n")
    Path("private/a.csv").chmod(0o600)
    run("private/a.csv", "new/a.csv", bad_rows="new/bad.txt")
    written = [path for path in Path("new").rglob("*") if path.is_file() and path.name != "lock"]
    assert [path.stat().st_mode & 0o777 for path in written] == [0o600] * 5


def test_rows_go_through_devices(run, write, capfd):
    write("a.csv", 1, extra="2,too,many\n")
    assert run("a.csv", "/dev/stdout", bad_rows="/dev/null").bad_rows == 1
    assert "1,a great film,pos" in capfd.readouterr().out


@pytest.mark.parametrize("output", ["dbfs:/mnt/scored", "s3:/bucket/scored"])
def test_a_url_with_one_slash_makes_no_local_folder(tree, score, output):
    assert "URL" in score("run", "in", "-m", "sentiment", "-o", output, code=2).err
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_a_closed_folder_in_the_output_does_not_stop_a_run(tree, nightly, monkeypatch):
    Path("out/lost+found").mkdir(parents=True)
    scandir, access = os.scandir, os.access

    def guarded(folder):  # Modes would not stop the root user.
        if str(folder).endswith("lost+found"):
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    monkeypatch.setattr(
        os, "access", lambda path, *a: "lost+" not in str(path) and access(path, *a)
    )
    nightly("--prune")
    assert Path("out/_SUCCESS").exists()


@pytest.mark.parametrize("source", ["in", "in/**/*.csv", ["in/current", "in/dt=1", "in/dt=2"]])
def test_links_and_loops_among_the_inputs_add_no_rows(run, source):
    links = {"current": "dt=1", "dt=1/up": "..", "dt=2/again": ".", "0.csv": "dt=2/a.csv"}
    for name, target in links.items():
        Path("in", name).symlink_to(target)
    run(source)
    assert sorted(map(str, Path("out").rglob("*.csv"))) == ["out/dt=1/a.csv", "out/dt=2/a.csv"]


@pytest.mark.parametrize("source", ["in", ".", "in/dt=1", "in/*/*.csv"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_not_read_as_plain_files(run, write, source, log, kind):
    write(f"in/{log}")
    with pytest.raises(scorer.ScoreError, match=kind):
        run(source)
