"""`TableNeuron`: logistic regression on a table's columns, with a description of each weight."""

from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd

from conca.io.model_file import SavedModel
from conca.neuron.solvers import (
    UNSUPPORTED_INFERENCE_MESSAGE,
    compute_input_scales,
    fit_weights,
    impute_means,
)
from conca.tables.estimators.base import (
    BaseTableEstimator,
    ColumnName,
    MissingValues,
    Roles,
    TableMetadata,
    as_table_file,
    infer_metadata,
)
from conca.tables.schema.columns import CategoryColumn, ModeledColumn, MultiSelectColumn
from conca.tables.schema.levels import has_boolean_labels
from conca.tables.schema.value_format import BOOLEAN_TOKENS, format_value, normalize_text
from conca.utils.exceptions import ParameterError
from conca.utils.numerics import sigmoid
from conca.utils.random import Seed

#: The limit on the number of elements in the design matrix.
MAX_DESIGN_SIZE = 100_000_000

#: The wording for each minimum change in log odds, in descending order. The values are heuristic.
_EFFECT_TEMPLATES = {
    1.5: "{outcome} much {direction} likely",
    0.5: "{outcome} {direction} likely",
    0.15: "{outcome} a little {direction} likely",
}


class _NeuronInput(NamedTuple):
    """One column of the design matrix."""

    #: Its name in `weights_` and `history_`.
    label: str
    #: The phrase for an increase of the input, such as "a higher age".
    description: str
    #: Shape (row_count,), with NaN for missing cells.
    values: np.ndarray


class TableNeuron(BaseTableEstimator):
    """A `Neuron` that parses a table as `TableModel` does, and predicts one binary column.

    An ordered or boolean column is one input. Any other has one input per level or option.

    Parameters
    ----------
    rule : {"log_loss", "classroom"}, default "log_loss"
        The learning rule, as in `Neuron`.
    alpha : float, default 0.5
        The strength of the ridge penalty of "log_loss".
    roles : mapping, optional
        Overrides the inferred role of some columns, as in `{"zip": "category"}`.
    missing_values : mapping, optional
        Declares missing-value codes, as in `TableModel`.
    random_state : int or generator, optional
        The seed of the initial weights of "classroom".

    Attributes
    ----------
    coef_ : ndarray of shape (1, input_count)
        The weights.
    intercept_ : ndarray of shape (1,)
        The bias.
    means_, spreads_ : ndarray of shape (input_count,)
        The mean of each input, which replaces a missing cell, and its typical change.
    history_ : pandas.DataFrame
        The weights and the bias during training, with a row per recorded step. It is not saved.
    """

    def __init__(
        self,
        *,
        rule: str = "log_loss",
        alpha: float = 0.5,
        roles: Roles | None = None,
        missing_values: MissingValues | None = None,
        random_state: Seed = None,
    ) -> None:
        self.rule = rule
        self.alpha = alpha
        self.roles = roles
        self.missing_values = missing_values
        self.random_state = random_state
        self._metadata: TableMetadata | None = None

    def _get_metadata(self) -> TableMetadata:
        return self._require_fit(self._metadata)

    def fit(self, df: Any, target: ColumnName | None = None) -> Self:
        """Learn to predict a binary column from the others.

        Parameters
        ----------
        df : table or TableFile
            The training rows. Those with a missing target are skipped.
        target : str or int, optional
            The column to predict; by default the last.

        Returns
        -------
        self
        """
        table = as_table_file(df)
        target = table.frame.columns[-1] if target is None else target
        metadata = infer_metadata(table, self._schema_hints, target)
        target_column = _get_binary_target(metadata)
        values = metadata.schema.parse_rows(table.frame, unseen_policy="warn").values
        values = values[np.isfinite(values[:, metadata.target_index])]
        _check_design_size(metadata.schema.modeled_columns, len(values))

        inputs = _build_inputs(metadata, values)
        labels = [neuron_input.label for neuron_input in inputs]
        design = _stack_inputs(inputs)
        del inputs  # Halves the memory in use during training.
        is_positive = values[:, metadata.target_index] == _get_positive_level(target_column)
        result = fit_weights(
            design, is_positive, rule=self.rule, alpha=self.alpha, random_state=self.random_state
        )
        self._metadata = replace(metadata, row_count=len(values))
        self.coef_ = result.weights[None]
        self.intercept_ = np.array([result.bias])
        self.means_ = result.means
        self.spreads_ = compute_input_scales(design)
        self.history_ = pd.DataFrame(
            result.history.values(),
            index=pd.Index(result.history, name="step"),
            columns=[*labels, "(bias)"],
        )
        return self

    def predict_proba(self, df: Any, column: ColumnName | None = None) -> pd.DataFrame:
        """Predict the probabilities of the target's two levels.

        Parameters
        ----------
        df : table
            The rows. A missing cell is replaced by its input's mean.
        column : str or int, optional
            The name of the target, for compatibility with `TableModel`.

        Returns
        -------
        pandas.DataFrame of shape (row_count, 2)
        """
        metadata = self._get_metadata()
        target_column = _get_binary_target(metadata)
        if self.resolve_target_column(column) is not target_column:
            raise ParameterError(
                "column",
                f"is {column!r}, but this neuron predicts only {target_column.name!r}: "
                "fit a full table model to predict other columns",
            )
        rows = metadata.schema.parse_rows(df, excluded_index=metadata.target_index)
        design = impute_means(_stack_inputs(_build_inputs(metadata, rows.values)), self.means_)
        logits = design @ self.coef_[0] + self.intercept_[0]
        level_signs = [-1, 1] if _get_positive_level(target_column) == 1 else [1, -1]
        probabilities = sigmoid(np.outer(logits, level_signs))
        return pd.DataFrame(probabilities, index=rows.frame.index, columns=target_column.levels)

    def predict(self, df: Any, column: ColumnName | None = None) -> pd.Series:
        """Predict the more probable level of the target.

        Parameters
        ----------
        df, column
            As in `predict_proba`.

        Returns
        -------
        pandas.Series of length row_count
        """
        probabilities = self.predict_proba(df, column)
        target_column = _get_binary_target(self._get_metadata())
        predictions = target_column.to_cells(probabilities.to_numpy().argmax(axis=1))
        return predictions.set_axis(probabilities.index).rename(target_column.name)

    @property
    def weights_(self) -> pd.DataFrame:
        """Each input's `weight` and its description in `words`, by descending effect size."""
        metadata = self._get_metadata()
        target_column = _get_binary_target(metadata)
        outcome = "a yes" if _is_boolean(target_column) else format_value(target_column.levels[1])
        inputs = _list_inputs(metadata)
        effects = self.coef_[0] * self.spreads_
        descriptions = [
            f"{neuron_input.description} makes {_describe_effect(effect, outcome)}"
            for neuron_input, effect in zip(inputs, effects, strict=True)
        ]
        labels = [neuron_input.label for neuron_input in inputs]
        table = pd.DataFrame({"weight": self.coef_[0], "words": descriptions}, index=labels)
        return table.iloc[np.argsort(-np.abs(effects), kind="stable")]

    def condition_on(self, given: Any = None) -> NoReturn:
        """Raise a ValueError, because a neuron defines no distribution over its inputs."""
        raise ValueError(UNSUPPORTED_INFERENCE_MESSAGE)

    def to_saved(self) -> SavedModel:
        """Return the content of the model file."""
        parameters = {"rule": self.rule, "alpha": self.alpha} | self._serialize_shared_parameters()
        settings = {"parameters": parameters} | self._get_metadata().to_saved()
        arrays = {
            "weights": self.coef_[0],
            "bias": self.intercept_,
            "means": self.means_,
            "spreads": self.spreads_,
        }
        return SavedModel(arrays, settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Restore a neuron from the result of `to_saved`."""
        metadata = TableMetadata.from_saved(saved.settings)
        input_shape = (len(_list_inputs(metadata)),)
        shapes = {
            "weights": input_shape,
            "bias": (1,),
            "means": input_shape,
            "spreads": input_shape,
        }
        for key, expected_shape in shapes.items():
            if saved.arrays[key].shape != expected_shape:
                raise ValueError(
                    f"{key} has shape {saved.arrays[key].shape}, expected {expected_shape} "
                    "from the saved columns"
                )
        parameters = saved.settings["parameters"]
        neuron = cls(
            rule=parameters["rule"],
            alpha=parameters["alpha"],
            **cls._deserialize_shared_parameters(parameters),
        )
        neuron._metadata = metadata
        neuron.coef_ = saved.arrays["weights"][None]
        neuron.intercept_ = saved.arrays["bias"]
        neuron.means_ = saved.arrays["means"]
        neuron.spreads_ = saved.arrays["spreads"]
        return neuron


def _get_binary_target(metadata: TableMetadata) -> CategoryColumn:
    """Return the target column, or raise unless it has two levels and there are other columns."""
    column = metadata.schema.get_column(metadata.target_name)
    if not isinstance(column, CategoryColumn) or len(column.levels) != 2:
        raise ParameterError(
            "target",
            f"{column.name!r} contains {column.note}, but a neuron requires two values: "
            "choose another target, or fit a full table model",
        )
    if len(metadata.schema.modeled_columns) < 2:
        raise ParameterError(
            "target", f"{column.name!r} is the only modelled column, so a neuron has no inputs"
        )
    return column


def _check_design_size(columns: list[ModeledColumn], row_count: int) -> None:
    """Raise a ValueError if the design matrix could exceed `MAX_DESIGN_SIZE` elements."""
    input_count = sum(1 if column.is_ordered else column.value_state_count for column in columns)
    if row_count * input_count > MAX_DESIGN_SIZE:
        raise ValueError(
            f"{row_count:,} rows × {input_count:,} inputs are above a neuron's limit of "
            f"{MAX_DESIGN_SIZE:,}: fit a full table model"
        )


def _is_boolean(column: CategoryColumn) -> bool:
    """Test whether the levels of `column` mean true and false."""
    return has_boolean_labels(column.levels)


def _get_positive_level(column: CategoryColumn) -> int:
    """Return the index of the true level of a boolean `column`, and 1 for another binary one."""
    is_true_first = _is_boolean(column) and BOOLEAN_TOKENS[normalize_text(column.levels[0])]
    return 0 if is_true_first else 1


def _build_column_inputs(column: ModeledColumn, values: np.ndarray) -> list[_NeuronInput]:
    """Encode `values` as one input if `column` is boolean or ordered, and else one-hot."""
    name = str(column.name)
    states = np.where(np.isfinite(values), column.encode_values(values), np.nan)
    if isinstance(column, CategoryColumn) and _is_boolean(column):
        return [
            _NeuronInput(name, name, states if _get_positive_level(column) == 1 else 1 - states)
        ]
    if column.is_ordered:
        description = f"a {column.comparative_adjective} {name}"
        return [_NeuronInput(name, description, column.to_numeric_values(values))]

    inputs = []
    exact_state_mask = column.exact_state_mask
    first_state = 1 if column.value_state_count == 2 else 0  # One of two indicators is redundant.
    for state in range(first_state, column.value_state_count):
        level = column.format_state(state) if exact_state_mask[state] else "a rare level"
        label = f"{name} = {level}"
        indicators = np.where(np.isnan(states), np.nan, states == state)
        inputs.append(_NeuronInput(label, label, indicators))
    return inputs


def _build_inputs(metadata: TableMetadata, values: np.ndarray) -> list[_NeuronInput]:
    """Encode all columns of `values` except the target."""
    inputs = []
    for column_index, column in enumerate(metadata.schema.modeled_columns):
        # The inputs of a multi-select column are its derived columns.
        if column_index != metadata.target_index and not isinstance(column, MultiSelectColumn):
            inputs += _build_column_inputs(column, values[:, column_index])
    return inputs


def _list_inputs(metadata: TableMetadata) -> list[_NeuronInput]:
    """List the inputs with their labels and descriptions, but without rows."""
    return _build_inputs(metadata, np.empty((0, len(metadata.schema.modeled_columns))))


def _stack_inputs(inputs: list[_NeuronInput]) -> np.ndarray:
    """Stack `inputs` into a design matrix of shape (row_count, input_count)."""
    return np.column_stack([neuron_input.values for neuron_input in inputs])


def _describe_effect(effect: float, outcome: str) -> str:
    """Describe a change of `effect` in the log odds of `outcome`."""
    for min_effect, template in _EFFECT_TEMPLATES.items():
        if abs(effect) >= min_effect:
            return template.format(outcome=outcome, direction="more" if effect > 0 else "less")
    return "hardly any difference"
