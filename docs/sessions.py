"""Run the manual's console sessions, and write their real output into its pages.

    python docs/sessions.py                 # the sessions that need no download
    python docs/sessions.py --downloads DIR # all of them; DIR holds lid.176.ftz

tests/test_manual.py runs the same sessions, and fails if a page shows anything else.

A session is a `console` block, in which each command follows `$ `. One line of `...` may stand
for lines of output that the page leaves out. A command may fail only if `echo $?` comes next.
"""

import argparse
import io
import math
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from scorer.cli import main
from scorer.cli.process import set_environment

DOCS = Path(__file__).resolve().parent
TICKETS = DOCS.parent / "examples" / "tickets"
TUTORIAL = "tutorial.md"
GUIDES = ("routing.md", "jobs.md", "better-models.md", "importing.md")
TUTORIAL_MODEL = "triage.onnx"  # Each guide starts with the tickets and this model.

SESSION = re.compile(r"(<!-- needs a download -->\n)?```console\n(.*?)```", re.DOTALL)
TIMING = re.compile(r"[\d.]+ s \([\d,]+ rows/s\)")
DEVICE = re.compile(r"on cuda(:\d+)?")  # Training takes a GPU if there is one.
NUMBER = re.compile(r"([-+]?\d+(?:\.\d+)?(?:e-\d+)?)")
TOLERANCE = 0.002  # Another kind of CPU rounds differently.
OMITTED = "..."


def refreshed(page: str, downloads: bool = False) -> str:
    """Run a page's sessions in the working folder, and return it with any wrong output replaced."""

    def refresh(block: re.Match[str]) -> str:
        needs_download, session = block.groups()
        if needs_download and not downloads:
            return block[0]
        return block[0].replace(session, _run_session(session))

    return SESSION.sub(refresh, page)


def _run_session(session: str) -> str:
    steps = [step.splitlines() for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
    lines: list[str] = []
    code, failure = 0, ""
    for command, *shown in steps:
        if command == "echo $?":
            code, output = 0, str(code)
        elif code:
            break
        else:
            code, output = _run_command(command)
            failure = f"`{command}` exited with {code}:\n{output}"
        printed = _shortened(output.splitlines(), shown)
        lines += [f"$ {command}", *(shown if agree(shown, printed) else printed)]
    if code:
        raise RuntimeError(failure)
    return "\n".join(lines) + "\n"


def _run_command(command: str) -> tuple[int, str]:
    """Return the exit code, and standard output and error together, as a terminal shows them."""
    program, *arguments = shlex.split(command)
    if program == "score":  # In this process, PyTorch is imported only once.
        output = io.StringIO()
        with redirect_stdout(output), redirect_stderr(output):
            code = main(arguments)
        return code, output.getvalue()
    script = f"exec 2>&1; export LC_ALL=C; {command}"
    done = subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE, encoding="utf-8")
    return done.returncode, done.stdout


def _shortened(printed: list[str], shown: list[str]) -> list[str]:
    """Keep as many lines before and after the omission as the page does."""
    if OMITTED not in shown:
        return printed
    before = shown.index(OMITTED)
    after = len(shown) - before - 1
    return [*printed[:before], OMITTED, *printed[max(before, len(printed) - after) :]]


def agree(shown: list[str], printed: list[str]) -> bool:
    """Whether two outputs are the same, apart from timings, spacing and rounding."""
    first, second = _words_and_numbers(shown), _words_and_numbers(printed)
    if first[::2] != second[::2]:
        return False
    return all(map(_is_close, first[1::2], second[1::2]))


def _is_close(shown: str, printed: str) -> bool:
    """A figure with two decimals may round the other way, which is more than the tolerance."""
    has_two_decimals = len(shown.partition(".")[2]) == 2
    tolerance = TOLERANCE + (0.01 if has_two_decimals else 0)
    return math.isclose(float(shown), float(printed), abs_tol=tolerance)


def _words_and_numbers(lines: list[str]) -> list[str]:
    """Split an output so that every second item is a number."""
    text = "\n".join(" ".join(line.split()) for line in lines)
    return NUMBER.split(DEVICE.sub("on cpu", TIMING.sub("", text)))


def update_pages(downloads: Path | None, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in (TUTORIAL, *names):
            folder = Path(shutil.copytree(TICKETS, Path(scratch, name)))
            if name != TUTORIAL:
                shutil.copy(Path(scratch, TUTORIAL, TUTORIAL_MODEL), folder)
            if downloads:
                shutil.copy(downloads / "lid.176.ftz", folder)
            page = DOCS / name
            with chdir(folder):
                text = refreshed(page.read_text(encoding="utf-8"), downloads is not None)
            page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("guides", nargs="*", default=GUIDES, help="the guides (default: all)")
    parser.add_argument("--downloads", type=Path, metavar="DIR", help="it holds lid.176.ftz")
    options = parser.parse_args()
    set_environment(["run"])
    update_pages(options.downloads, options.guides)
