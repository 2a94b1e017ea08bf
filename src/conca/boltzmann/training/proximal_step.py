"""One step of Boltzmann learning whose negative phase is a set of importance-weighted samples.

The step maximizes the Monte Carlo log-likelihood (Geyer and Thompson, 1992) minus a quadratic
penalty on its length. Directions of high curvature, such as the weights of modes, cause the large
moment errors and are solved in one step. The others hardly move, so the fit's regularization stays.

A step has enough directions to overfit the draws of a rare mode, whose true weight then grows. So
one half of the chains proposes the step, and the other half refits it within a small subspace.
"""

import itertools
import math

import numpy as np
from scipy.optimize import minimize
from sklearn.utils.extmath import randomized_svd

from conca.boltzmann.inference.stratified_ais import WeightedDraws
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.subspace_step import SubspaceProblem, solve_subspace_problem
from conca.runtime.progress import track_progress
from conca.utils.numerics import logsumexp, softmax

MAX_ITERATION_COUNT = 25
# Added to each unit's variance, so that a nearly constant unit does not get a huge step.
_VARIANCE_FLOOR = 0.005
# The principal components whose linear and quadratic terms belong to the subspace.
_COMPONENT_COUNT = 2


def take_proximal_step(
    parameters: RBMParameters,
    rows: np.ndarray,
    draws: WeightedDraws,
    observation_count: float,
    weight_decay: float,
) -> RBMParameters:
    """Raise the likelihood of the complete `rows`, given `draws` from `parameters`.

    `observation_count` is the sample size behind `rows`, and `weight_decay` is the precision of the
    weights' prior per observation. Weights and couplings that are zero stay zero.
    """
    objective, held_out_objective = (
        _Objective(parameters, rows, half, observation_count, weight_decay)
        for half in (draws.select_chains(slice(start, None, 2)) for start in range(2))
    )
    with track_progress("matching moments") as report_progress:
        result = minimize(
            objective.compute_loss_and_gradient,
            np.zeros(objective.size),
            jac=True,
            method="L-BFGS-B",
            callback=lambda _: report_progress(0),
            options={"maxiter": MAX_ITERATION_COUNT, "maxfun": MAX_ITERATION_COUNT, "ftol": 1e-6},
        )
    directions = objective.create_directions(result.x)
    coefficients = solve_subspace_problem(held_out_objective.restrict_to_subspace(directions))
    return objective.apply_step(coefficients @ directions)


class _Objective:
    """The penalized negative log-likelihood, as a function of a step for standardized units.

    The step consists of the visible biases, the hidden biases, and the nonzero entries of the
    matrix [weights, upper triangle of couplings].
    """

    def __init__(
        self,
        parameters: RBMParameters,
        rows: np.ndarray,
        draws: WeightedDraws,
        observation_count: float,
        weight_decay: float,
    ) -> None:
        self._parameters = parameters
        self._weight_decay = weight_decay
        self._row_count = len(rows)
        draws = draws.split_chains()
        self._log_weights = draws.log_weights - logsumexp(draws.log_weights)
        self._regions = draws.regions
        states = np.vstack([rows, draws.states[:, 0]])

        self._visible_means = rows.mean(axis=0, dtype=np.float64)
        self._visible_scales = np.sqrt(rows.var(axis=0, dtype=np.float64) + _VARIANCE_FLOOR)
        self._states = ((states - self._visible_means) / self._visible_scales).astype(np.float32)
        self._fields = states @ parameters.weights.astype(np.float32)
        self._fields += parameters.hidden_bias.astype(np.float32)
        hidden_means, self._log_normalizers = _activate_hidden_units(self._fields.copy())
        self._hidden_states = hidden_means
        self._hidden_means = hidden_means[: len(rows)].mean(axis=0)
        self._hidden_scales = np.sqrt(
            self._hidden_means * (1 - self._hidden_means) + _VARIANCE_FLOOR
        )

        matrix = parameters.weights
        column_scales = self._hidden_scales
        if parameters.couplings is not None:
            matrix = np.hstack([matrix, np.triu(parameters.couplings)])
            column_scales = np.append(column_scales, self._visible_scales)
        self._mask = matrix != 0
        self._entries = matrix[self._mask]
        self._entry_scales = np.outer(self._visible_scales, column_scales)[self._mask]
        self._bias_count = parameters.visible_count + parameters.hidden_count
        self.size = self._bias_count + len(self._entries)
        # The noise in the gradient then moves the model by a KL divergence well below 1.
        sample_size = min(observation_count, len(self._log_weights) / 2)
        self._penalty = 0.5 + 2 * math.sqrt(self.size / sample_size)

    def _split_step(self, step: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the steps of the visible biases, hidden biases, weights and upper couplings."""
        visible_count = self._parameters.visible_count
        matrix = np.zeros(self._mask.shape, step.dtype)
        matrix[self._mask] = step[self._bias_count :]
        weights, couplings = np.hsplit(matrix, [self._parameters.hidden_count])
        hidden_bias = step[visible_count : self._bias_count] / self._hidden_scales
        return step[:visible_count], hidden_bias, weights / self._hidden_scales, couplings

    def _compute_changes(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's change of the hidden fields, and of the other log density terms."""
        states = self._states
        visible_bias, hidden_bias, weights, couplings = self._split_step(step.astype(np.float32))
        field_changes = states @ weights
        field_changes += hidden_bias
        visible_changes = states @ (visible_bias - weights @ self._hidden_means)
        if couplings.size:
            visible_changes += np.einsum("nv,nv->n", states @ couplings, states)
        return field_changes, visible_changes

    def _compute_penalty(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the quadratic penalty of `step` and of the resulting weights, and its gradient."""
        entries = self._entries + step[self._bias_count :] / self._entry_scales
        penalty = (self._penalty * (step @ step) + self._weight_decay * (entries @ entries)) / 2
        gradient = self._penalty * step
        gradient[self._bias_count :] += self._weight_decay * entries / self._entry_scales
        return penalty, gradient

    def compute_loss_and_gradient(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        fields, visible_changes = self._compute_changes(step)
        fields += self._fields
        hidden_means, log_normalizers = _activate_hidden_units(fields)
        log_ratios = log_normalizers - self._log_normalizers + visible_changes

        log_weights = self._log_weights + log_ratios[self._row_count :]
        loss = logsumexp(log_weights) - log_ratios[: self._row_count].mean(dtype=np.float64)
        draw_weights = softmax(log_weights)
        draw_weights[draw_weights < 1e-12] = 0  # denormal floats would slow the products
        signed_weights = np.append(np.full(self._row_count, -1 / self._row_count), draw_weights)
        gradient = self._sum_statistics(signed_weights.astype(np.float32), hidden_means)
        penalty, penalty_gradient = self._compute_penalty(step)
        return float(loss + penalty), gradient + penalty_gradient

    def create_directions(self, step: np.ndarray) -> np.ndarray:
        """Return the rows that span the subspace: `step`, its biases, and collective terms.

        The draws are not weighted here, so the principal components point at rare modes too.
        """
        hidden_states = (self._hidden_states - self._hidden_means) / self._hidden_scales
        units = np.hstack([self._states, hidden_states])
        _, _, components = randomized_svd(units, _COMPONENT_COUNT, n_iter=3, random_state=0)
        bias_directions = np.vstack([step[: self._bias_count], components])
        directions = [step, *np.pad(bias_directions, [(0, 0), (0, len(self._entries))])]
        # The mask's rows are the visible units, and its columns start with the hidden ones.
        visible_count, column_count = self._mask.shape
        row_parts = components[:, :visible_count]
        column_parts = np.roll(components, -visible_count, axis=1)[:, :column_count]
        for first, second in itertools.combinations_with_replacement(range(len(components)), 2):
            matrix = np.outer(row_parts[first], column_parts[second])
            matrix += np.outer(row_parts[second], column_parts[first])
            directions.append(np.pad(matrix[self._mask], (self._bias_count, 0)))
        return np.array(directions)

    def restrict_to_subspace(self, directions: np.ndarray) -> SubspaceProblem:
        """Return this objective along `directions`, to first order in the hidden fields."""
        _, initial_gradient = self._compute_penalty(np.zeros(self.size))
        log_ratios = []
        penalty_hessian = []
        for direction in directions:
            field_changes, visible_changes = self._compute_changes(direction)
            hidden_changes = np.einsum("nh,nh->n", field_changes, self._hidden_states)
            log_ratios.append(visible_changes + hidden_changes)
            _, gradient = self._compute_penalty(direction)
            penalty_hessian.append(directions @ (gradient - initial_gradient))
        row_ratios, draw_ratios = np.split(np.array(log_ratios, np.float64).T, [self._row_count])
        return SubspaceProblem(
            statistics=draw_ratios - row_ratios.mean(axis=0),
            log_weights=self._log_weights,
            regions=self._regions,
            penalty_gradient=directions @ initial_gradient,
            penalty_hessian=np.array(penalty_hessian),
        )

    def _sum_statistics(self, state_weights: np.ndarray, hidden_means: np.ndarray) -> np.ndarray:
        """Sum the standardized sufficient statistics, in the layout of a step."""
        weighted_states = self._states * state_weights[:, None]
        hidden_means -= self._hidden_means
        matrix = weighted_states.T @ hidden_means / self._hidden_scales
        if self._parameters.couplings is not None:
            matrix = np.hstack([matrix, weighted_states.T @ self._states])
        visible_sums = state_weights @ self._states
        hidden_sums = state_weights @ hidden_means / self._hidden_scales
        return np.concatenate([visible_sums, hidden_sums, matrix[self._mask]], dtype=np.float64)

    def apply_step(self, step: np.ndarray) -> RBMParameters:
        """Convert `step` to uncentered units, and add it to the parameters."""
        parameters = self._parameters
        scales = self._visible_scales
        visible_bias, hidden_bias, weights, upper_couplings = self._split_step(step)
        weights = weights / scales[:, None]
        visible_bias = visible_bias / scales - weights @ self._hidden_means
        couplings = None
        if parameters.couplings is not None:
            coupling_step = (upper_couplings + upper_couplings.T) / np.outer(scales, scales)
            visible_bias -= coupling_step @ self._visible_means
            couplings = parameters.couplings + coupling_step
        return parameters.replace_arrays(
            weights=parameters.weights + weights,
            visible_bias=parameters.visible_bias + visible_bias,
            hidden_bias=parameters.hidden_bias + hidden_bias - self._visible_means @ weights,
            couplings=couplings,
        )


def _activate_hidden_units(fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return sigmoid(fields) and the row sums of softplus(fields). Overwrites `fields`."""
    np.maximum(fields, -40, out=fields)
    means = np.reciprocal(1 + np.exp(-fields))
    fields -= np.log(means)
    return means, fields.sum(axis=1, dtype=np.float64)
