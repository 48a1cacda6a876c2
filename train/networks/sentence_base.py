"""Load a pretrained model as a sentence encoder, and use it in the way that it was trained for."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from scorer.errors import UsageError
from scorer.text.subwords import FIRST, SubwordEncoder
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Base
from scorer.train.networks.pretrained import USUAL_POSITIONS, Pretrained
from scorer.train.networks.sentences import Embedder, SentenceEncoder
from scorer.train.recipes.recipe import Recipe

POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
PROMPT_NAMES = ("classification", "Classification")
# The E5 models are trained with this prefix, but their files do not say so.
E5_NAME, E5_PREFIX = re.compile(r"(^|[/_-])e5-(small|base|large)", re.IGNORECASE), "query:"


def load_sentence_base(data: Dataset, recipe: Recipe) -> tuple[Base, Recipe]:
    return load_sentence_encoder(len(data.columns), recipe)


def load_sentence_encoder(columns: int, recipe: Recipe) -> tuple[Base, Recipe]:
    """Return the frozen encoder, and the recipe with all that the base has decided."""
    source = Pretrained(recipe.base)
    source.check_size(classes=2)
    pooling = _pooling(source) if recipe.encoder_pooling == "auto" else recipe.encoder_pooling
    prefix = _prefix(source) if recipe.prefix == "auto" else recipe.prefix
    own_length = _stored(source, "sentence_bert_config.json").get("max_seq_length")
    lengths = recipe.max_length
    length = min(
        lengths if isinstance(lengths, int) else max(lengths), own_length or USUAL_POSITIONS
    )
    original, tokenizer = source.load_tokenizer(columns, length)
    prefix_ids = original(prefix.strip(), add_special_tokens=False)["input_ids"]
    stream = _with_prefix(tokenizer.streams[0], prefix_ids)

    encoder = SentenceEncoder(source.architecture, pooling)
    transformer = encoder.transformer
    transformer.load_state_dict(transformer.state_dict() | source.load_encoder())
    recorded = replace(recipe, base=source.public_name, encoder_pooling=pooling, prefix=prefix)
    base = Base(Tokenizer([], embedded=stream), source.architecture, {}, Embedder(encoder))
    return base, recorded


def _stored(source: Pretrained, name: str) -> Any:
    """Read one of the files that `sentence-transformers` keeps beside a model, if it is there."""
    with source.explained():
        path = cached_file(
            source.name,
            name,
            _raise_exceptions_for_missing_entries=False,
        )
        return json.loads(Path(path).read_text(encoding="utf-8")) if path else {}


def _pooling(source: Pretrained) -> Any:
    modules = _stored(source, "modules.json")
    folders = [module["path"] for module in modules if module["type"].endswith("Pooling")]
    if not folders:
        return "mean"
    stored = _stored(source, f"{folders[0]}/config.json")
    flags = [name.removeprefix("pooling_mode_") for name, on in stored.items() if on is True]
    modes = [POOLING_FLAGS.get(flag, flag) for flag in flags if flag != "include_prompt"]
    mode = stored.get("pooling_mode") or "+".join(modes)
    if mode not in POOLING_FLAGS.values():
        remedy = "choose one with --set encoder_pooling=mean, cls or max"
        raise source.refusal(f"score does not have its pooling, {mode!r}", remedy)
    return mode


def _prefix(source: Pretrained) -> str:
    stored = _stored(source, "config_sentence_transformers.json")
    prompts = stored.get("prompts") or {}
    for name in (*PROMPT_NAMES, stored.get("default_prompt_name")):
        if prompts.get(name):
            return str(prompts[name])
    return E5_PREFIX if E5_NAME.search(source.public_name) else ""


def _with_prefix(stream: Stream, ids: list[int]) -> Stream:
    """Put the prefix in the template, where it costs scoring nothing and is never cut off."""
    encoder = stream.encoder
    assert isinstance(encoder, SubwordEncoder)
    single, pair = encoder.templates
    at = [entry for entry, _ in single].index(FIRST)
    single = [*single[:at], *((entry, 0) for entry in ids), *single[at:]]
    if len(single) > stream.max_length:
        raise UsageError("The prefix leaves no room for a text; shorten it, or raise max_length.")
    return replace(stream, encoder=replace(encoder, templates=(single, pair)))
