"""The kinds of model, with the settings and precisions that each takes.

Checking options reads this table, so it imports neither NumPy nor PyTorch. The class of each
family's network is in `NETWORKS`, in networks/classifier.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from scorer.errors import UsageError
from scorer.train.recipes.settings import (
    ConvolutionSettings,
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
    # The groups of settings that it takes besides the general ones, and the defaults it overrides.
    settings: tuple[type, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # A lower precision is listed only where it makes scoring faster.
    precisions: tuple[str, ...] = ("fp32",)
    # Whether it has a table of word vectors, which --vectors fills.
    word_vectors: bool = False
    # Whether a word counts only once in a text.
    distinct_words: bool = False

    @property
    def has_vocabulary(self) -> bool:
        """Whether it counts a vocabulary in the training texts."""
        return VocabularySettings in self.settings

    @property
    def has_ngrams(self) -> bool:
        """Whether it is linear in n-grams. Training then chooses among candidate recipes."""
        return NgramSettings in self.settings

    @property
    def is_pretrained(self) -> bool:
        return PretrainedSettings in self.settings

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
# In a cnn model these general settings are the network's, and the n-grams keep their own values.
NETWORK_TRAINING = {
    "ensemble": 1,
    "optimizer": "adam",
    "learning_rate": 0.002,
    "schedule": "constant",
    "epsilon": 1e-8,
    "batch_size": 64,
    "averaging": 1.0,
    "epochs": 50,
    "patience": 2,
}
CNN_DEFAULTS = NETWORK_TRAINING | {
    "embedding": 384,
    "tune_vectors": False,
    "word_dropout": 0.1,
    "dropout": 0.3,
}

FAMILIES = {
    "linear": Family(
        settings=(VocabularySettings, NgramSettings),
    ),
    "multihot": Family(
        settings=NEURAL_SETTINGS,
        defaults=NEURAL_DEFAULTS,
        word_vectors=True,
        distinct_words=True,
    ),
    "sequence": Family(
        settings=(*NEURAL_SETTINGS, SequenceSettings),
        defaults=NEURAL_DEFAULTS,
        precisions=("fp32", "fp16"),
        word_vectors=True,
    ),
    "cnn": Family(
        settings=(
            VocabularySettings,
            NgramSettings,
            PretrainedSettings,
            ConvolutionSettings,
            LayerSettings,
            DropoutSettings,
        ),
        defaults=CNN_DEFAULTS,
        word_vectors=True,
    ),
    "encoder": Family(
        settings=(VocabularySettings, NgramSettings, PretrainedSettings, EncoderSettings),
        precisions=("fp32", "int8"),
    ),
    "transformer": Family(
        settings=(PretrainedSettings, DropoutSettings),
        defaults=TRANSFORMER_DEFAULTS,
        precisions=("fp32", "fp16", "int8"),
    ),
}
