"""Monte Carlo maximum likelihood along a few directions, too few to overfit the draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from conca.utils.numerics import logsumexp, softmax


@dataclass(frozen=True)
class TrustRegionConfig:
    """Heuristic limits within which importance weights predict the mass of each region."""

    #: The standard deviation of a step's log density ratios within a region, in nats.
    max_std: float = 1.5
    #: The penalty of twice that deviation, in nats per row.
    penalty: float = 0.01


TRUST_REGION = TrustRegionConfig()

# A mode of probability 1e-3 can carry most of the covariances, so the gradient must get this small.
_GRADIENT_TOLERANCE = 1e-7
_MAX_ITERATION_COUNT = 200
_MIN_RELATIVE_CURVATURE = 1e-10


class SubspaceProblem(NamedTuple):
    """An exponential family with one coefficient per direction, and a quadratic penalty."""

    #: Shape (draw_count, direction_count): the sufficient statistics minus their data means.
    statistics: np.ndarray
    #: The normalized log weight and the region of each draw.
    log_weights: np.ndarray
    regions: np.ndarray
    penalty_gradient: np.ndarray
    penalty_hessian: np.ndarray


def solve_subspace_problem(problem: SubspaceProblem) -> np.ndarray:
    """Return the coefficients of the highest penalized likelihood within the trust region."""
    config = TRUST_REGION
    statistics = problem.statistics
    region_covariances = np.array(
        [
            np.cov(statistics[problem.regions == region].T, ddof=0)
            for region in np.unique(problem.regions)
        ]
    )
    basis = _compute_whitening_basis(np.cov(statistics.T, ddof=0) + problem.penalty_hessian)

    def compute_loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = basis @ point
        log_weights = problem.log_weights + statistics @ coefficients
        hessian_product = problem.penalty_hessian @ coefficients
        loss = logsumexp(log_weights)
        loss += (problem.penalty_gradient + hessian_product / 2) @ coefficients
        gradient = softmax(log_weights) @ statistics + problem.penalty_gradient + hessian_product

        covariance_products = region_covariances @ coefficients
        stds = np.sqrt(np.maximum(covariance_products @ coefficients, config.max_std**2))
        excesses = stds / config.max_std - 1
        loss += config.penalty * (excesses @ excesses)
        gradient += 2 * config.penalty / config.max_std * (excesses / stds) @ covariance_products
        return float(loss), gradient @ basis

    if not basis.size:
        return np.zeros(len(basis))
    result = minimize(
        compute_loss_and_gradient,
        np.zeros(basis.shape[1]),
        jac=True,
        method="BFGS",
        options={"gtol": _GRADIENT_TOLERANCE, "maxiter": _MAX_ITERATION_COUNT},
    )
    return basis @ result.x


def _compute_whitening_basis(hessian: np.ndarray) -> np.ndarray:
    """Return columns along which `hessian` is the identity, without its redundant directions."""
    scales = np.sqrt(np.diag(hessian))
    scales[scales == 0] = 1
    curvatures, vectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    is_used = curvatures > _MIN_RELATIVE_CURVATURE
    return vectors[:, is_used] / np.sqrt(curvatures[is_used]) / scales[:, None]
