"""Tell the user of a setting that has no effect, given the other settings and the options.

It is not an error, because one recipe file or one grid of settings may serve several variants.
"""

import logging
from collections.abc import Iterable

from scorer.train.recipes.recipe import GRADIENT_SETTINGS, Recipe

log = logging.getLogger(__name__)


def warn_of_idle_settings(
    names: Iterable[str],
    recipe: Recipe,
    *,
    columns: int,
    has_vectors: bool = False,
    has_validation: bool = False,
    encoder_teaches: bool = False,
) -> None:
    """`names` are the settings that the user chose. `columns` is 0 if none was named."""
    reasons = _idle_settings(recipe, columns, has_vectors, has_validation)
    if has_vectors and not encoder_teaches:
        reasons["base"] = "with --vectors"
    for name in names:
        if name not in recipe.family.setting_names:
            log.warning("The setting %r does nothing in a %s model.", name, recipe.model)
        elif name in reasons:
            log.warning("The setting %r does nothing %s.", name, reasons[name])
        elif 0 < columns < _values_for_columns(name, recipe):
            log.warning("The setting %r has more values than there are text columns.", name)


def _idle_settings(
    recipe: Recipe, columns: int, has_vectors: bool, has_validation: bool
) -> dict[str, str]:
    """Return the settings that have no effect, each with the reason."""
    is_additive = recipe.attention in ("self", "both") or "attention" in recipe.pooling
    removes_marks = recipe.punctuation != "keep" or recipe.letters_only
    # A linear model starts from zeros, but the network that compares two columns starts at random.
    is_deterministic = recipe.family.has_ngrams and columns == 1 and not recipe.batch_size
    # A cnn model always has vectors, of which it keeps `embedding` principal components.
    is_cnn = recipe.model == "cnn"
    has_own_width = has_vectors and not is_cnn
    rules = [
        (["hidden", "bidirectional"], recipe.cell == "none", "with cell=none"),
        (["attention_size"], not is_additive, "without attention=self or pooling=attention"),
        (["heads"], recipe.attention not in ("multihead", "both"), "without attention=multihead"),
        (["batch_norm"], not recipe.dense, "without dense layers"),
        (["embedding"], has_own_width, "with word vectors, which have their own width"),
        (["tune_vectors"], not (has_vectors or is_cnn), "without word vectors"),
        (["kept_punctuation"], not removes_marks, "with punctuation=keep"),
        (["sentence_length"], not recipe.sentences, "with sentences=0"),
        (["piece_weight"], recipe.max_piece == 1, "with max_piece=1"),
        (["overlap", "lead"], recipe.columns == "shared", "with columns=shared"),
        (["overlap", "lead", "columns"], columns == 1, "with one text column"),
        (["epsilon"], recipe.optimizer == "lbfgs", "with optimizer=lbfgs"),
        (list(GRADIENT_SETTINGS), recipe.optimizer == "sdca", "with optimizer=sdca"),
        (["patience"], recipe.epochs <= recipe.patience, "with so few epochs"),
        (["ensemble"], is_deterministic, "here, because every seed gives the same model"),
        (["validation_share", "refit"], has_validation, "with separate validation rows"),
    ]
    return {name: reason for names, is_idle, reason in rules if is_idle for name in names}


def _values_for_columns(name: str, recipe: Recipe) -> int:
    value = getattr(recipe, name)
    is_by_column = name in ("max_length", "sentences") and isinstance(value, list)
    return len(value) if is_by_column else 1
