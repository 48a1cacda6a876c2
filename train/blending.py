"""Train the cnn recipe: fit the n-gram model and a network separately, and then weight their sum.

Trained together, the n-grams would soon fit the rows and leave the network nothing to learn from.
"""

import logging
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.evaluation.figures import FIGURES
from scorer.labelled.splitting import Rows
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.train.data.dataset import Dataset
from scorer.train.data.lexicon import Lexicon, network_vocabulary
from scorer.train.data.preparation import (
    Base,
    PreparedSplit,
    TrainingPlan,
    encode_split,
    plan_training,
)
from scorer.train.data.vocabulary import Corpora, commonest_words
from scorer.train.data.word_sources import from_encoder, from_files
from scorer.train.families import FAMILIES, NETWORK_TRAINING
from scorer.train.networks.convolution import ConvolutionAndNgrams, blended
from scorer.train.recipes.recipe import Recipe, make_recipe
from scorer.train.recipes.settings import MAX_LENGTH
from scorer.train.search import Chosen, best_trial, calibrated
from scorer.train.tasks.task import TrainingTask
from scorer.train.trials import Ensemble, fit_ensemble, median_epochs

log = logging.getLogger(__name__)

NGRAM_SETTINGS = FAMILIES["linear"].setting_names - {"model", *NETWORK_TRAINING}
SHARE_STEPS = 10  # The network's share is a multiple of 1 / SHARE_STEPS.
# The network's share has a normal prior around a half with this standard deviation, so that a few
# validation rows cannot silence either part by chance.
SHARE_SPREAD = 0.25


def search_blend(
    data: Dataset,
    settings: Mapping[str, Any],
    vector_files: Sequence[str],
    device: torch.device,
    lexicon: Lexicon | None = None,
    encoder: Base | None = None,
) -> Chosen:
    """Choose the n-grams as the default recipe does, add a network, and validate their sum.

    A student passes the `lexicon` for its n-grams, and the `encoder` that its teacher has loaded.
    """
    # The vectors come first, so that a wrong base or file is refused before any training.
    recipe, stream, vectors = _network_inputs(
        data, make_recipe(settings), vector_files, encoder, device
    )
    ngram_settings = {name: value for name, value in settings.items() if name in NGRAM_SETTINGS}
    plan = plan_training(data, ngram_settings, lexicon=lexicon)
    ngrams, comparison = best_trial(plan, device)
    ngrams_alone = calibrated(plan, ngrams, comparison)
    recipe = replace(recipe, **{name: getattr(ngrams.recipe, name) for name in NGRAM_SETTINGS})

    def fit_networks(
        rows: Rows, held_out: Rows | None, device: torch.device, epochs: Sequence[int] = ()
    ) -> Ensemble:
        split = _network_split(plan, recipe, stream, vectors, rows, held_out)
        level = logging.DEBUG if held_out and len(data.splits) > 1 else logging.INFO
        ensemble = fit_ensemble(split, data, device, epochs, level)
        for network in ensemble.members:
            network.finalize()
        return ensemble

    log.info("Now the convolutional network, which knows %s words.", f"{len(vectors) - 2:,}")
    by_split = [fit_networks(rows, held_out, device) for rows, held_out in data.splits]
    network_scores = torch.cat([_validation_scores(ensemble) for ensemble in by_split], 1)
    epochs = median_epochs(by_split)
    share, balance = choose_balance(
        data.task, ngrams.scores, network_scores.sum(0), ngrams.targets, ngrams.weights
    )

    def joined(fitted_ngrams: Ensemble, networks: Ensemble) -> Ensemble:
        [linear] = fitted_ngrams.members
        blend = ConvolutionAndNgrams(linear, networks.members, balance, len(data.columns))
        tokenizer = replace(fitted_ngrams.split.tokenizer, embedded=stream)
        split = fitted_ngrams.split._replace(recipe=recipe, tokenizer=tokenizer)
        return Ensemble(split, [blend], networks.histories)

    def refit(device: torch.device) -> Ensemble:
        networks = fit_networks(data.everything, None, device, epochs)
        log.info("Now the n-grams.")
        return joined(ngrams_alone.refit(device), networks)

    trial = ngrams._replace(
        first=joined(ngrams.first, by_split[0]),
        epochs=epochs,
        scores=blended(ngrams.scores, list(network_scores), balance),
    )
    figure = ngrams_alone.figures[data.headline]
    record = comparison | {"network_share": share, f"ngrams_{data.headline}": figure}
    chosen = calibrated(plan, trial, record)
    log.info(
        "The network has a share of %.0f%%. Validation %s is %s with it, and %s without.",
        100 * share,
        FIGURES[data.headline].phrase,
        chosen.written_headline,
        ngrams_alone.written_headline,
    )
    return chosen._replace(refit=refit)


def _network_inputs(
    data: Dataset,
    recipe: Recipe,
    vector_files: Sequence[str],
    encoder: Base | None,
    device: torch.device,
) -> tuple[Recipe, Stream, Array]:
    """Return the recipe with `base` and `embedding` set, the network's stream, and its vectors."""
    corpora = Corpora(data.everything)
    counts = corpora.together(corpora.columns).word_counts
    used = commonest_words(counts, recipe.min_count, recipe.network_words)
    if vector_files:
        entries, embed = from_files(vector_files, used, recipe.network_words, recipe.seed)
        recipe = replace(recipe, base="")
    else:
        # This module needs `transformers`, which is an optional extra.
        from scorer.train.networks.sentence_base import load_sentence_encoder

        loaded, completed = load_sentence_encoder(1, Recipe(model="encoder", base=recipe.base))
        # A teacher's encoder is the same one, and has already embedded most of the words.
        entries, embed = from_encoder(encoder or loaded, device)
        recipe = replace(recipe, base=completed.base)
    words, vectors = network_vocabulary(used, entries, embed, recipe)
    stream = Stream(list(corpora.columns), words, MAX_LENGTH)
    return replace(recipe, embedding=vectors.shape[1]), stream, vectors


def _network_split(
    plan: TrainingPlan,
    recipe: Recipe,
    stream: Stream,
    vectors: Array,
    rows: Rows,
    held_out: Rows | None,
) -> PreparedSplit:
    """Encode a split for the network.

    The settings `loss` and `l2` apply only to the n-grams. The network has dropout and no penalty.
    """
    fixed = {"loss": "cross_entropy", "l2": 0.0, **plan.data.task.fixed_settings}
    tokenizer = Tokenizer([], embedded=stream).of_embedded
    assert tokenizer
    without_lexicon = replace(plan, lexicon=None)
    split = encode_split(without_lexicon, replace(recipe, **fixed), tokenizer, rows, held_out)
    return split._replace(vectors=[vectors] * len(stream.columns))


def _validation_scores(ensemble: Ensemble) -> Tensor:
    """Return scores of the shape [members, rows, labels]."""
    held_out = ensemble.split.validation
    assert held_out
    return torch.stack([network.scores(held_out.inputs) for network in ensemble.members])


def choose_balance(
    task: TrainingTask,
    ngram_scores: Tensor,
    network_scores: Tensor,
    targets: Array,
    weights: Array,
) -> tuple[float, tuple[float, float]]:
    """Return the network's maximum a posteriori share, and the weights of the two parts.

    Each part's scores are calibrated before they are mixed, since their scales differ.
    """

    def scale(scores: Tensor) -> float:
        calibration, _ = task.calibrate(scores, targets, weights)
        return float(torch.as_tensor(calibration.inverse_temperature).mean())

    ngram_scale, network_scale = scale(ngram_scores), scale(network_scores)

    def balance(share: float) -> tuple[float, float]:
        return (1 - share) * ngram_scale, share * network_scale

    @cache
    def posterior_loss(step: int) -> float:
        share = step / SHARE_STEPS
        scores = blended(ngram_scores, [network_scores], balance(share))
        _, losses = task.calibrate(scores, targets, weights)
        return float(losses @ weights) + ((share - 0.5) / SHARE_SPREAD) ** 2 / 2

    # The loss has one minimum, so bisection finds the first step after which it stops falling.
    best = bisect_left(
        range(SHARE_STEPS), True, key=lambda step: posterior_loss(step + 1) >= posterior_loss(step)
    )
    share = best / SHARE_STEPS
    return share, balance(share)
