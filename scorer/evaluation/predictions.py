"""Score a few typed texts, and say why."""

import logging
from collections.abc import Sequence
from typing import Any

from scorer.compute.arrays import from_strings
from scorer.errors import ScoreError, UsageError
from scorer.evaluation.explanation import explain_row
from scorer.model.decision import Decision
from scorer.model.loaded import Model, ModelSource, load

log = logging.getLogger(__name__)

TEXT_KEYS = ("text", "second_text")


def predict(
    model: ModelSource, texts: str | Sequence[str], *, explain: bool = False, **decision: Any
) -> list[dict[str, Any]]:
    """Return the rows that `score predict --json` prints.

    A model of several columns takes that many texts for each row. The other keywords are those of
    `Model.score`.
    """
    model = model if isinstance(model, Model) else load(model)
    texts = [texts] if isinstance(texts, str) else texts
    [chosen] = model.member.decisions(Decision(**decision))
    width = len(model.manifest.columns)
    if len(texts) % width:
        if width == 2:
            raise UsageError("This model scores pairs; give an even number of texts.")
        raise UsageError(f"This model reads {width} texts for a row; give a multiple of {width}.")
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

    rows: list[dict[str, Any]] = model.member.table(scores, chosen).to_pylist()
    for index, row in enumerate(rows):
        row_texts = [column[index] for column in columns]
        row.update({_text_key(side): text for side, text in enumerate(row_texts)})
        if explain:
            prediction, escalated = row[f"{chosen.prefix}prediction"], scores.escalated[index]
            row["explanation"] = []
            if prediction is not None:
                run, file = model.runner(model.threads), model.member.answerer(escalated).file
                row["explanation"] = explain_row(run, file, row_texts, prediction)
    return rows


def _text_key(side: int) -> str:
    return TEXT_KEYS[side] if side < len(TEXT_KEYS) else f"text_{side + 1}"
