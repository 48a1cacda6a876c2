import os
import re
import shutil
import subprocess
import sys
from pathlib import Path


def without_figures(text):
    """Timings differ on every run, and the last digits of a figure between kinds of CPU."""
    return re.sub(r"[\d,]+ rows/s|\d+\.\d+(e-\d+)?|\b[01]\b|cuda(:\d+)?|cpu", "#", text).split()


def test_the_tutorial_s_commands_print_what_it_shows(data):
    shutil.copytree(data.root / "examples" / "tickets", ".", dirs_exist_ok=True)
    page = (data.root / "docs" / "tutorial.md").read_text()
    sessions = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    steps = [step.partition("\n") for step in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]]
    assert len(steps) > 8
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, _, shown in steps:
        done = subprocess.run(
            ["sh", "-c", f"exec 2>&1; {command}"],
            capture_output=True,
            text=True,
            env=os.environ | {"PATH": path, "LC_ALL": "C.UTF-8"},
        )
        assert done.returncode == 0, done.stdout
        assert without_figures(done.stdout) == without_figures(shown), command
