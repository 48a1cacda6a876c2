"""A scikit-learn estimator over `scorer.fit`. No other module imports scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from scorer.compute.arrays import Array
from scorer.errors import listing, naming_keywords
from scorer.fitting import fit
from scorer.model.inmemory import text_column
from scorer.model.labels import label_key, same_label_groups
from scorer.train.options import PathLike
from scorer.train.recipes.recipe import Overrides, parse_overrides

SETTING_PREFIX = "settings__"


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gives each row one class. The parameters are those of `scorer.fit`.

    `X` is a sequence of texts, or a frame or an array with a column for each of a row's texts.
    After `fit`, `model_` is the model, which can be saved and then used by `score run`.
    """

    def __init__(
        self,
        *,
        recipe: PathLike | None = None,
        settings: Overrides | None = None,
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

    def set_params(self, **params: Any) -> Self:
        """Also take one setting, as in `settings__l2`, so that a grid search can vary it."""
        nested = [name for name in params if name.startswith(SETTING_PREFIX)]
        changes = {name.removeprefix(SETTING_PREFIX): params.pop(name) for name in nested}
        super().set_params(**params)
        if changes:
            self.settings = parse_overrides(self.settings or {}) | changes
        return self

    @naming_keywords
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        texts, labels = _texts(X), _labels(y)
        check_consistent_length(*texts.values(), labels, sample_weight)
        classes, class_numbers = np.unique(labels, return_inverse=True)
        names = _class_names(classes)
        if len(same_label_groups(names)) < len(names) or "" in map(label_key, names):
            raise ValueError(
                f"Among the classes {listing(names)}, one is blank or two differ only in case "
                "or spacing; give each a name of its own."
            )
        label = _unused("label", texts)
        table = pa.table({**texts, label: pa.array(names).take(class_numbers)})
        weight, weights = None, None
        if sample_weight is not None:
            weight, weights = _unused("weight", texts), np.asarray(sample_weight, np.float64)
            table = table.append_column(weight, pa.array(weights)).filter(weights != 0)
        # The caller has said what the classes are, so none is taken for a missing value or a list.
        settings = {"check_labels": False} | parse_overrides(self.settings or {})
        options = self.get_params() | {"settings": settings}
        self.model_ = fit(
            table, text=list(texts), label=label, weight=weight, task="single", **options
        )
        class_sizes = np.bincount(class_numbers, weights)
        self.classes_, self.class_prior_ = classes, class_sizes / class_sizes.sum()
        self._has_names = _is_table(X)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return a column for each of `classes_`. A blank text gets the classes' shares."""
        check_is_fitted(self)
        model = self.model_
        scores = model.scores(self._columns(X), model.threads)
        probabilities = np.zeros((len(scores.answered), len(self.classes_)))
        for column, number in enumerate(model.manifest.labels.match(_class_names(self.classes_))):
            if number is not None:  # A class whose texts were all blank is not in the model.
                probabilities[:, column] = scores.probabilities[:, number]
        probabilities[~scores.answered] = self.class_prior_
        # scikit-learn's metrics expect the sums to be exact in 64 bits.
        normalized: Array = probabilities / probabilities.sum(1, keepdims=True)
        return normalized

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        predicted: Array = self.classes_[likeliest]
        return predicted

    def _columns(self, X: Any) -> list[pa.Array]:
        """Take the columns by position only if `X` has no names, or had none in `fit`."""
        names, texts = self.model_.manifest.columns, _texts(X)
        if _is_table(X) and texts.keys() >= set(names):
            return [texts[name] for name in names]
        if len(texts) != len(names) or (_is_table(X) and self._has_names):
            raise ValueError(f"X has the text columns {listing(texts)}; give it {listing(names)}.")
        return list(texts.values())


def _labels(y: Any) -> Array:
    # By itself, `column_or_1d` would turn the nullable integers and booleans of pandas into floats.
    labels: Array = column_or_1d(np.asarray(y), warn=True)
    if missing := pd.isna(labels).sum():
        raise ValueError(f"y has no label in {missing:,} row(s); leave those rows out.")
    check_classification_targets(labels)
    return labels


def _class_names(classes: Array) -> list[Any]:
    """A model's labels are texts, numbers or booleans, so dates and durations become text."""
    names: list[Any] = (classes.astype(str) if classes.dtype.kind in "mM" else classes).tolist()
    return names


def _is_table(X: Any) -> bool:
    return hasattr(X, "columns")


def _texts(X: Any) -> dict[str, pa.Array]:
    """Return the text columns by their names, which are made up if `X` has none."""
    if _is_table(X):
        names = X.column_names if isinstance(X, pa.Table | pa.RecordBatch) else list(X.columns)
        if len(set(map(str, names))) < len(names):
            raise ValueError(f"X has a column twice among {listing(names)}; rename one.")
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
