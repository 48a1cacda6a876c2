"""Score a few typed texts, and say why."""

import logging
from collections.abc import Sequence
from typing import Any

from scorer.compute.arrays import from_strings
from scorer.errors import ScoreError, UsageError
from scorer.evaluation.explanation import influences
from scorer.model.decision import Decision
from scorer.model.loaded import Model

log = logging.getLogger(__name__)

TEXT_KEYS = ("text", "second_text")


def predict(
    model: Model, texts: str | Sequence[str], *, explain: bool = False, **decision: Any
) -> list[dict[str, Any]]:
    """Return the rows that `score predict --json` prints. A pair model takes two texts at a time.

    The other keywords are those of `Model.score`.
    """
    texts = [texts] if isinstance(texts, str) else texts
    chosen = Decision(**decision)
    labels = model.manifest.labels
    width = len(model.manifest.columns)
    if len(texts) % width:
        raise UsageError("This model scores pairs; give an even number of texts.")
    log.info("Model %s on %s.", model.file.name, model.device)

    # A command line that is not UTF-8 arrives with lone surrogates, which Arrow cannot hold.
    texts = [text.encode(errors="replace").decode() for text in texts]
    columns = [texts[side::width] for side in range(width)]
    scores = model.scores([from_strings(column) for column in columns], model.threads)
    if scores.blank.all() and not scores.unreadable.any():
        raise ScoreError("Every text is blank; give something to score.")
    if unreadable := int(scores.unreadable.sum()):
        log.warning(
            "No prediction for %d of %d texts, because the model knows too few of their words.",
            unreadable,
            len(scores.unreadable),
        )

    outcome = chosen.choose(scores, labels)
    rows: list[dict[str, Any]] = chosen.table(outcome, model.file).to_pylist()
    for index, row in enumerate(rows):
        row_texts = [column[index] for column in columns]
        row.update(zip(TEXT_KEYS, row_texts, strict=False))
        if explain:
            answerer = model.second if model.second and scores.escalated[index] else model
            row["explanation"] = _explanation(
                answerer, row_texts, row[f"{chosen.prefix}prediction"]
            )
    return rows


def _explanation(model: Model, texts: list[str], prediction: Any) -> list[dict[str, Any]]:
    if prediction is None:
        return []
    predicted_class = model.manifest.labels.number(prediction, "--explain")
    return [influence._asdict() for influence in influences(model, texts, predicted_class)]
