"""A scikit-learn estimator over `scorer.fit`. No other module imports scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from scorer.compute.arrays import Array
from scorer.errors import listing, naming_keywords
from scorer.fitting import fit
from scorer.model.inmemory import text_column
from scorer.model.labels import label_key
from scorer.train.options import PathLike


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gives each row one class. The parameters are those of `scorer.fit`.

    `X` is a sequence of texts, or a frame or an array with a column for each of a row's texts.
    After `fit`, `model_` is the model, which can be saved and then used by `score run`.
    """

    def __init__(
        self,
        *,
        recipe: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        precision: str = "fp32",
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.recipe = recipe
        self.settings = settings
        self.precision = precision
        self.device = device
        self.threads = threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        return tags

    @naming_keywords
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        texts, labels = _texts(X), column_or_1d(y, warn=True)
        check_classification_targets(labels)
        check_consistent_length(*texts.values(), labels, sample_weight)
        classes, class_rows = np.unique(labels, return_counts=True)
        if len(set(map(label_key, classes.tolist())) - {""}) < len(classes):
            raise ValueError(
                f"Among the classes {listing(classes)}, one is blank or two differ only in case "
                "or spacing; give each a name of its own."
            )
        label = _unused("label", texts)
        table = pa.table({**texts, label: labels.tolist()})
        weight = None
        if sample_weight is not None:
            weight, weights = _unused("weight", texts), np.asarray(sample_weight, np.float64)
            table = table.append_column(weight, pa.array(weights)).filter(weights != 0)
        # The caller has said what the classes are, so none is taken for a missing value or a list.
        options = self.get_params() | {"settings": {"check_labels": False, **(self.settings or {})}}
        self.model_ = fit(
            table, text=list(texts), label=label, weight=weight, task="single", **options
        )
        self.classes_, self.class_prior_ = classes, class_rows / len(labels)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return a column for each of `classes_`. A blank text gets the classes' shares."""
        check_is_fitted(self)
        model, texts = self.model_, _texts(X)
        names = model.manifest.columns
        is_named = hasattr(X, "columns") and texts.keys() >= set(names)
        columns = [texts[name] for name in names] if is_named else list(texts.values())
        if len(columns) != len(names):
            raise ValueError(f"X has {len(columns)} text column(s); give it {listing(names)}.")
        scores = model.scores(columns, model.threads)
        probabilities = np.zeros((len(scores.answered), len(self.classes_)))
        for place, number in enumerate(model.manifest.labels.match(self.classes_.tolist())):
            if number is not None:  # A class whose texts were all blank is not in the model.
                probabilities[:, place] = scores.probabilities[:, number]
        probabilities[~scores.answered] = self.class_prior_
        # scikit-learn's metrics expect the sums to be exact in 64 bits.
        normalized: Array = probabilities / probabilities.sum(1, keepdims=True)
        return normalized

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        predicted: Array = self.classes_[likeliest]
        return predicted


def _texts(X: Any) -> dict[str, pa.Array]:
    """Return the text columns by their names, which are made up if `X` has none."""
    if hasattr(X, "columns"):
        names = X.column_names if isinstance(X, pa.Table) else X.columns
        return {str(name): text_column(X[name], str(name)) for name in names}
    cells = np.asarray(X, dtype=object)
    if cells.ndim == 1:
        name = getattr(X, "name", None)
        return {name if name and isinstance(name, str) else "text": text_column(cells, "X")}
    if cells.ndim != 2:
        raise ValueError("X is not a sequence of texts; give a list, an array or a frame.")
    names = ["text", *(f"text_{number}" for number in range(2, cells.shape[1] + 1))]
    return {name: text_column(column, "X") for name, column in zip(names, cells.T, strict=True)}


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    while name in taken:
        name += "_"
    return name
