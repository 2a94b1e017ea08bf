"""Penalized linear and logistic regression, with the penalty chosen by cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.lasso import solve_lasso
from conca.runtime.executor import Task
from conca.tables.distribution.boosting import LossTerms, compute_softmax_loss
from conca.tables.distribution.sample_design import RowSplit
from conca.utils.numerics import softmax


@dataclass(frozen=True)
class RegressionConfig:
    """The penalty grids, for standardized features. All values are heuristic."""

    ridge_penalties: tuple[float, ...] = tuple(np.logspace(1, -8, 19))
    lasso_penalties: tuple[float, ...] = tuple(np.logspace(-0.5, -2.5, 9))
    #: Coordinate descent stops at this change in the mean squared error per step.
    lasso_tolerance: float = 1e-6
    max_lasso_sweep_count: int = 100
    #: Logistic regression takes this many steps at each ridge penalty, from the previous solution.
    logistic_penalties: tuple[float, ...] = tuple(np.logspace(0, -5, 11))
    logistic_step_count: int = 15


REGRESSION = RegressionConfig()


class LinearModel(NamedTuple):
    #: Shape (feature_count + 1, output_count). The last row contains the intercepts.
    coefficients: np.ndarray

    def compute_outputs(self, features: np.ndarray) -> np.ndarray:
        return features @ self.coefficients[:-1] + self.coefficients[-1]


def fit_linear_models(
    features: np.ndarray, responses: np.ndarray, weights: np.ndarray, splits: Sequence[RowSplit]
) -> Task[list[LinearModel]]:
    """Fit one model per split, which averages over the penalties by their validation likelihood.

    The single best penalty on a few validation rows is often too large or too small by chance.
    """
    scaled = (
        np.column_stack([features, responses, np.ones(len(features))]) * np.sqrt(weights)[:, None]
    )
    total_moments = scaled.T @ scaled
    paths = []
    validation_errors = 0.0
    for split in splits:
        held_out = scaled[split.validation_rows]
        moments = held_out.T @ held_out
        path = []
        for model in _trace_penalty_path(total_moments - moments):
            path.append(model)
            yield 0.0
        residual_maps = np.insert([model.coefficients[:, 0] for model in path], -1, -1, axis=1)
        validation_errors += ((residual_maps @ moments) * residual_maps).sum(axis=1)
        paths.append(path)
    validation_count = sum(len(split.validation_rows) for split in splits)
    log_errors = np.log(np.maximum(validation_errors, np.finfo(float).tiny))
    shares = softmax(-validation_count / 2 * log_errors)
    return [
        LinearModel(np.tensordot(shares, [model.coefficients for model in path], 1))
        for path in paths
    ]


def _trace_penalty_path(moments: np.ndarray) -> Iterator[LinearModel]:
    """Yield the model of each penalty, from the sums of products of [features, response, 1]."""
    normalized = moments / moments[-1, -1]
    means = normalized[-1, :-1]
    covariance = normalized[:-1, :-1] - np.outer(means, means)
    gram = covariance[:-1, :-1] + min(REGRESSION.ridge_penalties) * np.eye(len(means) - 1)
    correlations = covariance[:-1, -1].copy()

    def create_model(coefficients: np.ndarray) -> LinearModel:
        return LinearModel(np.append(coefficients, means[-1] - means[:-1] @ coefficients)[:, None])

    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    projections = correlations @ eigenvectors
    for penalty in REGRESSION.ridge_penalties:
        yield create_model(eigenvectors @ (projections / (eigenvalues + penalty)))

    coefficients = np.zeros(len(gram))
    for penalty in REGRESSION.lasso_penalties:
        solve_lasso(
            gram,
            penalty,
            REGRESSION.lasso_tolerance,
            REGRESSION.max_lasso_sweep_count,
            correlations,
            coefficients,
        )
        yield create_model(coefficients)
        # The relaxed lasso of Meinshausen (2007) keeps the selection, without the shrinkage.
        support = np.flatnonzero(coefficients)
        relaxed = np.zeros(len(gram))
        relaxed[support] = np.linalg.solve(gram[np.ix_(support, support)], covariance[support, -1])
        yield create_model(relaxed)


def fit_logistic_models(
    features: np.ndarray,
    states: np.ndarray,
    output_count: int,
    weights: np.ndarray,
    splits: Sequence[RowSplit],
) -> Task[list[LinearModel]]:
    """Fit one multinomial ridge regression per split, with the best penalty on the validation rows.

    The steps are Nesterov's, preconditioned by the bound on the Hessian of Böhning (1992), which is
    diagonal in the eigenbasis of the features. The path ends when the validation loss increases.
    """
    means = np.average(features, axis=0, weights=weights)
    centered = features - means
    eigenvalues, eigenvectors = np.linalg.eigh((centered.T * weights) @ centered / weights.sum())
    design = np.column_stack([centered @ eigenvectors, np.ones(len(features))])
    curvatures = np.append(eigenvalues, 1)[:, None] * (0.5 if output_count > 1 else 0.25)
    is_penalized = np.arange(len(curvatures))[:, None] < len(eigenvalues)

    # All splits advance together, as one batch in which a split's validation rows have no weight.
    training_weights = np.zeros((len(splits), len(features), 1))
    validation_weights = np.zeros((len(splits), len(features)))
    for index, (validation_rows, training_rows) in enumerate(splits):
        training_weights[index, training_rows, 0] = (
            weights[training_rows] / weights[training_rows].sum()
        )
        validation_weights[index, validation_rows] = weights[validation_rows]
    batch_states = np.tile(states, len(splits))

    def evaluate_loss(coefficients: np.ndarray) -> LossTerms:
        return compute_softmax_loss((design @ coefficients).reshape(-1, output_count), batch_states)

    best_coefficients = coefficients = np.zeros((len(splits), design.shape[1], output_count))
    best_loss = np.inf
    for penalty in REGRESSION.logistic_penalties:
        penalties = np.where(is_penalized, penalty, 0)
        previous_coefficients = coefficients
        for step in range(REGRESSION.logistic_step_count):
            lookahead = coefficients + (step + 2) / (step + 5) * (
                coefficients - previous_coefficients
            )
            residuals = evaluate_loss(lookahead).gradients.reshape(len(splits), -1, output_count)
            gradients = design.T @ (training_weights * residuals) + penalties * lookahead
            previous_coefficients = coefficients
            coefficients = lookahead - gradients / (curvatures + penalties)
            yield 0.0
        loss = validation_weights.ravel() @ evaluate_loss(coefficients).losses
        if loss >= best_loss:
            break
        best_loss = loss
        best_coefficients = coefficients
    slopes = eigenvectors @ best_coefficients[:, :-1]
    intercepts = best_coefficients[:, -1] - means @ slopes
    return [LinearModel(np.vstack(parts)) for parts in zip(slopes, intercepts, strict=True)]
