"""The three teachers. Each gives its outputs for some texts, which serve as soft targets."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from scorer.compute.arrays import Array, from_strings
from scorer.compute.progress import row_progress
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.loaded import Model
from scorer.text.columns import joined
from scorer.text.inputs import Inputs
from scorer.text.subwords import SubwordEncoder
from scorer.text.tokenizer import Tokenizer
from scorer.train import training
from scorer.train.data.corpus import Corpora
from scorer.train.data.dataset import Dataset
from scorer.train.data.lexicon import Lexicon, build_lexicon
from scorer.train.data.preparation import Base, Preparation, Stage
from scorer.train.data.rows import Rows
from scorer.train.networks.classifier import Classifier
from scorer.train.recipes.recipe import make_recipe
from scorer.train.search import fit_members
from scorer.train.tasks.task import TrainingTask
from scorer.train.teaching.class_names import ClassNames, class_probabilities
from scorer.train.teaching.pool import Pool

log = logging.getLogger(__name__)


class Lesson(NamedTuple):
    """Texts with a teacher's targets."""

    texts: list[pa.Array]
    targets: Array
    record: dict[str, Any]  # What the student's manifest says of its teacher.
    # A teacher that learns from the labels has other targets for each split, from a fit that
    # has not seen the split's validation rows.
    split_targets: list[Array] | None = None
    base: Base | None = None  # The sentence encoder, if one teaches.


def by_encoder(
    data: Dataset, texts: list[pa.Array], settings: Mapping[str, Any], device: torch.device
) -> Lesson:
    """Train the encoder recipe on the labels, once for each split and once on them all."""
    log.info("First the teacher, a sentence encoder with n-grams.")
    preparation = Preparation(data, settings)
    teacher = training.validate(preparation, device)
    assert preparation.base
    pool = Pool(texts, data, partial(_embedded, preparation.base, device=device))

    def outputs_from(stage: Stage) -> Array:
        members = fit_members(stage, data, device, teacher.epochs, logging.DEBUG).members
        classifier = Classifier(members, type(data.task), *teacher.calibration)
        outputs: Array = classifier.probabilities(Inputs(stage.tokenizer, pool.texts)).numpy()
        return outputs

    by_split = list(map(outputs_from, preparation.whole_stages(teacher.recipe)))
    final = by_split[0]
    if len(data.everything) > len(data.splits[0].training):  # Not so with --validation.
        final = outputs_from(preparation.final_stage(teacher.recipe))
    spread = list(map(pool.graph.spread, by_split))
    plain_figure, spread_figure = pool.headline(by_split), pool.headline(spread)
    if spread_figure >= plain_figure:
        log.info("The teacher's labels are spread among similar texts, which validates no worse.")
        by_split, final = spread, pool.graph.spread(final)
    figure = {f"teacher_{data.task.headline}": max(plain_figure, spread_figure)}
    return Lesson(
        texts=texts,
        targets=pool.of_plain(final),
        record={"teacher": teacher.recipe.base, **figure},
        split_targets=list(map(pool.of_plain, by_split)),
        base=preparation.base,
    )


def by_class_names(
    classes: ClassNames, texts: list[pa.Array], settings: Mapping[str, Any], device: torch.device
) -> Lesson:
    """Names describe a whole row, so its columns are embedded as one text."""
    from scorer.train.networks.sentence_base import load_sentence_encoder

    base, recipe = load_sentence_encoder(1, make_recipe(settings))
    shortest_first = sorted(texts, key=lambda column: column.nbytes)
    targets = class_probabilities(
        _embedded(base, joined(shortest_first), device),
        _embedded(base, from_strings(classes.phrases), device),
    )
    if unused := sorted(set(range(len(classes.labels))) - set(targets.argmax(1).tolist())):
        names = listing([classes.labels.names[number] for number in unused])
        log.warning("No text is nearest to the classes %s; describe them after a tab.", names)
    return Lesson(texts, targets, {"teacher": f"class names, by {recipe.base}"}, base=base)


def lexicon_of(base: Base, rows: Rows, device: torch.device) -> Lexicon | None:
    """Have the encoder that teaches embed the words of some rows, and those that it knows."""
    corpora, stream = Corpora(rows), base.tokenizer.embedded
    assert stream and isinstance(stream.encoder, SubwordEncoder)
    embed = partial(_embedded, base, device=device)
    return build_lexicon(corpora.together(corpora.columns), stream.encoder.entries, embed)


def _embedded(base: Base, texts: pa.Array, device: torch.device) -> Array:
    assert base.tokenizer.of_embedded
    inputs = Inputs(Tokenizer(base.tokenizer.of_embedded.streams[:1]), [texts])
    [vectors] = base.embedder.embed(inputs, np.arange(len(texts)), device)
    return np.asarray(vectors)


def check_model(model: Model, task: TrainingTask | None, columns: int) -> None:
    """Refuse a teacher that cannot read the columns, or does not predict what the labels are."""
    manifest = model.manifest
    if columns not in manifest.widths:
        raise UsageError(
            f"The teacher reads {len(manifest.columns)} text column(s), but --text names "
            f"{columns}; give it once for each."
        )
    if task and task.name != manifest.task:
        raise ScoreError(
            f"The teacher's task is {manifest.task}, and that of the labels is {task.name}; "
            "check --label and --task, or choose another --teacher."
        )
    if task:
        task.targets_of_model(manifest, np.zeros((0, len(manifest.labels)), np.float32))


def by_model(model: Model, texts: list[pa.Array]) -> Lesson:
    """The targets are the graph's own outputs. Rows that get no answer are left out."""
    with row_progress("Labelling", len(texts[0])) as advance:
        scores = model.reporting(advance).scores(texts, model.threads)
    if not scores.answered.any():
        raise ScoreError(f"{model.file.name} can read none of the texts; choose another --teacher.")
    if unanswered := int((~scores.answered).sum()):
        log.warning("Rows left out because the teacher cannot read them: %s.", f"{unanswered:,}")
    answered = [column.filter(scores.answered) for column in texts]
    targets = scores.probabilities[scores.answered]
    return Lesson(answered, targets, {"teacher": f"the model with SHA-256 {model.file.sha256}"})
