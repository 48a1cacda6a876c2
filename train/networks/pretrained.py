"""Read a Hugging Face model with `transformers`, as score's network and tokenizer.

No code from a repository is run, and a model that needs some is refused.
"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub
import msgspec
import tokenizers
import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from torch import Tensor
from transformers.utils import find_adapter_config_file

from scorer.errors import ScoreError, UsageError, first_sentence, listing
from scorer.model.file import could_be_hub_id
from scorer.model.schema import BertSizes
from scorer.text.characters import current_characters
from scorer.text.subwords import FIRST, SubwordEncoder, Template
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Base
from scorer.train.networks.automodel import AutoTransformer, network_settings, safe_settings
from scorer.train.networks.bert import ACTIVATIONS
from scorer.train.networks.transformer import network_for
from scorer.train.recipes.recipe import Recipe

# These families run as `Bert`, which is faster than their own implementation.
BERT_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")
MAX_WEIGHT_BYTES = 2**31 - 2**25  # This is ONNX's limit, less room for the manifest.
MIN_LENGTH = 8
USUAL_POSITIONS = 512  # A model whose configuration sets no limit gets this one.
# With up to this many rows, the head reads the mean of the token states. More rows give enough
# steps to learn the model's usual head from a random start.
PROBED_ROWS = 10_000
RATE_BY_WIDTH = 0.0384  # The default learning rate is RATE_BY_WIDTH / width.
# For each module of `Bert`, a pattern for the end of its name in Hugging Face's models.
WEIGHT_NAMES = {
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
        # This name goes into the model file, which must not reveal its author's folders.
        self.public_name = Path(name).resolve().name if Path(name).is_dir() else name
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        self._check_location()
        with self.explained():
            stored, _ = transformers.PreTrainedConfig.get_config_dict(name)
        self._check_kind(stored)
        with self.explained():
            self.config: Any = transformers.AutoConfig.for_model(**safe_settings(stored))
        self._check_encoder()
        with self.explained():
            self.architecture = _architecture(self.config)

    def _check_location(self) -> None:
        """An id on the hub is `name` or `owner/name`, so anything else was meant as a path."""
        path = Path(self.name)
        if path.is_file():
            raise self.refusal("it is a file", "give the folder that `save_pretrained` wrote")
        if not path.exists() and not could_be_hub_id(self.name):
            raise ScoreError(f"There is no file or folder {self.name}; check the name.")
        with self.explained():
            is_adapter = find_adapter_config_file(self.name)
        if is_adapter:
            raise self.refusal(
                "it holds a PEFT adapter, such as LoRA, and not a whole model",
                "merge it with `merge_and_unload`, and give a new folder that holds the result",
            )
        if path.is_dir() and not (path / "config.json").is_file():
            raise self.refusal(
                "it has no config.json, so it is incomplete or is another tool's model",
                "give a folder that `save_pretrained` wrote",
            )

    def _check_kind(self, stored: dict[str, Any]) -> None:
        kind = stored.get("model_type")
        if stored.get("auto_map"):
            raise self.refusal("it needs its repository's own code, which score never runs")
        if not isinstance(kind, str):
            raise self.refusal("it names no model_type, so it is another tool's model")
        if kind not in transformers.CONFIG_MAPPING:
            raise self.refusal(
                f"`transformers` {transformers.__version__} does not know its type, {kind!r}",
                "upgrade `transformers`, or choose another model",
            )
        if stored.get("quantization_config"):
            raise self.refusal("its weights are quantized", "give the model that it was made from")

    def _check_encoder(self) -> None:
        config, kind = self.config, type(self.config)
        only_generates = (
            kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            and kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING
        )
        has_decoder = getattr(config, "is_decoder", False) or config.is_encoder_decoder
        can_classify = kind in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        if only_generates or has_decoder or config.sub_configs or not can_classify:
            raise self.refusal(f"its type is {config.model_type!r}, and it is not a text encoder")
        # BigBird switches to full attention for good on its first short row. Every export check has
        # such a row, so the check would not test the sparse attention.
        if getattr(config, "attention_type", None) == "block_sparse":
            raise self.refusal("its sparse attention makes a row's result depend on its batch")
        # `transformers` 5 would load such a model, but would ignore this setting.
        if str(getattr(config, "position_embedding_type", "")).startswith("relative_key"):
            raise self.refusal("it has a kind of relative positions that `transformers` dropped")

    def refusal(self, reason: str, remedy: str = "choose another model") -> ScoreError:
        return ScoreError(f"Cannot use {self.name}, because {reason}; {remedy}.")

    def find_file(self, name: str) -> Path | None:
        """Return one of the model's files, or None if the model is known not to have it."""
        if Path(self.name).is_dir():
            path = Path(self.name, name)
            return path if path.is_file() else None
        with self.explained():
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, name))
            except RemoteEntryNotFoundError:
                return None
            except LocalEntryNotFoundError as error:
                # A mirror's 404 lacks the header by which the client knows a missing file.
                response = getattr(error.__cause__, "response", None)
                if response is not None and response.status_code == HTTPStatus.NOT_FOUND:
                    return None
                # The cache gives a marker, and not None, if the hub once said that there is none.
                if huggingface_hub.try_to_load_from_cache(self.name, name) is not None:
                    return None
        raise self.refusal(
            f"the hub cannot be reached to ask for its {name}, on which its results may depend",
            "run this once with the hub in reach, or give a folder that has all the model's files",
        )

    def read_json(self, name: str) -> Any:
        """Read one of the model's JSON files. One that it does not have counts as empty."""
        path = self.find_file(name)
        with self.explained():
            return json.loads(path.read_bytes()) if path else {}

    def check_size(self, classes: int, copies: int = 1) -> None:
        with self.explained(), torch.device("meta"):
            network = network_for(self.architecture, classes)
        size = copies * sum(values.nbytes for values in network.parameters())
        if size > MAX_WEIGHT_BYTES:
            raise self.refusal(f"its weights take {size / 1e9:.1f} GB, over ONNX's limit of 2 GB")

    def load_model(self) -> tuple[Any, dict[str, Tensor]]:
        """Return the original as a classifier, and those of its weights that its files supplied.

        The weights have the names that they have in score's network.
        """
        with self.explained():
            model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                self.name,
                config=self.config,
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        if report["mismatched_keys"]:
            raise self.refusal("its weights do not have the sizes that config.json gives")
        missing = report["missing_keys"]
        encoder = f"{model.base_model_prefix}."
        lacking = [name for name in missing if name.startswith(encoder) and ".pooler" not in name]
        if lacking:
            raise self.refusal(f"it lacks the weights {listing(sorted(lacking), 3)}")
        rename = "model.{}".format if "config" in self.architecture else _renamed
        stored = model.state_dict().items()
        return model, {rename(name): values for name, values in stored if name not in missing}

    def load_encoder(self) -> dict[str, Tensor]:
        """Return the weights without the output layer, whose size depends on the classes."""
        with torch.device("meta"):
            two, three = (network_for(self.architecture, n).state_dict() for n in (2, 3))
        _, weights = self.load_model()
        return {name: weights[name] for name in weights if two[name].shape == three[name].shape}

    def load_tokenizer(
        self,
        columns: int,
        max_length: int | None = None,
        *,
        own_length: int | None = None,
        lower_case: bool = False,
        prefix: str = "",
    ) -> tuple[Any, Tokenizer]:
        """Return Hugging Face's tokenizer, and an equal one of score's for `columns` texts.

        `own_length` replaces the tokenizer's limit on tokens, and `max_length` can only lower it.
        """
        self.find_file("tokenizer_config.json")  # Offline, `transformers` would take its defaults.
        with self.explained():
            original: Any = transformers.AutoTokenizer.from_pretrained(
                self.name, trust_remote_code=False
            )
        if original.init_kwargs.get("auto_map") or not original.is_fast:
            raise self.refusal("its tokenizer is not one of the `tokenizers` library's")
        if not len(original.all_special_ids) < len(original) <= self.architecture["vocabulary"]:
            raise self.refusal("its tokenizer's files are missing, or are another model's")
        if lower_case:
            _add_lower_casing(original.backend_tokenizer)
        encoder = SubwordEncoder(
            current_characters(),
            self._definition(original),
            self.architecture["vocabulary"],
            original.unk_token_id,
            (self._template(original("a")), self._template(original("a", "a"))),
            keep_end=original.truncation_side == "left",
            prefix=prefix,
        )
        skipped = self.architecture.get("skipped_id")
        limit = self.architecture["positions"] - (0 if skipped is None else skipped + 1)
        limit = min(limit, int(own_length or original.model_max_length), max_length or limit)
        if limit < MIN_LENGTH:
            raise UsageError(f"A transformer's max_length must be at least {MIN_LENGTH}.")
        if len(original(prefix)["input_ids"]) >= limit:
            raise UsageError(
                "The prefix leaves no room for a text; shorten it, or raise max_length."
            )
        stream = Stream(list(range(columns)), encoder, limit, original.pad_token_id or 0)
        return original, Tokenizer([stream])

    def _definition(self, original: Any) -> str:
        """Return a tokenizer.json that splits texts as `original` does."""
        with self.explained():
            definition = json.loads(original.backend_tokenizer.to_str())
        definition |= {"padding": None, "truncation": None}
        if original.split_special_tokens:
            # The file has no such setting, but it splits a token that it does not list.
            kept = [token for token in definition["added_tokens"] if not token["special"]]
            definition["added_tokens"] = kept
            reloaded = tokenizers.Tokenizer.from_str(json.dumps(definition))
            if any(reloaded.token_to_id(token["content"]) != token["id"] for token in kept):
                raise self.refusal("split_special_tokens would renumber its other added tokens")
        return json.dumps(definition, ensure_ascii=False, separators=(",", ":"))

    def _template(self, example: Any) -> Template:
        """Find from an encoded example where the tokenizer puts special tokens and each text."""
        ids, texts = example["input_ids"], example.sequence_ids()
        typed = self.architecture["types"] > 1 and "token_type_ids" in example
        types = example["token_type_ids"] if typed else [0] * len(ids)
        return [
            (ids[at] if text is None else FIRST - text, types[at])
            for at, text in enumerate(texts)
            if text is None or text not in texts[:at]
        ]

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub, safetensors and torch.load share no narrower class.
            cause = first_sentence(error, 200).partition(". ")[0]
            if isinstance(error, OSError) and not Path(self.name).exists():
                problem = f"There is no folder {self.name}, and the hub did not supply it"
            else:
                problem = f"Cannot read {self.name}"
            raise ScoreError(
                f"{problem} ({cause}); give a model's id on the Hugging Face hub, "
                "or a folder that `save_pretrained` wrote."
            ) from error


def load_base(data: Dataset, recipe: Recipe) -> tuple[Base, Recipe]:
    """Return the model to fine-tune, without its output layer, and the recipe to record."""
    source = Pretrained(recipe.base)
    source.check_size(len(data.labels), recipe.ensemble)
    lengths = recipe.max_length
    limit = lengths if isinstance(lengths, int) else sum(lengths)
    _, tokenizer = source.load_tokenizer(len(data.columns), limit)
    rate = recipe.learning_rate or RATE_BY_WIDTH / source.architecture["width"]
    recorded = replace(recipe, base=source.public_name, learning_rate=rate)
    architecture, weights = source.architecture, source.load_encoder()
    if len(data.everything) <= PROBED_ROWS:
        architecture = architecture | {"pooling": "mean"}
        weights = {f"encoder.{name}": values for name, values in weights.items()}
    return Base(tokenizer, architecture, weights), recorded


def _add_lower_casing(tokenizer: Any) -> None:
    steps = [tokenizers.normalizers.Lowercase()]
    if tokenizer.normalizer is not None:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)


def _architecture(config: Any) -> dict[str, Any]:
    """Describe the network for a manifest: as `Bert`'s sizes, or by its configuration."""
    if config.model_type in BERT_TYPES:
        sizes = _bert_sizes(config)
        if sizes.activation in ACTIVATIONS:
            return dict(msgspec.to_builtins(sizes))
    settings = network_settings(json.loads(config.to_json_string(use_diff=False)))
    with torch.device("meta"):
        network = AutoTransformer(settings, classes=2)
    return {
        "vocabulary": config.vocab_size,
        "positions": network.positions or USUAL_POSITIONS,
        "types": getattr(config, "type_vocab_size", 0),
        "width": config.hidden_size,
        "layers": config.num_hidden_layers,
        "config": settings,
    }


def _bert_sizes(config: Any) -> BertSizes:
    distilled = config.model_type == "distilbert"
    return BertSizes(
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
    part = next(ours for ours, theirs in WEIGHT_NAMES.items() if re.search(f"({theirs})$", module))
    layer = re.search(r"\.layer\.(\d+)\.", module)
    return f"layers.{layer[1]}.{part}.{kind}" if layer else f"{part}.{kind}"
