"""`TableModel` as a scikit-learn classifier, regressor and imputer."""

from typing import Any, ClassVar, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from conca.io.model_file import SavedModel
from conca.tables.estimators.base import MissingValues, Roles
from conca.tables.estimators.row_annotations import RowAnnotation
from conca.tables.estimators.table_model import TableModel
from conca.tables.queries.prediction import DEFAULT_COVERAGE
from conca.tables.schema.columns import (
    CategoryColumn,
    Column,
    ConstantColumn,
    ModeledColumn,
    NumberColumn,
)
from conca.tables.schema.frames import as_source_frame, is_frame
from conca.utils.random import Seed

#: The name of `y` as a column of the wrapped model. Model files store it.
_TARGET_NAME = "(target)"
#: Class indices are padded with zeros to this width, so that they sort in numeric order.
_CLASS_LABEL_WIDTH = 5


class FitParams(TypedDict, total=False):
    """The keyword arguments that `fit` passes to `TableModel.fit`.

    They are not named parameters, because scikit-learn defines a parameter `sample_weight` as a
    number of repetitions of a row, whereas these weights are relative.
    """

    sample_weight: RowAnnotation | None
    groups: RowAnnotation | None


class BaseTableWrapper(BaseEstimator):
    """The parameters, input validation and serialization of the three wrappers."""

    #: Declares `FitParams` to scikit-learn's metadata routing.
    __metadata_request__fit: ClassVar = {"sample_weight": None, "groups": None}

    def __init__(
        self,
        *,
        roles: Roles | None = None,
        missing_values: MissingValues | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.roles = roles
        self.missing_values = missing_values
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _validate_features(self, X: Any, *, is_training: bool = False) -> pd.DataFrame:
        """Convert `X` to a frame whose labels are the feature names, or else integers."""
        if not is_training:
            check_is_fitted(self)
        if is_frame(X):
            X = as_source_frame(X)
        elif isinstance(X, list):
            X = np.array(X, object)  # The object dtype keeps numbers from becoming strings.
        if not hasattr(X, "columns"):
            min_row_count = 2 if is_training else 1
            X = check_array(
                X, dtype=None, ensure_all_finite=False, ensure_min_samples=min_row_count
            )
        validate_data(self, X, reset=is_training, skip_check_array=True)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return as_source_frame(X).set_axis(list(names), axis=1)

    def _create_model(self, roles: Roles | None) -> TableModel:
        return TableModel(
            roles=dict(roles or {}),
            missing_values=self.missing_values,
            random_state=self.random_state,
            n_jobs=self.n_jobs,
        )

    def _fit_supervised(
        self,
        features: pd.DataFrame,
        targets: np.ndarray,
        target_type: type[Column],
        fit_params: FitParams,
    ) -> None:
        """Fit `model_` on `features`, with `targets` as a column of `target_type`."""
        check_consistent_length(features, targets)
        model = self._create_model({**(self.roles or {}), _TARGET_NAME: target_type.role})
        table = features.assign(**{_TARGET_NAME: targets})
        self._set_model(model.fit(table, _TARGET_NAME, **fit_params))

    def _set_model(self, model: TableModel) -> None:
        # A pipeline must return a result for every row, even for a single one with an unseen level.
        model.unseen_policy = "warn"
        self.model_ = model

    def to_saved(self) -> SavedModel:
        """Return the content of the model file."""
        check_is_fitted(self)
        saved = self.model_.to_saved()
        classes = getattr(self, "classes_", None)
        return SavedModel(saved.arrays, saved.settings | {"classes": classes})

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Restore an estimator from the result of `to_saved`."""
        model = TableModel.from_saved(saved)
        roles = {name: role for name, role in (model.roles or {}).items() if name != _TARGET_NAME}
        estimator = cls(
            roles=roles or None,
            missing_values=model.missing_values,
            random_state=model.random_state,
            n_jobs=model.n_jobs,
        )
        estimator._set_model(model)
        feature_names = [name for name in model.schema.columns if name != _TARGET_NAME]
        estimator.n_features_in_ = len(feature_names)
        if isinstance(feature_names[0], str):
            estimator.feature_names_in_ = np.array(feature_names, object)
        if saved.settings["classes"] is not None:
            estimator.classes_ = np.array(saved.settings["classes"])
        return estimator


def _validate_targets(y: ArrayLike | None, dtype: DTypeLike | None) -> np.ndarray:
    """Convert `y` to a vector of `dtype`, or of its own dtype if that is None."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


class TableClassifier(ClassifierMixin, BaseTableWrapper):
    """A classifier for columns of any type, with missing cells.

    Parameters
    ----------
    roles, missing_values, random_state, n_jobs
        As in `TableModel`.

    Attributes
    ----------
    model_ : TableModel
        The fitted model of the features and the class.
    classes_ : ndarray of shape (class_count,)
        The sorted class labels.
    """

    def fit(self, X: Any, y: ArrayLike, **fit_params: Unpack[FitParams]) -> Self:
        """Learn to predict the classes `y`.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)
        y : array-like of shape (row_count,)
        **fit_params
            `sample_weight` and `groups`, as in `TableModel.fit`.

        Returns
        -------
        self
        """
        features = self._validate_features(X, is_training=True)
        targets = _validate_targets(y, dtype=None)
        check_classification_targets(targets)
        self.classes_, class_indices = np.unique(targets, return_inverse=True)
        # As strings, so that the model treats the classes as unordered.
        class_labels = np.char.zfill(class_indices.astype(str), _CLASS_LABEL_WIDTH)
        self._fit_supervised(features, class_labels, CategoryColumn, fit_params)
        # A class whose rows all have the weight 0 is not a level.
        target = self.model_.schema.get_column(_TARGET_NAME)
        assert isinstance(target, CategoryColumn)
        self.classes_ = self.classes_[np.array(target.levels, int)]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each of `classes_`.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)

        Returns
        -------
        ndarray of shape (row_count, class_count)
        """
        features = self._validate_features(X)
        return self.model_.predict_proba(features).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)

        Returns
        -------
        ndarray of shape (row_count,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


class TableRegressor(RegressorMixin, BaseTableWrapper):
    """A regressor for columns of any type, with missing cells.

    Parameters
    ----------
    roles, missing_values, random_state, n_jobs
        As in `TableModel`.

    Attributes
    ----------
    model_ : TableModel
        The fitted model of the features and the target.
    """

    def fit(self, X: Any, y: ArrayLike, **fit_params: Unpack[FitParams]) -> Self:
        """Learn to predict the numbers `y`.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)
        y : array-like of shape (row_count,)
        **fit_params
            `sample_weight` and `groups`, as in `TableModel.fit`.

        Returns
        -------
        self
        """
        features = self._validate_features(X, is_training=True)
        self._fit_supervised(features, _validate_targets(y, np.float64), NumberColumn, fit_params)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the conditional mean of the target.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)

        Returns
        -------
        ndarray of shape (row_count,)
        """
        features = self._validate_features(X)
        return self.model_.predict(features).to_numpy(copy=True)

    def predict_interval(self, X: Any, coverage: float = DEFAULT_COVERAGE) -> np.ndarray:
        """Predict a central interval for the target.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)
        coverage : float, default 0.9
            The probability of the interval, strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (row_count, 2)
            The lower and upper bound of each row.
        """
        features = self._validate_features(X)
        return self.model_.predict_interval(features, coverage=coverage).to_numpy(copy=True)


class TableImputer(OneToOneFeatureMixin, TransformerMixin, BaseTableWrapper):
    """An imputer for columns of any type.

    Parameters
    ----------
    roles, missing_values, random_state, n_jobs
        As in `TableModel`.

    Attributes
    ----------
    model_ : TableModel
        The fitted model of the features.
    """

    def fit(self, X: Any, y: None = None, **fit_params: Unpack[FitParams]) -> Self:
        """Learn the joint distribution of the features.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)
        y : None
            Ignored.
        **fit_params
            `sample_weight` and `groups`, as in `TableModel.fit`.

        Returns
        -------
        self
        """
        features = self._validate_features(X, is_training=True)
        self._set_model(self._create_model(self.roles).fit(features, **fit_params))
        return self

    def transform(self, X: Any) -> pd.DataFrame | np.ndarray:
        """Impute the missing cells, including the inapplicable ones, which later steps may reject.

        A blank in a checkbox column of ones becomes 0, and in one of text it remains blank.

        Parameters
        ----------
        X : frame or array-like of shape (row_count, feature_count)

        Returns
        -------
        pandas.DataFrame or ndarray of shape (row_count, feature_count)
            A frame if `X` is a frame, and else an array.
        """
        features = self._validate_features(X)
        imputed_names = []
        unchecked_values = {}
        for name, column in self.model_.schema.columns.items():
            if isinstance(column, CategoryColumn) and column.is_checkbox:
                level = column.levels[0]
                if level == 1:
                    unchecked_values[name] = False if isinstance(level, bool) else 0
                elif not isinstance(level, str):
                    imputed_names.append(name)
            elif isinstance(column, ModeledColumn | ConstantColumn):
                imputed_names.append(name)
        filled = self.model_.fill(features, imputed_names).fillna(unchecked_values)
        if is_frame(X):
            return filled.set_axis(as_source_frame(X).columns, axis=1)
        return filled.to_numpy(copy=True)
