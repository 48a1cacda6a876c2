"""The kinds of network. All that differs between them is in one entry of FAMILIES.

An entry gives its functions by name, for `catalog.resolve`, so that reading the table imports
neither NumPy nor PyTorch.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from scorer.errors import UsageError
from scorer.train.recipes.settings import (
    DropoutSettings,
    EncoderSettings,
    GeneralSettings,
    LayerSettings,
    NgramSettings,
    PretrainedSettings,
    SequenceSettings,
    VocabularySettings,
    WordSettings,
)


@dataclass(frozen=True, kw_only=True)
class Family:
    # The groups of settings that it takes besides the general ones, and where its defaults differ.
    settings: tuple[type, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # `streams` builds a tokenizer from the training texts, and `base` loads a pretrained model
    # that brings its own. A family needs one of the two, and may have both.
    streams: str = ""
    base: str = ""
    # The function (tokenizer, classes, recipe, architecture) that returns an untrained Network.
    network: str
    # A lower precision is listed only where it makes scoring faster.
    precisions: tuple[str, ...] = ("fp32",)
    # Whether it has a table of word vectors, which --vectors fills and `score embeddings` reads.
    word_vectors: bool = False
    # The function (settings, data) that lists the recipes to choose from, if training searches.
    candidates: str = ""
    # Whether a word counts only once in a text.
    distinct_words: bool = False

    @property
    def setting_names(self) -> set[str]:
        groups = (GeneralSettings, *self.settings)
        return {"model"} | {item.name for group in groups for item in fields(group)}

    def check_precision(self, name: str, precision: str) -> None:
        if precision not in self.precisions:
            raise UsageError(
                f"{precision} would not make a {name} model faster; leave out --precision."
            )


NEURAL_SETTINGS = (VocabularySettings, WordSettings, LayerSettings, DropoutSettings)
NEURAL_DEFAULTS = {
    "loss": "cross_entropy",
    "optimizer": "adam",
    "learning_rate": 0.003,
    "l2": 0.0,
    "batch_size": 64,
    "averaging": 0.5,
    "patience": 2,
    "refit": False,
    "max_length": 500,
}
TRANSFORMER_DEFAULTS = NEURAL_DEFAULTS | {
    "learning_rate": 0.0,  # `load_base` replaces this with a rate that suits the base's width.
    "schedule": "linear",
    "batch_size": 32,
    "averaging": 0.0,
    "dropout": 0.1,
    "epochs": 3,
    "max_length": 512,
}

FAMILIES = {
    "linear": Family(
        settings=(VocabularySettings, NgramSettings),
        streams="data.vocabulary:ngram_streams",
        network="networks.linear_columns:build_linear",
        candidates="recipes.candidates:linear_candidates",
    ),
    "multihot": Family(
        settings=NEURAL_SETTINGS,
        defaults=NEURAL_DEFAULTS,
        streams="data.vocabulary:word_streams",
        network="networks.neural:build_multihot",
        word_vectors=True,
        distinct_words=True,
    ),
    "sequence": Family(
        settings=(*NEURAL_SETTINGS, SequenceSettings),
        defaults=NEURAL_DEFAULTS,
        streams="data.vocabulary:word_streams",
        network="networks.neural:build_sequence",
        precisions=("fp32", "fp16"),
        word_vectors=True,
    ),
    "encoder": Family(
        settings=(VocabularySettings, NgramSettings, PretrainedSettings, EncoderSettings),
        streams="data.vocabulary:ngram_streams",
        base="networks.sentence_base:load_sentence_base",
        network="networks.encoder:EncoderAndNgrams",
        candidates="recipes.candidates:encoder_candidates",
        precisions=("fp32", "int8"),
    ),
    "transformer": Family(
        settings=(PretrainedSettings, DropoutSettings),
        defaults=TRANSFORMER_DEFAULTS,
        base="networks.pretrained:load_base",
        network="networks.transformer:build_transformer",
        precisions=("fp32", "fp16", "int8"),
    ),
}
