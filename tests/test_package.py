import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

HEAVY = (
    "torch",
    "onnx",
    "onnxscript",
    "nltk",
    "pandas",
    "scipy",
    "ray",
    "xlsxwriter",
    "tokenizers",
    "transformers",
)


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_is_whole_and_scores_without_extras_or_a_writable_folder(data):
    ignored = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    shutil.copytree(data.root, "source", ignore=ignored)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source")
    [wheel] = Path("dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [p for top in ("scorer", "train", "export") for p in Path("source", top).rglob("*.*")]
    expected = {
        "scorer/" + p.relative_to("source").as_posix().removeprefix("scorer/") for p in files
    }
    assert names == expected

    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    modules = [name[:-3].replace("/", ".") for name in sorted(names) if name.endswith(".py")]
    script = f"import {', '.join(modules)}; print(scorer.train.loop.__file__)"
    assert "/site/" in python("-c", script, env=environment)

    # A file in the way blocks a cache folder even for root.
    for folder in [Path("site/scorer"), *Path("site/scorer").glob("*/")]:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        if folder.name != "__pycache__":
            (folder / "__pycache__").touch()
    Path("home").touch()
    for name in HEAVY:
        Path("site", f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(Path("home").resolve()))
    environment["NUMBA_OPT"] = "0"  # Every kernel is compiled afresh, for only seven rows.
    shutil.copy(data.root / "examples" / "reviews.csv", "in.csv")
    summary = python("-m", "scorer", "run", "in.csv", "-o", "o.parquet", "--json", env=environment)
    assert json.loads(summary)["classes"] == {"neg": 3, "pos": 4}
    training = [sys.executable, "-m", "scorer", "export", "a.pt", "-o", "a.onnx"]
    done = subprocess.run(training, env=environment, capture_output=True, text=True)
    assert (done.returncode, "pip install '.[train]'" in done.stderr) == (1, True)
