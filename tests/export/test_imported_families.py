"""The families that have no tuned network, and are exported as `transformers` implements them."""

import json
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import scorer
from scorer.cli import main
from scorer.export.build import seal
from scorer.export.precision import in_precision
from scorer.model.file import open_model
from scorer.text.inputs import Inputs
from scorer.train.networks import transformer
from scorer.train.networks.pretrained import Pretrained
from scorer.train.networks.transformer import network_for

LENGTH = 200  # This is far beyond the rows that are traced, the window and the buckets.
SPECIAL_IDS = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "cls", "sep")}
FAMILIES = {
    "modernbert": {"local_attention": 64, "classifier_pooling": "mean", **SPECIAL_IDS},
    # This has both the convolution of version 2 and the shared keys of version 3.
    "deberta-v2": {
        "relative_attention": True,
        "position_buckets": 64,
        "pos_att_type": ["p2c", "c2p"],
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "conv_kernel_size": 3,
        "pooler_hidden_size": 32,
    },
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "mpnet": {},
}


@pytest.fixture(scope="module")
def imported(pretrained):
    @cache
    def export(family):
        folder = pretrained(family, length=LENGTH, **FAMILIES[family])
        with pytest.MonkeyPatch.context() as patched:
            if family == "modernbert":  # Its heads then run in groups, as at its real length.
                patched.setattr(transformer, "MAX_SCORES", 3 * LENGTH**2)
            assert main(["export", str(folder), "-o", str(folder / "model.onnx")]) == 0
        return folder / "model.onnx"

    return export


@pytest.fixture(scope="module")
def lowered(imported, texts):
    """Lower the graph of an import, which saves tracing it again. Return both files."""

    @cache
    def lower(family, precision):
        full = imported(family)
        manifest = open_model(full).manifest
        examples = Inputs(manifest.tokenizer, [pa.array(texts)])
        graph = in_precision(onnx.load(full), precision, examples, threads=1)
        path = full.with_name(f"{precision}.onnx")
        path.write_bytes(seal(graph, replace(manifest, precision=precision)))
        return full, path

    return lower


@pytest.fixture(scope="module")
def texts(data):
    sentences = data.invent(60, seed=3)["text"].to_pylist()
    return [" ".join(sentences[:count]) for count in (1, 2, 3, 7, 12, 20, 60)] + ["a <pad> [PAD]"]


def probabilities(model, rows):
    table = model.score(rows, probabilities=True)
    return np.stack([table[f"prob_{label}"] for label in model.labels], 1)


@torch.no_grad()
def original(folder, *columns):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(
        *columns, truncation=True, max_length=LENGTH, padding=True, return_tensors="pt"
    )
    assert batch["input_ids"].shape[1] == LENGTH
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return model(**batch).logits.softmax(1).numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_an_import_equals_the_original_in_any_batch(imported, texts, family):
    path = imported(family)
    model, expected = scorer.load(path), original(path.parent, texts)
    assert expected.std(0).min() > 0.001
    np.testing.assert_allclose(probabilities(model, texts), expected, atol=1e-5)
    alone = np.concatenate([probabilities(model, [text]) for text in texts])
    np.testing.assert_allclose(alone, expected, atol=1e-5)
    pairs = list(zip(texts, texts[::-1], strict=True))
    expected = original(path.parent, texts, texts[::-1])
    np.testing.assert_allclose(probabilities(model, pairs), expected, atol=1e-5)
    assert model.manifest.format_version == 2
    assert str(path.parent).encode() not in model.file.content


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_lower_precision_is_close_and_ignores_neighbours(lowered, texts, family, precision):
    full, model = map(scorer.load, lowered(family, precision))
    together = probabilities(model, texts * 3)[: len(texts)]
    alone = np.concatenate([probabilities(model, [text]) for text in texts])
    np.testing.assert_allclose(together, alone, atol=1e-6, rtol=0)
    assert 1e-7 < abs(together - probabilities(full, texts)).max() < 0.05


def test_long_attention_is_exported_in_groups_of_heads(imported):
    nodes = onnx.load(imported("modernbert")).graph.node
    heads = [item.i for node in nodes for item in node.attribute if item.name == "num_heads"]
    assert sorted(heads) == [1, 1, 3, 3]


def test_layers_that_share_weights_share_them_in_int8(lowered):
    graph = onnx.load(lowered("albert", "int8")[1]).graph
    matrices = [node.input[1] for node in graph.node if node.op_type == "MatMulIntegerToFloat"]
    # Only the first layer reads states that are not normalized, for its queries, keys and values.
    assert (len(matrices), len(set(matrices))) == (1 + 2 * 6, 1 + 6 + 3)


def test_the_graphs_stay_on_cuda(lowered, cuda_placement):
    paths = [path for family in FAMILIES for path in lowered(family, "fp16")]
    done = subprocess.run([*cuda_placement, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_fine_tuning_learns_and_its_checkpoint_stands_alone(pretrained, trained, score, data):
    base = pretrained(
        "modernbert", "AutoModel", 0.02, num_hidden_layers=1, **FAMILIES["modernbert"]
    )
    labels = ("good", "bad", "meh")
    path = trained(f"--recipe=transformer base={base} learning_rate=0.003 epochs=5", labels)
    pq.write_table(data.invent(90, labels, seed=5), "test.parquet")
    assert score("eval", "test.parquet", "-m", path, "--json").json["accuracy"] > 0.9
    assert str(base).encode() not in path.read_bytes()
    base.rename(base.with_name(f"{base.name}-gone"))
    score("export", path.with_suffix(".pt"), "-o", "again.onnx")
    assert scorer.load("again.onnx").manifest.probes == scorer.load(path).manifest.probes


@pytest.mark.parametrize("family", ["bert", *FAMILIES])
def test_a_base_gives_its_token_states_and_can_be_trained(pretrained, family):
    folder = pretrained(family, "AutoModel", **FAMILIES.get(family, {}))
    source = Pretrained(str(folder))
    network = network_for(source.architecture, classes=3, dropout=0.1).eval()
    network.load_state_dict(network.state_dict() | source.load_encoder())
    ids = torch.tensor([[5, 6, 7, 8, 9]], dtype=torch.int32)
    lengths = torch.tensor([3], dtype=torch.int32)
    expected = transformers.AutoModel.from_pretrained(folder)(ids[:, :3].long()).last_hidden_state
    found = network.token_states(ids, lengths)[:, :3]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    network.train()(ids, lengths).square().sum().backward()
    assert next(network.parameters()).grad.abs().max() > 0


@pytest.mark.parametrize(
    ("family", "reason"),
    [("convbert", "padding changes"), ("big_bird", "depend on its batch"), ("bart", "not a text")],
)
def test_a_family_whose_results_cannot_be_reproduced_is_refused(pretrained, score, family, reason):
    if family == "convbert":
        folder = pretrained(family, embedding_size=32, num_hidden_layers=1)
    else:
        folder = Path(family)
        transformers.AutoConfig.for_model(family).save_pretrained(folder)
    assert reason in score("export", folder, "-o", "a.onnx", code=1).err
    assert not Path("a.onnx").exists()


def test_a_stored_configuration_cannot_name_code_to_run(pretrained):
    folder = pretrained("electra")
    unsafe = {
        "attn_implementation": "someone/kernel",
        "_attn_implementation_internal": "someone/kernel",
        "auto_map": {"AutoModelForSequenceClassification": "own.Model"},
    }
    architecture = Pretrained(str(folder)).architecture
    architecture["config"] |= unsafe
    config = network_for(architecture, 2).model.config
    assert config._attn_implementation == "score"
    assert not hasattr(config, "auto_map")


def test_a_missing_path_or_another_tools_model_is_named(score):
    Path("spacy").mkdir()
    Path("other").mkdir()
    Path("other/config.json").write_text(json.dumps({"labels": 2}))
    Path("topics.bin").write_bytes((793712314).to_bytes(4, "little") + bytes(64))
    for name, cause in {
        "models/best/final": "no file or folder models/best/final",
        "missing.onnx": "no file or folder missing.onnx",
        "spacy": "another tool's model",
        "other": "another tool's model",
    }.items():
        assert cause in score("export", name, "-o", "a.onnx", code=1).err
    assert "a fastText model" in score("predict", "a", "-m", "topics.bin", code=1).err


@pytest.mark.parametrize("has_weights", [False, True])
def test_an_adapter_is_refused_even_beside_its_base(pretrained, score, tmp_path, has_weights):
    folder = pretrained() if has_weights else tmp_path
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "merge_and_unload" in score("export", folder, "-o", "a.onnx", code=1).err


def test_a_hub_id_or_folder_given_as_the_model_points_to_export(pretrained, score):
    for name in ("unitary/toxic-bert", pretrained()):
        assert f"`score export {name} -o" in score("predict", "a", "-m", name, code=1).err
    assert "score export" not in score("predict", "a", "-m", "models/a.onnx", code=1).err
