"""Read a Hugging Face model with `transformers`, and put it in score's terms.

No code from a repository is run, and a model that needs some is refused.
"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from scorer.errors import ScoreError, UsageError, first_sentence, listing
from scorer.text.characters import current_characters
from scorer.text.subwords import FIRST, SubwordEncoder
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Base
from scorer.train.networks.transformer import ACTIVATIONS, Architecture, Transformer
from scorer.train.recipes.recipe import Recipe

MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")
MAX_WEIGHT_BYTES = 2**31 - 2**25  # This is ONNX's limit, less room for the manifest.
MIN_LENGTH = 8
RATE_BY_WIDTH = 0.0384  # The default learning rate is this over the width of the model.
# The names of weights in `Transformer`, each with how its name ends in the model types.
NAMES = {
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "types": "token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "query": "self.query|q_lin",
    "key": "self.key|k_lin",
    "value": "self.value|v_lin",
    "merge": "attention.output.dense|out_lin",
    "first_norm": "attention.output.LayerNorm|sa_layer_norm",
    "widen": "intermediate.dense|lin1",
    "narrow": r"\d.output.dense|lin2",
    "second_norm": r"\d.output.LayerNorm|output_layer_norm",
    "pool": "pooler.dense|pre_classifier|classifier.dense",
    "output": "^classifier|classifier.out_proj",
}


class Pretrained:
    """A model on the hub or in a folder. Making one reads only its configuration."""

    def __init__(self, name: str) -> None:
        self.name = name
        # A model file should not tell where its maker keeps things.
        self.public_name = Path(name).resolve().name if Path(name).is_dir() else name
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        with self._explained():
            stored, _ = transformers.PreTrainedConfig.get_config_dict(name)
        if not stored:
            raise self.refusal("it has no config.json")
        if stored.get("auto_map"):
            raise self.refusal("it needs its repository's own code, which score never runs")
        if stored.get("model_type") not in MODEL_TYPES:
            kind = stored.get("model_type")
            raise self.refusal(f"its type is {kind!r}, and score reads {listing(MODEL_TYPES)}")
        with self._explained():
            self.config: Any = transformers.AutoConfig.from_pretrained(
                name, trust_remote_code=False
            )
        self.architecture = _architecture(self.config)
        if stored.get("position_embedding_type", "absolute") != "absolute" or stored.get(
            "is_decoder"
        ):
            raise self.refusal("it is a decoder, or has relative positions")
        if self.architecture.activation not in ACTIVATIONS:
            raise self.refusal(f"its activation is not one of {listing(ACTIVATIONS)}")

    def refusal(self, reason: str, remedy: str = "choose another model") -> ScoreError:
        return ScoreError(f"Cannot use {self.name}, because {reason}; {remedy}.")

    def check_size(self, classes: int, copies: int = 1) -> None:
        with torch.device("meta"):
            network = Transformer(self.architecture, classes)
        size = copies * sum(values.nbytes for values in network.parameters())
        if size > MAX_WEIGHT_BYTES:
            raise self.refusal(f"its weights take {size / 1e9:.1f} GB, over ONNX's limit of 2 GB")

    def load_model(self) -> tuple[Any, dict[str, Tensor]]:
        """Return the original as a classifier, and the weights that it did not have to invent."""
        with self._explained():
            model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                self.name,
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        if report["mismatched_keys"]:
            raise self.refusal("its weights do not have the sizes that config.json gives")
        missing = report["missing_keys"]
        if lacking := [n for n in missing if not _renamed(n).startswith(("pool.", "output."))]:
            raise self.refusal(f"it lacks the weights {listing(sorted(lacking), 3)}")
        stored = model.state_dict().items()
        return model, {_renamed(name): values for name, values in stored if name not in missing}

    def load_tokenizer(self, columns: int, max_length: int | None = None) -> tuple[Any, Tokenizer]:
        """Return the original, and its equal for rows of up to so many columns."""
        with self._explained():
            original: Any = transformers.AutoTokenizer.from_pretrained(
                self.name, trust_remote_code=False
            )
        if original.init_kwargs.get("auto_map") or not original.is_fast:
            raise self.refusal("its tokenizer is not one of the `tokenizers` library's")
        if not len(original.all_special_ids) < len(original) <= self.architecture.vocabulary:
            raise self.refusal("its tokenizer's files are missing, or are another model's")
        definition = json.loads(original.backend_tokenizer.to_str())
        definition |= {"padding": None, "truncation": None}
        encoder = SubwordEncoder(
            current_characters(),
            json.dumps(definition, ensure_ascii=False, separators=(",", ":")),
            self.architecture.vocabulary,
            original.unk_token_id,
            [self._template(original(*texts)) for texts in (["a"], ["a", "a"])],
            original.truncation_side == "left",
        )
        skipped = self.architecture.skipped_id
        limit = self.architecture.positions - (0 if skipped is None else skipped + 1)
        limit = min(limit, int(original.model_max_length), max_length or limit)
        if limit < MIN_LENGTH:
            raise UsageError(f"A transformer's max_length must be at least {MIN_LENGTH}.")
        stream = Stream(list(range(columns)), encoder, limit, original.pad_token_id or 0)
        return original, Tokenizer([stream])

    def _template(self, example: Any) -> list[list[int]]:
        ids, texts = example["input_ids"], example.sequence_ids()
        typed = self.architecture.types > 1 and "token_type_ids" in example
        types = example["token_type_ids"] if typed else [0] * len(ids)
        return [
            [ids[at] if text is None else FIRST - text, types[at]]
            for at, text in enumerate(texts)
            if text is None or text not in texts[:at]
        ]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub, safetensors and torch.load share no narrower class.
            cause = first_sentence(error, 200).partition(". ")[0]
            raise ScoreError(
                f"Cannot read {self.name} ({cause}); give a model's id on the Hugging Face hub, "
                "or a folder that `save_pretrained` wrote."
            ) from error


def load_base(data: Dataset, recipe: Recipe) -> tuple[Base, Recipe]:
    """Return the model to fine-tune, without its output layer, and the recipe to record."""
    source = Pretrained(recipe.base)
    source.check_size(len(data.labels), recipe.ensemble)
    lengths = recipe.max_length
    limit = lengths if isinstance(lengths, int) else sum(lengths)
    _, tokenizer = source.load_tokenizer(len(data.columns), limit)
    _, weights = source.load_model()
    weights = {name: values for name, values in weights.items() if not name.startswith("output.")}
    rate = recipe.learning_rate or RATE_BY_WIDTH / source.architecture.width
    recorded = replace(recipe, base=source.public_name, learning_rate=rate)
    return Base(tokenizer, asdict(source.architecture), weights), recorded


def _architecture(config: Any) -> Architecture:
    distilled = config.model_type == "distilbert"
    return Architecture(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        types=0 if distilled else config.type_vocab_size,
        width=config.hidden_size,
        inner=config.hidden_dim if distilled else config.intermediate_size,
        heads=config.num_attention_heads,
        layers=config.num_hidden_layers,
        epsilon=1e-12 if distilled else config.layer_norm_eps,
        activation=config.activation if distilled else config.hidden_act,
        head_activation="relu" if distilled else "tanh",
        skipped_id=None if config.model_type in ("bert", "distilbert") else config.pad_token_id,
    )


def _renamed(name: str) -> str:
    module, _, kind = name.rpartition(".")
    part = next(ours for ours, theirs in NAMES.items() if re.search(f"({theirs})$", module))
    layer = re.search(r"\.layer\.(\d+)\.", module)
    return f"layers.{layer[1]}.{part}.{kind}" if layer else f"{part}.{kind}"
