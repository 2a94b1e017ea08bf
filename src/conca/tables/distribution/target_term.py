"""The supervised term of the target column: a linear model plus boosted trees.

For a number, the linear model is a ridge or lasso regression, and the term is a normal distribution
around the sum. For a category, it is a logistic regression, and the sums are the logits.

Trees are boosted twice: small ones from the linear model, and deeper ones from a constant, which
is better for steps and strong interactions. The term is the blend of the two with the least
validation loss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from conca.runtime.executor import Task
from conca.tables.distribution.boosting import (
    BoostingProblem,
    BoostingResult,
    LossFunction,
    TreeConfig,
    TreeEnsemble,
    boost_trees,
    compute_softmax_loss,
    compute_squared_loss,
    compute_validation_loss,
    expand_logits,
    to_slots,
)
from conca.tables.distribution.coordinates import Coordinates, NumberAxis, get_inlier_range
from conca.tables.distribution.gaussian import GaussianTerm, Normal
from conca.tables.distribution.linear_regression import (
    LinearModel,
    fit_linear_models,
    fit_logistic_models,
)
from conca.tables.distribution.sample_design import RowSplit, SampleDesign
from conca.tables.schema.columns import UNKNOWN_STATE
from conca.tables.schema.derivations import list_hidden_indices

#: A category with more states gets no term, because the cost of a tree grows with their number.
_MAX_STATE_COUNT = 40
#: With fewer validation values, the penalty and the number of trees cannot be chosen.
_MIN_VALIDATION_COUNT = 10
#: The term is trained on at most this many coordinates in all rows together.
_MAX_COORDINATE_COUNT = 10_000_000
_MAX_ROW_COUNT = 200_000
#: The candidates for the share of the trees that start from the linear model.
_BLEND_SHARES = np.array([0, 0.25, 0.5, 0.75, 1])
_MIN_RESIDUAL_STD = 1e-5
#: The range of a log-scaled number is mapped to this length, as a second feature of the column.
_LINEAR_FEATURE_RANGE = 8
#: An ordinal with at most this many levels also has a feature for each step between two levels.
_MAX_STEPPED_LEVEL_COUNT = 12
#: The trees that start from a constant and from the linear model. The values were chosen on the
#: development tables of `benchmarks/tables.py`.
_INTERACTION_TREES = TreeConfig(learning_rate=0.22, l2_penalty=0.3, rows_per_leaf=18)
_RESIDUAL_TREES = TreeConfig(learning_rate=0.15, l2_penalty=2.0, rows_per_leaf=50)


@dataclass(frozen=True)
class TargetTerm:
    """The term of the column `column_index`."""

    column_index: int
    trees: TreeEnsemble
    #: The model on `build_features`.
    linear_model: LinearModel
    #: The root mean squared validation error of a number, in its coordinate.
    residual_std: float
    #: How much the term relies on each column. They are nonnegative.
    importances: np.ndarray

    def predict_cells(
        self, gaussian: GaussianTerm, points: np.ndarray, codes: np.ndarray
    ) -> Normal | np.ndarray:
        """Predict a number's distribution, or the logit of each state."""
        coordinates = gaussian.coordinates
        outputs = self.linear_model.compute_outputs(
            build_features(gaussian, points, self.column_index)
        )
        outputs += self.trees.compute_outputs(to_slots(coordinates, points, codes))
        if self.column_index not in coordinates.number_axes:
            return expand_logits(outputs)
        return Normal(outputs[:, 0], np.full(len(outputs), self.residual_std))


class TargetFit(NamedTuple):
    """The average of the members, and the member of each split of the design."""

    term: TargetTerm
    members: list[TargetTerm]


class _Candidate(NamedTuple):
    """The linear model of each split, and the trees that were boosted from it."""

    linear_models: Sequence[LinearModel]
    boosted: BoostingResult


def count_outputs(coordinates: Coordinates, target_index: int) -> int:
    """Return the number of outputs of each tree."""
    state_count = coordinates.columns[target_index].value_state_count
    return 1 if target_index in coordinates.number_axes or state_count == 2 else state_count


def list_feature_owners(coordinates: Coordinates, target_index: int) -> list[int]:
    """List the column index of each regressor that `build_features` gives."""
    owner_indices = coordinates.owner_indices.tolist()
    for index, axis in coordinates.number_axes.items():
        if index != target_index:
            owner_indices += [index] * _expand_number(axis, np.zeros((1, 1))).shape[1]
    return owner_indices


def build_features(gaussian: GaussianTerm, points: np.ndarray, target_index: int) -> np.ndarray:
    """Build regressors: the completed coordinates, and then the results of `_expand_number`.

    The features of the target itself are 0.
    """
    coordinates = gaussian.coordinates
    target_slice = coordinates.get_slice(target_index)
    points = points.copy()
    points[:, target_slice] = np.nan
    completed = gaussian.complete_points(points).points
    completed[:, target_slice] = 0
    expansions = [
        _expand_number(axis, completed[:, coordinates.get_slice(index)])
        for index, axis in coordinates.number_axes.items()
        if index != target_index
    ]
    return np.hstack([completed, *expansions])


def _expand_number(axis: NumberAxis, points: np.ndarray) -> np.ndarray:
    """Compute the further features of a column from its `points`, of shape (row_count, 1).

    They are the steps of an ordinal, whose levels need not be evenly spaced in their effect, or
    the linear scale of a log-scaled number.
    """
    column = axis.column
    if not column.is_quantitative and column.value_state_count <= _MAX_STEPPED_LEVEL_COUNT:
        positions = axis.to_coordinates(column.state_bounds.lower)
        return np.clip((points - positions[:-1]) / np.diff(positions), 0, 1)
    if axis.log_shift is None:
        return points[:, :0]
    lower, upper = get_inlier_range(column)
    numbers = np.clip(axis.to_numbers(points), lower, upper)
    return _LINEAR_FEATURE_RANGE * (numbers - lower) / (upper - lower)


def _select_labeled_rows(
    is_labeled: np.ndarray, splits: Sequence[RowSplit], max_row_count: int
) -> tuple[np.ndarray, list[RowSplit]]:
    """Select random labeled rows, and express `splits` as indices into that selection."""
    # The first split lists all rows, and its training rows are in random order.
    rows = np.concatenate(
        [splits[0].validation_rows[: max_row_count // 8], splits[0].training_rows]
    )
    rows = rows[is_labeled[rows]][:max_row_count]
    new_indices = np.full(len(is_labeled), -1)
    new_indices[rows] = np.arange(len(rows))
    new_splits = []
    for split in splits:
        parts = [new_indices[part] for part in split]
        new_splits.append(RowSplit(*(part[part >= 0] for part in parts)))
    return rows, new_splits


def fit_target_term(
    gaussian: GaussianTerm,
    values: np.ndarray,
    codes: np.ndarray,
    target_index: int,
    design: SampleDesign,
    rng: np.random.Generator,
) -> Task[TargetFit | None]:
    """Fit the term, or return None if the table is unsuitable."""
    coordinates = gaussian.coordinates
    columns = coordinates.columns
    hidden_indices = list_hidden_indices(columns, target_index)
    input_indices = np.setdiff1d(np.arange(len(columns)), [target_index, *hidden_indices])
    max_row_count = min(_MAX_ROW_COUNT, _MAX_COORDINATE_COUNT // coordinates.dimension)
    is_labeled = coordinates.has_values(codes)[:, target_index]
    rows, splits = _select_labeled_rows(is_labeled, design.splits, max_row_count)
    output_count = count_outputs(coordinates, target_index)
    if (
        len(input_indices) == 0
        or output_count > _MAX_STATE_COUNT
        or columns[target_index].value_state_count < 2
        or sum(len(split.validation_rows) for split in splits) < _MIN_VALIDATION_COUNT
        or min(len(split.training_rows) for split in splits) == 0
    ):
        return None

    codes = codes[rows]
    codes[:, hidden_indices] = UNKNOWN_STATE
    weights = design.weights[rows]
    points = coordinates.encode_rows(values[rows], codes)
    features = build_features(gaussian, points, target_index)
    compute_loss: LossFunction
    if target_index in coordinates.number_axes:
        responses = points[:, coordinates.offsets[target_index]]
        linear_models = yield from fit_linear_models(features, responses, weights, splits)
        compute_loss = compute_squared_loss
        constant = np.array([np.average(responses, weights=weights)])
    else:
        responses = codes[:, target_index]
        linear_models = yield from fit_logistic_models(
            features, responses, output_count, weights, splits
        )
        compute_loss = compute_softmax_loss
        counts = np.bincount(responses, weights, columns[target_index].value_state_count) + 0.5
        constant = np.log(counts / counts[0])[-output_count:]
    constant_model = LinearModel(np.vstack([np.zeros((features.shape[1], output_count)), constant]))

    is_ordered = np.array([column.is_ordered for column in columns])
    slots = to_slots(coordinates, points, codes)
    problem = BoostingProblem(is_ordered, input_indices, slots, responses, weights, compute_loss)
    candidates = []
    for models, config in (
        ([constant_model] * len(splits), _INTERACTION_TREES),
        (linear_models, _RESIDUAL_TREES),
    ):
        initial_outputs = [model.compute_outputs(features) for model in models]
        boosted = yield from boost_trees(problem, config, splits, initial_outputs, rng)
        candidates.append(_Candidate(models, boosted))
    shares, loss = _choose_blend(problem, splits, candidates)

    owner_indices = list_feature_owners(coordinates, target_index)
    importances = shares @ [
        _compute_importances(candidate, features, owner_indices) for candidate in candidates
    ]
    residual_std = max(math.sqrt(loss), _MIN_RESIDUAL_STD)
    members = []
    for index in range(len(splits)):
        parts = [
            TargetTerm(
                target_index, boosted.members[index], models[index], residual_std, importances
            )
            for models, boosted in candidates
        ]
        members.append(_average_terms(parts, shares))
    return TargetFit(_average_terms(members, np.full(len(members), 1 / len(members))), members)


def _choose_blend(
    problem: BoostingProblem, splits: Sequence[RowSplit], candidates: Sequence[_Candidate]
) -> tuple[np.ndarray, float]:
    """Return the best shares of the two `candidates`, and the validation loss of that blend."""
    outputs = np.array([candidate.boosted.validation_outputs for candidate in candidates])
    blends = np.column_stack([1 - _BLEND_SHARES, _BLEND_SHARES])
    losses = [
        compute_validation_loss(problem, splits, np.tensordot(shares, outputs, 1))
        for shares in blends
    ]
    return blends[np.argmin(losses)], min(losses)


def _compute_importances(
    candidate: _Candidate, features: np.ndarray, owner_indices: Sequence[int]
) -> np.ndarray:
    """Compute the greater of each column's shares of the linear variance and the tree gains."""
    gains = candidate.boosted.column_gains
    coefficients = candidate.linear_models[0].coefficients[:-1]
    variances = np.bincount(
        owner_indices, np.square(coefficients).sum(axis=1) * features.var(axis=0)
    )
    importances = np.maximum(variances / (variances.sum() or 1), gains / (gains.sum() or 1))
    return importances / (importances.sum() or 1)


def _average_terms(terms: Sequence[TargetTerm], shares: np.ndarray) -> TargetTerm:
    """Combine `terms` into one whose outputs are the mean of theirs, weighted by `shares`."""
    leaf_count = max(term.trees.leaves.shape[1] for term in terms)
    used_trees = [
        (share, term.trees.extend_depth(leaf_count))
        for share, term in zip(shares.tolist(), terms, strict=True)
        if share > 0
    ]
    trees = TreeEnsemble(
        splits=np.concatenate([ensemble.splits for _, ensemble in used_trees]),
        leaves=np.concatenate([share * ensemble.leaves for share, ensemble in used_trees]),
    )
    coefficients = np.tensordot(shares, [term.linear_model.coefficients for term in terms], 1)
    return replace(terms[0], trees=trees, linear_model=LinearModel(coefficients))
