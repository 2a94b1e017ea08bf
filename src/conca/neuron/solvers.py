"""Solvers for the weights of one sigmoid unit.

This module does not import scikit-learn, so that `TableNeuron` starts quickly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.runtime.progress import track_progress
from conca.utils.numerics import sigmoid
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_choice, check_positive

RULES = ("log_loss", "classroom")
MAX_INPUT_COUNT = 5000

UNSUPPORTED_INFERENCE_MESSAGE = (
    "minimize, sample and log_partition do not support a neuron, which does not model its inputs: "
    "use predict_proba, or a TableModel for the joint distribution of a row"
)


@dataclass(frozen=True)
class SolverConfig:
    """Iteration counts and tolerances of the solvers.

    The "classroom" rule is defined with 1,000 epochs. The other values are heuristic.
    """

    epoch_count: int = 1000
    #: Upper bound on the epochs recorded in the history. They are spaced geometrically, because
    #: the weights change ever more slowly.
    recorded_epoch_count: int = 80
    max_newton_steps: int = 100
    #: Newton's method stops when the squared Newton decrement, relative to the loss, is below this.
    newton_tolerance: float = 1e-12
    #: Added to each row's Bernoulli variance, so that the Hessian stays positive definite.
    min_variance: float = 1e-12
    #: The Hessian is reused until a row's log odds has changed by this much. Its relative error is
    #: then at most exp(this) - 1 (Bach, 2010, "Self-concordant analysis for logistic regression").
    max_log_odds_drift: float = 0.1
    #: Rows per block of the Hessian's sum. At a few dozen inputs, a block fits in the CPU cache.
    hessian_block_size: int = 2048


SOLVER_CONFIG = SolverConfig()


class NeuronFit(NamedTuple):
    """The result of `fit_weights`, in the units of the inputs."""

    #: Shape (input_count,).
    weights: np.ndarray
    bias: float
    #: The mean of each input, which replaces its missing values. Shape (input_count,).
    means: np.ndarray
    #: The weights followed by the bias, keyed by iteration number.
    history: dict[int, np.ndarray]


class _Iterate(NamedTuple):
    """A point of Newton's method, with each row's log odds and the penalized loss there."""

    parameters: np.ndarray
    log_odds: np.ndarray
    loss: float


def impute_means(inputs: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return `inputs` with each NaN replaced by its column's entry in `means`."""
    is_missing = np.isnan(inputs)
    return np.where(is_missing, means, inputs) if is_missing.any() else inputs


def _compute_column_means(inputs: np.ndarray, row_weights: np.ndarray | None) -> np.ndarray:
    """Return the weighted mean of each column's observed values, or 0 if it has none."""
    weights = np.ones(len(inputs)) if row_weights is None else row_weights
    means = weights @ inputs / weights.sum()
    if not np.isnan(means).any():
        return means
    is_missing = np.isnan(inputs)
    totals = weights @ ~is_missing
    return weights @ np.where(is_missing, 0, inputs) / np.where(totals > 0, totals, 1)


def compute_input_scales(inputs: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
    """Return the range of each binary column, and two standard deviations of any other column.

    Dividing by these scales makes binary and continuous inputs comparable (Gelman, 2008).
    """
    minima = np.fmin.reduce(inputs)
    maxima = np.fmax.reduce(inputs)
    is_continuous = ((inputs > minima) & (inputs < maxima)).any(axis=0)
    scales = np.where(maxima > minima, maxima - minima, 1.0)
    # Dividing by the range first prevents overflow and underflow in the variance.
    normalized = inputs[:, is_continuous] / scales[is_continuous]
    deviations = normalized - _compute_column_means(normalized, row_weights)
    scales[is_continuous] *= 2 * np.sqrt(_compute_column_means(deviations**2, row_weights))
    return scales


def fit_weights(
    inputs: np.ndarray,
    targets: np.ndarray,
    *,
    rule: str,
    alpha: float,
    random_state: Seed,
    row_weights: np.ndarray | None = None,
) -> NeuronFit:
    """Fit the weights and the bias of a sigmoid unit.

    Parameters
    ----------
    inputs : ndarray of shape (row_count, input_count)
        NaN marks a missing value.
    targets : ndarray of shape (row_count,)
        1 or True for the positive class, 0 or False for the negative class.
    rule, alpha, random_state
        As in `conca.Neuron`.
    row_weights : ndarray of shape (row_count,), optional
        The positive factor on each row's loss.

    Returns
    -------
    NeuronFit
    """
    check_choice("rule", rule, RULES)
    input_count = inputs.shape[1]
    if input_count > MAX_INPUT_COUNT:
        raise ValueError(
            f"the data has {input_count:,} inputs, above the limit of {MAX_INPUT_COUNT:,} for a "
            "neuron: remove some columns"
        )
    if row_weights is None:
        row_weights = np.ones(len(inputs))
    means = _compute_column_means(inputs, row_weights)
    if rule == "classroom":
        history = _fit_squared_error(
            impute_means(inputs, means), targets, row_weights, create_rng(random_state)
        )
    else:
        history = _fit_log_loss(inputs, targets, row_weights, means, check_positive("alpha", alpha))
    parameters = history[max(history)]
    return NeuronFit(parameters[:-1].copy(), float(parameters[-1]), means, history)


def _fit_squared_error(
    inputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray, rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Run gradient descent on the squared error, without a bias, and return the history."""
    epoch_count = SOLVER_CONFIG.epoch_count
    spaced_epochs = np.geomspace(1, epoch_count, SOLVER_CONFIG.recorded_epoch_count)
    recorded_epochs = set(spaced_epochs.round().astype(int).tolist())
    weights = 2 * rng.random(inputs.shape[1:]) - 1
    history = {0: np.append(weights, 0.0)}
    with track_progress("learning") as report_progress:
        for epoch in range(1, epoch_count + 1):
            outputs = sigmoid(inputs @ weights)
            weights += inputs.T @ (row_weights * (targets - outputs) * outputs * (1 - outputs))
            if epoch in recorded_epochs:
                history[epoch] = np.append(weights, 0.0)
            report_progress(epoch / epoch_count)
    return history


def _fit_log_loss(
    inputs: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    means: np.ndarray,
    alpha: float,
) -> dict[int, np.ndarray]:
    """Fit ridge logistic regression on standardized inputs, and return the unscaled history."""
    scales = compute_input_scales(inputs, row_weights)
    design_matrix = np.empty((len(inputs), len(means) + 1), order="F")
    design_matrix[:, -1] = 1
    np.subtract(impute_means(inputs, means), means, out=design_matrix[:, :-1])
    design_matrix[:, :-1] /= scales
    history = {}
    with track_progress("learning") as report_progress:
        iterates = _iterate_newton_steps(design_matrix, targets, row_weights, alpha)
        for step, parameters in enumerate(iterates):
            weights = parameters[:-1] / scales
            history[step] = np.append(weights, parameters[-1] - weights @ means)
            report_progress(1 - 0.7**step)  # The total step count is not known in advance.
    return history


def _compute_weighted_gram_matrix(design_matrix: np.ndarray, row_factors: np.ndarray) -> np.ndarray:
    """Return Xᵀ diag(row_factors) X for X = `design_matrix`, to float32 precision."""
    # A block has at least as many rows as columns, so that its product outweighs the addition.
    row_count, column_count = design_matrix.shape
    block_size = max(SOLVER_CONFIG.hessian_block_size, column_count)
    root_factors = np.sqrt(row_factors).astype(np.float32)[:, None]
    gram_matrix = np.zeros((column_count, column_count))
    for start in range(0, row_count, block_size):
        block = design_matrix[start : start + block_size].astype(np.float32)
        block *= root_factors[start : start + block_size]
        gram_matrix += block.T @ block
    return gram_matrix


def _iterate_newton_steps(
    design_matrix: np.ndarray, targets: np.ndarray, row_weights: np.ndarray, alpha: float
) -> Iterator[np.ndarray]:
    """Yield the iterates of damped Newton's method on log loss + alpha * |weights|² / 2.

    The last column of `design_matrix` is 1, and its parameter is the unpenalized bias. SciPy's
    solvers are not used because importing them takes longer than most fits, and they are slower on
    all but wide inputs (see benchmarks/neuron.py).
    """
    penalties = np.append(np.full(design_matrix.shape[1] - 1, alpha), 0)
    error_signs = np.where(targets, -1.0, 1.0)

    def evaluate_loss(parameters: np.ndarray) -> _Iterate:
        log_odds = design_matrix @ parameters
        errors = error_signs * log_odds
        # This form of softplus is faster than np.logaddexp.
        log_losses = np.maximum(errors, 0) + np.log1p(np.exp(-np.abs(errors)))
        loss = row_weights @ log_losses + penalties @ parameters**2 / 2
        return _Iterate(parameters, log_odds, loss)

    current = evaluate_loss(np.zeros(design_matrix.shape[1]))
    hessian_log_odds = np.full(len(targets), np.inf)
    yield current.parameters
    for _ in range(SOLVER_CONFIG.max_newton_steps):
        outputs = sigmoid(current.log_odds)
        residuals = row_weights * (outputs - targets)
        gradient = design_matrix.T @ residuals + penalties * current.parameters
        if np.abs(current.log_odds - hessian_log_odds).max() > SOLVER_CONFIG.max_log_odds_drift:
            variances = row_weights * (outputs * (1 - outputs) + SOLVER_CONFIG.min_variance)
            hessian = _compute_weighted_gram_matrix(design_matrix, variances) + np.diag(penalties)
            hessian_log_odds = current.log_odds
        step = np.linalg.solve(hessian, gradient)
        if abs(gradient @ step) < SOLVER_CONFIG.newton_tolerance * (1 + current.loss):
            break
        trial = evaluate_loss(current.parameters - step)
        while trial.loss > current.loss:
            step /= 2
            trial = evaluate_loss(current.parameters - step)
        current = trial
        yield current.parameters
