"""An edited model file or checkpoint gives a clear error or a working model."""

import base64
import json
import random
import tarfile
import zlib
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnx
import pytest

import scorer
from scorer.model.file import CHECKSUM_KEY, MANIFEST_KEY, checksum, parse_model
from scorer.model.manifest import Manifest

pytestmark = pytest.mark.kernels

ARCHIVE = Path(__file__).parents[1] / "released" / "format1.tar.xz"
FAMILIES = ["linear", "linear-pair", "multihot", "sequence-pair", "imported-int8"]
TEXTS = ["The film was great. It isn't \ufdfa café!", "zq " * 700, "", "x"]
ODD_VALUES = [None, -1, 0, 1, 2**40, 1.5, float("nan"), True, "", "x y", [], [7], {}, {"a": 1}]
MISSING = object()
EDITS_OF_A_FIELD = 1  # Up to 4 can be tried; one keeps the test quick.


class Editor:
    """Changes one field of a released model's manifest, and mends the checksum."""

    def __init__(self, family):
        with tarfile.open(ARCHIVE) as archive:
            self.model = onnx.load_from_string(archive.extractfile(f"./{family}.onnx").read())
        self.text = next(p.value for p in self.model.metadata_props if p.key == MANIFEST_KEY)

    def edited(self, path, value):
        manifest = json.loads(self.text)
        parent = reduce(getitem, path[:-1], manifest)
        if value is MISSING:
            del parent[path[-1]]
        else:
            parent[path[-1]] = value
        return manifest

    def load(self, path, value):
        text = json.dumps(self.edited(path, value))
        digest = checksum(self.model.graph.SerializeToString(), text.encode())
        onnx.helper.set_model_props(self.model, {MANIFEST_KEY: text, CHECKSUM_KEY: digest})
        return scorer.Model(parse_model("edited.onnx", self.model.SerializeToString()), "cpu", 1)


def fields_of(value, path=()):
    """Yield every field, with the first item of a list standing for the rest."""
    if path:
        yield path, value
    if isinstance(value, dict) and path[-1:] != ("orthography",):
        for key, item in value.items():
            yield from fields_of(item, (*path, key))
    elif isinstance(value, list) and value:
        yield from fields_of(value[0], (*path, 0))


def packed(data):
    return base64.b64encode(zlib.compress(data)).decode()


def mutations(value, chance):
    """Return values of other types, and values of the same type that are a little wrong."""
    found = [MISSING, *chance.sample(ODD_VALUES, 2)]
    if isinstance(value, bool):
        return [*found, not value]
    if isinstance(value, int | float):
        return [*found, -1, 0, value + 1, 2**40]
    if isinstance(value, list):
        return [*found, value + value[:1]]
    if isinstance(value, str) and value.startswith("eA"):
        data = zlib.decompress(base64.b64decode(value))
        noise = chance.randbytes(len(data))
        return [*found, *map(packed, [data[8:], data + data[:8], noise, bytes(len(data))])]
    return [*found, f"{value} a,b,c,d \ud800", f"a,b,c,d {value}"]


@pytest.mark.parametrize("family", FAMILIES)
def test_no_edit_of_a_field_gives_a_crash_or_a_traceback(family):
    editor, chance = Editor(family), random.Random(family)
    for path, original in fields_of(json.loads(editor.text)):
        for value in chance.sample(mutations(original, chance), EDITS_OF_A_FIELD):
            with suppress(scorer.ScoreError):
                model = editor.load(path, value)
                pairs = len(model.manifest.columns) == 2
                rows = list(zip(TEXTS, reversed(TEXTS), strict=True)) if pairs else TEXTS
                assert np.isfinite(model.score(rows)["confidence"].drop_null()).all(), path
                assert model.batch_bytes >= 0, path


STREAM = ("tokenizer", "streams", 0)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ((*STREAM, "max_length"), -1, "max_length"),
        ((*STREAM, "pad_id"), 9999, "pad_id"),
        ((*STREAM, "encoder", "pieces"), packed(bytes(2**22)), "more than"),
        ((*STREAM, "encoder", "characters", "folded"), packed(bytes(2**23)), "more than"),
        (("labels", "values"), [0, 1, 2], "labels"),
        (("labels", "values"), ["a", "b"], "labels.type"),
        (("recipe", "ensemble"), 0, "recipe.ensemble"),
        (("training", "class_rows"), [1], "class_rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_fault(path, value, cause):
    editor = Editor("linear")
    with pytest.raises(scorer.ScoreError, match=cause):
        editor.load(path, value)
    with pytest.raises(ValueError, match=cause):  # A checkpoint's manifest is read like this.
        Manifest.from_json(editor.edited(path, value))


def test_a_vocabulary_must_fit_the_table_in_the_graph():
    words = " ".join(f"w{number}" for number in range(999))
    with pytest.raises(scorer.ScoreError, match="larger than the graph's table"):
        Editor("linear").load((*STREAM, "encoder", "words"), words)


def test_the_vocabulary_of_a_checkpoint_is_checked_as_it_is_read():
    manifest = Editor("linear").edited((*STREAM, "encoder", "words"), "good good")
    with pytest.raises(ValueError, match="repeated entries"):
        Manifest.from_json(manifest | {"probes": {}})
