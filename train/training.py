"""The steps of training: load the rows, let any teacher add more, choose a recipe, and refit it.

`scorer.fitting` then exports the result.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from scorer.errors import ScoreError
from scorer.evaluation.figures import FIGURES
from scorer.evaluation.report.sentences import no_better_warning
from scorer.labelled.fingerprint import fingerprint
from scorer.labelled.frames import Data
from scorer.labelled.splitting import MIN_VALIDATION_ROWS
from scorer.model.manifest import Manifest
from scorer.train.blending import search_blend
from scorer.train.checkpoint import Checkpoint
from scorer.train.data.dataset import Dataset, Sources, load_dataset
from scorer.train.data.lexicon import Lexicon
from scorer.train.data.preparation import Base, TrainingPlan, plan_training
from scorer.train.data.word_sources import lexicon_of
from scorer.train.networks.classifier import Classifier
from scorer.train.options import LearningOptions, TrainOptions
from scorer.train.recipes.recipe import applicable, make_recipe
from scorer.train.search import Chosen, search
from scorer.train.teaching import teachers
from scorer.train.teaching.teachers import PseudoLabels

log = logging.getLogger(__name__)


def train_checkpoint(data: Data, options: TrainOptions) -> tuple[Checkpoint, list[pa.Array]]:
    """Return the trained model, and some validation texts on which to check its export."""
    device = _choose_device(options.device)
    if not options.has_teacher:
        dataset = _load(data, options)
        chosen = choose(dataset, options.model_settings, device, options.vectors)
        teaching: dict[str, Any] = {}
    elif options.unlabelled is not None:
        dataset = _load(data, options)
        pseudo_labels = teachers.teach_beside_labels(dataset, options, device)
        chosen, teaching = _search_with_and_without(pseudo_labels, dataset, options, device)
    else:
        dataset, pseudo_labels = teachers.teach_without_labels(data, options, device)
        chosen = _choose_student(dataset, pseudo_labels, options, device)
        rows = dataset.splits[0].training if chosen.ensemble else dataset.everything
        teaching = pseudo_labels.record | {"model_labelled_rows": len(rows)}
    if warning := no_better_warning(chosen.figures):
        log.warning("%s", warning)
    return finish(chosen, device, teaching), dataset.check_texts()


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ScoreError(
            f"Cannot train on {name}, because PyTorch sees {torch.cuda.device_count()} GPUs; "
            "install its CUDA build, or use --device cpu."
        )
    return device


def _load(data: Data, options: TrainOptions) -> Dataset:
    sources = replace(
        sources_of(data, options),
        validation=options.validation,
        group=options.group,
        weight=options.weight,
    )
    dataset = load_dataset(sources, make_recipe(options.model_settings), options.model_settings)
    dataset.task.check_settings(options.own_settings)
    return dataset


def sources_of(data: Data, options: LearningOptions) -> Sources:
    return Sources(
        data=data,
        text=options.text,
        label=options.label,
        label_separator=options.label_separator,
        reading=options.reading,
    )


def _search_with_and_without(
    pseudo_labels: PseudoLabels, dataset: Dataset, options: TrainOptions, device: torch.device
) -> tuple[Chosen, dict[str, Any]]:
    """Train with and without the teacher's rows, and keep the model with the lower validation loss.

    Also return what the manifest says of the teaching.
    """
    log.info("Now the labelled rows alone, to compare with.")
    untaught = choose(
        dataset, options.model_settings, device, options.vectors, encoder=pseudo_labels.encoder
    )

    added_rows = len(pseudo_labels.targets)
    log.info("Now the student, with %s model-labelled rows.", f"{added_rows:,}")
    extended = teachers.with_pseudo_labels(dataset, pseudo_labels)
    taught = _choose_student(extended, pseudo_labels, options, device)

    headline = dataset.task.headline
    teaching = pseudo_labels.record | {
        f"untaught_{headline}": untaught.figures[headline],
        f"taught_{headline}": taught.figures[headline],
    }
    comparison = (
        f"Validation {FIGURES[headline].phrase} is {taught.written_headline} with the "
        f"teacher and {untaught.written_headline} without, and the loss is "
        f"{taught.loss:.4f} and {untaught.loss:.4f}"
    )
    if taught.loss < untaught.loss:
        log.info("%s, so the student is kept.", comparison)
        if share := teaching.get("teacher_seen_share"):
            log.warning(
                "The teacher was trained on about %.0f%% of the validation rows, so the validation "
                "figures are too high; give --validation rows that it has not seen.",
                100 * share,
            )
        return taught, teaching | {"model_labelled_rows": added_rows}
    log.warning("%s, so the model learns from the labelled rows alone.", comparison)
    return untaught, teaching | {"model_labelled_rows": 0}


def _choose_student(
    dataset: Dataset, pseudo_labels: PseudoLabels, options: TrainOptions, device: torch.device
) -> Chosen:
    settings = options.model_settings
    recipe = make_recipe(settings)
    # Character n-grams help a student, but a few validation rows often fail to show that. So they
    # are pinned, and the search cannot drop them.
    is_noisy = sum(len(split.validation) for split in dataset.splits) < MIN_VALIDATION_ROWS
    if dataset.has_true_labels and is_noisy and recipe.family.has_ngrams:
        settings = {"max_piece": recipe.max_piece} | settings
    # A linear student also learns from a sentence encoder which words are alike.
    lexicon = None
    if pseudo_labels.encoder and recipe.model in ("linear", "cnn"):
        lexicon = lexicon_of(pseudo_labels.encoder, dataset.everything, device)
    return choose(dataset, settings, device, options.vectors, lexicon, pseudo_labels.encoder)


def choose(
    dataset: Dataset,
    settings: Mapping[str, Any],
    device: torch.device,
    vector_files: Sequence[str] = (),
    lexicon: Lexicon | None = None,
    encoder: Base | None = None,
) -> Chosen:
    """Train and validate the candidates that the settings describe, and return the best.

    A student of a sentence encoder passes that `encoder`, and the `lexicon` of its word vectors.
    """
    if settings.get("model") == "cnn":
        return search_blend(dataset, settings, vector_files, device, lexicon, encoder)
    return search(plan_training(dataset, settings, vector_files, lexicon), device)


def finish(
    chosen: Chosen, device: torch.device, teaching: Mapping[str, Any] | None = None
) -> Checkpoint:
    """Fit the chosen recipe on all the rows if it asks for `refit`, and describe the model.

    `teaching` is what the manifest says of a teacher.
    """
    data, task = chosen.plan.data, chosen.plan.data.task
    ensemble = chosen.ensemble
    if ensemble is None:
        log.info("Training again on all %s rows.", f"{len(data.everything):,}")
        ensemble = chosen.refit(device)

    split, members, _ = ensemble
    # Any model-labelled rows come after the file's own, and stay out of the fingerprint.
    own_texts = [column[: len(data.positions)] for column in data.everything.texts]
    manifest = Manifest(
        task=task.name,
        task_settings=chosen.task_settings,
        labels=data.labels,
        columns=data.columns,
        label_column=data.label_column,
        tokenizer=replace(split.tokenizer, markup=chosen.recipe.markup),
        batch_ids=members[0].batch_ids,
        prefers_gpu=members[0].prefers_gpu,
        architecture=dict(split.base.architecture) if split.base else {},
        recipe=applicable(chosen.recipe),
        training={
            "rows": len(split.examples.all_targets),
            **(teaching or {}),
            **task.statistics(split.examples.all_targets),
            "mean_words": float(np.mean(split.examples.inputs.words)),
            **chosen.statistics,
            "fingerprint": fingerprint(own_texts, split.tokenizer),
        },
        validation=chosen.figures,
    )
    classifier = Classifier(members, type(task), *chosen.calibration)
    classifier.finalize()
    return Checkpoint(manifest, classifier.cpu())


def train(plan: TrainingPlan, device: torch.device) -> Checkpoint:
    """Search and finish, for rows that are already loaded."""
    return finish(search(plan, device), device)
