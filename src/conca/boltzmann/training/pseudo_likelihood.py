"""Maximum pseudo-likelihood estimation of a fully observed Boltzmann machine (Besag, 1975)."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from conca.boltzmann.matrices import iterate_dense_chunks, pad_to_lanes, sum_softplus
from conca.boltzmann.training.dataset import Dataset
from conca.boltzmann.training.reporting import print_record
from conca.runtime.progress import track_progress
from conca.utils.numerics import sigmoid

_MAX_ITERATIONS = 300


class PairwiseTerms(NamedTuple):
    """The energy -biases·x - ½ xᵀ couplings x of 0/1 units x."""

    couplings: np.ndarray
    biases: np.ndarray


class _Objective:
    """The penalized negative log pseudo-likelihood per row.

    Its argument consists of the trainable couplings and then the centered biases, each divided by
    the square root of its inverse curvature at independence. That makes it well conditioned.
    """

    def __init__(self, dataset: Dataset, coupling_mask: np.ndarray, prior: float) -> None:
        rows = dataset.rows
        self._prior = prior
        self._means = dataset.means
        self._total_weight = dataset.total_weight
        self._row_weights = (
            np.ones(dataset.row_count) if dataset.weights is None else dataset.weights
        )
        self._unit_count = len(dataset.means)
        shape = (dataset.row_count, self._unit_count)
        self._rows = csr_array((rows.values, rows.indices, rows.starts), shape=shape)
        self._pairs = np.nonzero(np.triu(coupling_mask, 1))
        self._initial_biases = np.log(self._means / (1 - self._means))
        variance = self._means * (1 - self._means)
        first, second = self._pairs
        coupling_curvature = 2 * variance[first] * variance[second] + 2 * prior / self._total_weight
        self.preconditioner = (
            np.append(coupling_curvature, variance) + 1 / self._total_weight
        ) ** -0.5

    def unpack_centered_terms(self, point: np.ndarray) -> PairwiseTerms:
        """Convert `point` to couplings and to the biases of centered units."""
        values = point * self.preconditioner
        upper = np.zeros((self._unit_count, self._unit_count))
        upper[self._pairs] = values[: -self._unit_count]
        return PairwiseTerms(upper + upper.T, self._initial_biases + values[-self._unit_count :])

    def compute_loss_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        couplings, biases = self.unpack_centered_terms(point)
        # Each coupling appears in two conditionals, so its prior counts twice. One pseudo-row equal
        # to the means keeps the bias of a constant column finite.
        pseudo_row_loss = np.sum(np.logaddexp(0, biases) - self._means * biases)
        loss = self._prior * (couplings**2).sum() / 2 + pseudo_row_loss
        coupling_gradient = self._prior * couplings
        bias_gradient = sigmoid(biases) - self._means
        start = 0
        for chunk in iterate_dense_chunks(self._rows):
            weights = self._row_weights[start : start + len(chunk)]
            start += len(chunk)
            centered = chunk - self._means
            fields = centered @ couplings + biases
            log_normalizers = sum_softplus(pad_to_lanes(fields, -np.inf), np.zeros_like(biases))
            loss += weights @ (log_normalizers - np.einsum("nv,nv->n", chunk, fields))
            residuals = (sigmoid(fields) - chunk) * weights[:, None]
            coupling_gradient += centered.T @ residuals
            bias_gradient += residuals.sum(axis=0)
        pair_gradient = (coupling_gradient + coupling_gradient.T)[self._pairs]
        gradient = np.append(pair_gradient, bias_gradient) * self.preconditioner
        return loss / self._total_weight, gradient / self._total_weight


def maximize_pseudo_likelihood(
    dataset: Dataset, coupling_mask: np.ndarray, prior: float, *, verbose: bool
) -> PairwiseTerms:
    """Fit the couplings in `coupling_mask` under a normal prior with precision `prior`."""
    objective = _Objective(dataset, coupling_mask, prior)
    gradient_tolerance = 1e-2 / dataset.total_weight**0.5  # 1% of the gradient's sampling error
    iterations = itertools.count()
    with track_progress("learning") as report_progress:
        result = minimize(
            objective.compute_loss_and_gradient,
            np.zeros_like(objective.preconditioner),
            jac=True,
            method="L-BFGS-B",
            callback=lambda _: report_progress(next(iterations) / _MAX_ITERATIONS),
            options={"maxiter": _MAX_ITERATIONS, "gtol": gradient_tolerance, "ftol": 1e-10},
        )
    if verbose:
        print_record({"iterations": result.nit, "pseudo-likelihood": -result.fun})
    couplings, centered_biases = objective.unpack_centered_terms(result.x)
    return PairwiseTerms(couplings, centered_biases - couplings @ dataset.means)
