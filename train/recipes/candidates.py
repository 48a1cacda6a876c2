"""The linear models that training chooses among. No one of them wins on every kind of text."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from scorer.errors import UsageError
from scorer.train.data.dataset import Dataset
from scorer.train.recipes.recipe import GRADIENT_SETTINGS, Recipe, load_settings, make_recipe

LONG_TEXT_BYTES = 300  # In a shorter text, the first words are not a summary of the rest.
LEAD_WORDS = 15
MANY_UNKNOWN = 0.05
PAIR_ONLY = ("overlap", "lead")
L2_FACTOR = 3
LBFGS_LABELS, LBFGS_ROWS, LBFGS_BYTES = 8, 400_000, 2**26  # Past any of these, SDCA takes over.
ONE_PASS_ROWS = 100_000  # With more rows, a second pass of SDCA gains nothing.
# The models of a pair need L-BFGS, which holds several numbers for each row and label. With many
# labels, which seldom say how two texts relate, they are tried only up to this many rows x labels.
MOST_PAIR_SCORES = 2**23

# With the hinge loss, one epoch of L-BFGS comes close enough to the optimum to rank candidates.
QUICK = {"epochs": 2}
ONLY_WORDS = {"max_phrase": 1, "max_piece": 1}
BIGRAMS = {"max_phrase": 2, "max_piece": 1, "norm": "plain"}
# Bigrams are always tried, so with many classes their vocabulary is kept small enough to be quick.
BIGRAM_WEIGHTS, MIN_BIGRAM_IDS = 2**21, 2**15


class Candidate(NamedTuple):
    name: str
    recipe: Recipe
    # A costly candidate is tried only if this simpler one did about as well as any, and left at
    # least this share of the validation rows' words unknown.
    parent: str | None = None
    min_unknown: float = 0.0
    trial_epochs: int | None = None  # The comparison may take fewer than the recipe's epochs.
    # The search multiplies `l2` by the first of these factors that lowers the loss, and goes on.
    l2_factors: tuple[float, ...] = ()
    # Its `l2` is multiplied by the factor that was found for this candidate, or else for `parent`.
    l2_from: str | None = None
    tunes_piece_weight: bool = False


def list_candidates(
    pinned: Mapping[str, Any], data: Dataset, has_word_vectors: bool = False
) -> list[Candidate]:
    """List the candidates, each with the `pinned` settings, from the fastest to the slowest."""
    recipe = make_recipe(pinned)
    if not recipe.search:
        candidates = [Candidate("", recipe)]
    elif recipe.model == "encoder":
        candidates = _encoder_candidates(pinned, data)
    else:
        candidates = _linear_candidates(pinned, data)
    if recipe.lead_words:
        candidates = [candidate for candidate in candidates if candidate.recipe.count_power]
        if not candidates:
            raise UsageError("lead_words changes the counts of words; add --set count_power=0.7.")
    if recipe.optimizer == "sdca":
        candidates = [c for c in candidates if _can_use_sdca(c.recipe, data)]
        if not candidates or has_word_vectors:
            raise UsageError(
                "sdca fits neither separate columns nor a sentence encoder's student; set "
                "columns=shared, or optimizer=lbfgs."
            )
    if not has_word_vectors:
        candidates = [_with_fastest_optimizer(c, pinned, data) for c in candidates]
    # Pinned settings can make two candidates the same.
    distinct: list[Candidate] = []
    for candidate in candidates:
        if all(candidate.recipe != earlier.recipe for earlier in distinct):
            distinct.append(candidate)
    return distinct


def _can_use_sdca(recipe: Recipe, data: Dataset) -> bool:
    shares_columns = len(data.columns) == 1 or recipe.columns == "shared"
    return shares_columns and recipe.suits_sdca


def _with_fastest_optimizer(
    candidate: Candidate, pinned: Mapping[str, Any], data: Dataset
) -> Candidate:
    """Use SDCA with many labels, where it is faster than L-BFGS, or many rows, to save memory."""
    recipe, rows = candidate.recipe, data.everything
    is_large = len(rows) > LBFGS_ROWS or rows.nbytes > LBFGS_BYTES
    is_free = not any(name in pinned for name in ("optimizer", *GRADIENT_SETTINGS))
    if is_free and _can_use_sdca(recipe, data) and (is_large or len(data.labels) > LBFGS_LABELS):
        recipe = replace(recipe, optimizer="sdca")
    if recipe.optimizer != "sdca" or "epochs" in pinned:
        return candidate._replace(recipe=recipe)
    epochs = 1 if len(rows) > ONE_PASS_ROWS else QUICK["epochs"]
    return candidate._replace(recipe=replace(recipe, epochs=epochs), trial_epochs=1)


def _encoder_candidates(pinned: Mapping[str, Any], data: Dataset) -> list[Candidate]:
    """List ways to weigh a sentence encoder against n-grams, from trusting it most to least."""
    usual = {"columns": "shared", "loss": "cross_entropy", "l2": 0.1}
    options = {
        "the encoder and words": usual | ONLY_WORDS | {"count_power": 0.7, "encoder_weight": 2.0},
        "the encoder and bigrams": usual | {"max_phrase": 2, "encoder_weight": 1.5},
        "n-grams and a little of the encoder": usual | {"encoder_weight": 0.4},
    }
    if len(data.columns) > 1 and pinned.get("overlap") is not False:
        pair = {"columns": "separate", "lead": 0, "class_weights": 0.5}
        options["the encoder and overlap"] = usual | ONLY_WORDS | pair | {"encoder_weight": 1.0}
    candidates = []
    for name, own in options.items():
        recipe = make_recipe({**own, **data.task.candidate_settings, **QUICK, **pinned})
        candidates.append(Candidate(name, recipe, l2_factors=_l2_factors(pinned, data, False)))
    return candidates


def _l2_factors(pinned: Mapping[str, Any], data: Dataset, may_raise: bool) -> tuple[float, ...]:
    """Return the factors by which the search may multiply `l2`.

    A task that sets `l2` starts in the middle of the useful range, and so searches both ways.
    Otherwise a candidate's own `l2` suits clean labels, and is only raised, for noisy ones.
    """
    if "l2" in pinned:
        return ()
    if "l2" in data.task.candidate_settings:
        return L2_FACTOR, 1 / L2_FACTOR
    return (L2_FACTOR,) if may_raise else ()


def _linear_candidates(pinned: Mapping[str, Any], data: Dataset) -> list[Candidate]:
    def candidate(name: str, own: dict[str, Any], **conditions: Any) -> Candidate:
        own = {**own, **data.task.candidate_settings}
        recipe = make_recipe({**own, **pinned})
        is_quick = recipe.optimizer == "lbfgs" and recipe.loss == "squared_hinge"
        trial_epochs = None
        if is_quick and "epochs" not in pinned:
            recipe, trial_epochs = make_recipe({**own, **QUICK, **pinned}), 1
        return Candidate(
            name,
            recipe,
            trial_epochs=trial_epochs,
            l2_factors=_l2_factors(pinned, data, may_raise=own.get("columns") == "shared"),
            tunes_piece_weight=recipe.max_piece > 1 and "piece_weight" not in pinned,
            **conditions,
        )

    # A topic shows in which words are used often and early, and sentiment in which n-grams occur.
    is_long = data.everything.nbytes > LONG_TEXT_BYTES * len(data.everything)
    ngrams = {"columns": "shared"}
    topic = ngrams | {
        "count_power": 0.7,
        "concentration": True,
        "lead_words": LEAD_WORDS if is_long else 0,
        "class_weights": 0.5,
        "l2": 0.5,
    }
    bigram_ids = min(
        Recipe.vocabulary_size, max(MIN_BIGRAM_IDS, BIGRAM_WEIGHTS // len(data.labels))
    )
    # With two classes, the other n-gram candidates scale terms by their naive Bayes ratio. That
    # overfits noisy text, which shows in the words alone doing about as well as the bigrams.
    is_binary = data.task.is_binary(len(data.labels))
    shared = [
        candidate("word counts", topic | ONLY_WORDS),
        candidate(
            "word counts and pieces",
            topic | {"max_phrase": 1},
            parent="word counts",
            min_unknown=MANY_UNKNOWN,
        ),
        candidate("bigrams", ngrams | BIGRAMS | {"vocabulary_size": bigram_ids}),
        candidate(
            "bigram counts",
            topic | {"max_phrase": 2},
            parent="word counts" if is_binary else "bigrams",
            l2_from="bigrams" if "l2" in data.task.candidate_settings else "word counts",
        ),
        candidate("trigrams and pieces", ngrams, parent="bigrams"),
    ]
    if len(data.columns) == 1 or pinned.get("overlap") is False:
        return shared

    pair = load_settings("pair") | {"search": True}
    pairs = [
        candidate("overlap and words", ONLY_WORDS | {"lead": 0, "class_weights": 0.5}),
        candidate("overlap and n-grams", pair, parent="overlap and words"),
    ]
    if any(pinned.get(name) for name in PAIR_ONLY):
        return pairs
    labels = len(data.labels)
    is_too_large = labels > LBFGS_LABELS and len(data.everything) * labels > MOST_PAIR_SCORES
    columns = pinned.get("columns", "shared" if is_too_large else None)
    return shared if columns == "shared" else shared + pairs
