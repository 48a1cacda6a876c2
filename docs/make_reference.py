"""Print docs/commands.md from the commands' own help: `make reference`."""

import os
import subprocess
import sys

from scorer.cli import COMMANDS

print("# Commands\n\n`make reference` generates this page from `--help`.")
for name in COMMANDS:
    command = [sys.executable, "-m", "scorer", name, "--help"]
    text = subprocess.check_output(command, text=True, env=os.environ | {"COLUMNS": "100"})
    print(f"\n## score {name}\n\n```text\n{text}```")
