"""`Neuron`: one sigmoid unit, which is the smallest conditional Boltzmann machine."""

from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
lazy import pandas as pd

from conca.io.model_file import SavedModel, serialize_random_state
from conca.neuron.solvers import UNSUPPORTED_INFERENCE_MESSAGE, fit_weights, impute_means
from conca.utils.numerics import sigmoid
from conca.utils.random import Seed
from conca.utils.validation import check_row_weights


class Neuron(ClassifierMixin, BaseEstimator):
    """Binary classifier with p(y = classes_[1] | x) = sigmoid(w·x + b).

    A missing value (NaN) is replaced by the training mean of its column.

    Parameters
    ----------
    rule : {"log_loss", "classroom"}, default "log_loss"
        "log_loss" is L2-regularized logistic regression. "classroom" starts from random weights,
        has no bias, and runs 1,000 epochs of w += Xᵀ[(y - o)·o·(1 - o)], where o is the output.
    alpha : float, default 0.5
        L2 penalty of "log_loss". It applies to the weights of standardized inputs, so predictions
        do not depend on the units of `X`.
    random_state : int, Generator or None, default None
        Seed of the initial weights of "classroom".

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The negative and the positive class.
    coef_ : ndarray of shape (1, n_features)
        The weights w.
    intercept_ : ndarray of shape (1,)
        The bias b.
    means_ : ndarray of shape (n_features,)
        The training mean of each feature.

    References
    ----------
    Gelman (2008), "Scaling regression inputs by dividing by two standard deviations".
    """

    def __init__(
        self, rule: str = "log_loss", *, alpha: float = 0.5, random_state: Seed = None
    ) -> None:
        self.rule = rule
        self.alpha = alpha
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the weights and the bias.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Inputs, with NaN for missing values.
        y : array-like of shape (n_samples,)
            Labels of exactly two classes.
        sample_weight : array-like of shape (n_samples,), optional
            The frequency of each row of `X`. An integer weight acts as that many copies.

        Returns
        -------
        self
        """
        if y is not None:
            _check_no_missing_labels(y)
        inputs, labels = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        row_weights = check_row_weights(sample_weight, len(inputs))
        if row_weights is not None:
            is_weighted = row_weights > 0
            inputs = inputs[is_weighted]
            labels = labels[is_weighted]
            row_weights = row_weights[is_weighted]
        reduced_labels = _remove_repeated_labels(labels)
        check_classification_targets(reduced_labels)
        self.classes_ = np.unique(reduced_labels)
        class_count = len(self.classes_)
        if class_count != 2:
            noun = "class" if class_count == 1 else "classes"
            # scikit-learn's estimator checks require the first sentence.
            raise ValueError(
                f"Only binary classification is supported. y has {class_count} {noun}, expected "
                "2: use TableClassifier"
            )
        result = fit_weights(
            inputs,
            labels == self.classes_[1],
            rule=self.rule,
            alpha=self.alpha,
            random_state=self.random_state,
            row_weights=row_weights,
        )
        self.coef_ = result.weights[None]
        self.intercept_ = np.array([result.bias])
        self.means_ = result.means
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the log odds w·x + b of the positive class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        inputs = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite=False)
        # NaN and infinity propagate to the product, so complete data is read only once.
        with np.errstate(invalid="ignore"):
            products = inputs @ self.coef_[0]
            if not np.isfinite(products).all():
                assert_all_finite(inputs, allow_nan=True, input_name="X")
                products = impute_means(inputs, self.means_) @ self.coef_[0]
        return products + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Compute the class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Columns are in the order of `classes_`.
        """
        log_odds = self.decision_function(X)
        return np.column_stack([sigmoid(-log_odds), sigmoid(log_odds)])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the more probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def energy(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Compute the energy: -(w·x + b) for the positive class, and 0 for the negative class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            The class of each row. The default is the positive class.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        log_odds = self.decision_function(X)
        if y is None:
            return -log_odds
        labels = np.asarray(y)
        unknown_labels = labels[~np.isin(labels, self.classes_)].tolist()
        if unknown_labels:
            raise ValueError(
                f"y contains {unknown_labels[0]!r}, expected only the classes "
                f"{self.classes_.tolist()}"
            )
        return np.where(labels == self.classes_[1], -log_odds, 0.0)

    def condition_on(self, given: object = None) -> NoReturn:
        """Raise `ValueError`: a neuron has no distribution over its inputs."""
        raise ValueError(UNSUPPORTED_INFERENCE_MESSAGE)

    def to_saved(self) -> SavedModel:
        """Return the arrays and settings that `conca.save` writes."""
        check_is_fitted(self)
        arrays = {"weights": self.coef_[0], "bias": self.intercept_, "means": self.means_}
        settings = {
            "parameters": {
                "alpha": self.alpha,
                "random_state": serialize_random_state(self.random_state),
                "rule": self.rule,
            },
            "classes": self.classes_,
            "names": getattr(self, "feature_names_in_", None),
        }
        return SavedModel(arrays, settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Restore a neuron from the result of `to_saved`."""
        neuron = cls(**saved.settings["parameters"])
        neuron.coef_ = saved.arrays["weights"][None]
        neuron.intercept_ = saved.arrays["bias"]
        neuron.means_ = saved.arrays["means"]
        neuron.classes_ = np.array(saved.settings["classes"])
        neuron.n_features_in_ = len(neuron.means_)
        for name, shape, expected_shape in (
            ("weights", saved.arrays["weights"].shape, neuron.means_.shape),
            ("bias", neuron.intercept_.shape, (1,)),
            ("classes", neuron.classes_.shape, (2,)),
        ):
            if shape != expected_shape:
                raise ValueError(
                    f"{name} has shape {shape}, expected {expected_shape}: the model file is "
                    "corrupt"
                )
        if saved.settings["names"] is not None:
            neuron.feature_names_in_ = np.array(saved.settings["names"], object)
        return neuron


def _check_no_missing_labels(y: ArrayLike) -> None:
    """Raise `ValueError` on a missing label. scikit-learn detects NaN, but not None or `pd.NA`."""
    labels = np.asarray(y)
    if labels.dtype != object:
        return
    missing_indices = np.flatnonzero(pd.isna(labels))
    if len(missing_indices):
        raise ValueError(
            f"Input y contains NaN or another missing value at index {missing_indices[0]}, "
            f"and {len(missing_indices)} in all. Remove those rows."
        )


def _remove_repeated_labels(labels: np.ndarray) -> np.ndarray:
    """Remove the repeats of the first two distinct `labels`, which is faster than `np.unique`."""
    other_labels = labels[labels != labels[:1]]
    remaining_labels = other_labels[other_labels != other_labels[:1]]
    return np.concatenate([labels[:1], other_labels[:1], remaining_labels])
