"""Learning rules of the classical network.

Each rule maps ±1 patterns of shape (pattern_count, neuron_count) to `Weights`. N is neuron_count.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import OptimizeResult, minimize

from conca.hopfield.weights import Weights
from conca.runtime.progress import track_progress

MAX_MPF_NEURON_COUNT = 4096
MAX_STORKEY_PATTERNS_PER_NEURON = 20

# Eigenvalues below this fraction of the largest one are treated as zero.
_RANK_TOLERANCE = 1e-11
_LEVERAGE_TOLERANCE = 1e-9
# A smaller squared distance of a pattern from the span of the previous ones, relative to its
# squared norm, would cost the Cholesky basis its orthogonality.
_MIN_RELATIVE_PIVOT = 1e-4
_MAX_FLOAT32_INTEGER = 2**24
_SUBSTITUTION_BLOCK_SIZE = 128


@dataclass(frozen=True)
class MPFConfig:
    """L-BFGS settings for minimum probability flow. The values are heuristic."""

    max_iterations: int = 2000
    history_size: int = 5
    relative_tolerance: float = 1e-8
    #: Optimization stops below this objective. Below 1, every pattern is a strict local minimum;
    #: smaller values widen the basins of attraction.
    target_flow: float = 1e-3
    #: Exponents are clipped to this magnitude to prevent overflow.
    max_exponent: float = 300


MPF_CONFIG = MPFConfig()


def fit_hebbian_weights(patterns: np.ndarray) -> Weights:
    """Return W = Σ ξξᵀ / N. The sums are kept as integers, so that a zero field is exact."""
    factor = patterns.T
    return Weights.from_factors(factor, factor, scale=1 / len(factor), is_integer=True)


def fit_storkey_weights(patterns: np.ndarray) -> Weights:
    """Apply Storkey's (1997) rule: each pattern adds (ξ_i ξ_j - ξ_i h_ji - h_ij ξ_j) / N to W_ij.

    h_ij is the field on neuron i from all neurons except j. In matrix form, W is multiplied by
    1 + 2 / N and incremented by ξuᵀ + uξᵀ, where u = (ξ / 2 - Wξ) / N. Storing the update vectors u
    keeps W in factored form.
    """
    pattern_count, neuron_count = patterns.shape
    max_pattern_count = MAX_STORKEY_PATTERNS_PER_NEURON * neuron_count
    if pattern_count > max_pattern_count:
        raise ValueError(
            f"patterns has {pattern_count:,} rows, above the limit of {max_pattern_count:,} "
            f"({MAX_STORKEY_PATTERNS_PER_NEURON} per neuron) beyond which rule='storkey' diverges: "
            "store fewer patterns, or use DenseHopfield"
        )
    spins = patterns.astype(np.float64)
    updates = np.zeros((pattern_count, neuron_count))
    diagonal = np.zeros(neuron_count)
    scale = 1.0  # The product of the factors 1 + 2 / N.
    with track_progress("storing") as report_progress:
        for index, pattern in enumerate(spins):
            past_spins = spins[:index]
            past_updates = updates[:index]
            field = past_spins @ pattern @ past_updates + past_updates @ pattern @ past_spins
            field = scale * (field - diagonal * pattern)
            scale *= 1 + 2 / neuron_count
            updates[index] = (pattern / 2 - field) / (neuron_count * scale)
            diagonal += 2 * pattern * updates[index]
            report_progress((index / pattern_count) ** 2)
    left = np.vstack([spins, updates]).T
    right = np.vstack([updates, spins]).T
    return Weights.from_factors(left, right, scale=scale)


def _compute_cholesky_basis(patterns: np.ndarray) -> np.ndarray | None:
    """Return an orthonormal basis of the span as columns, or None for dependent `patterns`."""
    pattern_count, neuron_count = patterns.shape
    if pattern_count > neuron_count:
        return None
    dtype = np.float32 if neuron_count <= _MAX_FLOAT32_INTEGER else np.float64
    spins: np.ndarray = patterns.astype(dtype)
    gram_matrix = (spins @ spins.T).astype(np.float64)
    try:
        factor = np.linalg.cholesky(gram_matrix)
    except np.linalg.LinAlgError:
        return None
    if np.diag(factor).min() ** 2 < _MIN_RELATIVE_PIVOT * neuron_count:
        return None
    # Blocked forward substitution: NumPy has no triangular solver, and SciPy's is slow to import.
    basis = patterns.astype(np.float64)
    for start in range(0, pattern_count, _SUBSTITUTION_BLOCK_SIZE):
        block = slice(start, start + _SUBSTITUTION_BLOCK_SIZE)
        residuals = basis[block] - factor[block, :start] @ basis[:start] if start else basis[block]
        basis[block] = np.linalg.inv(factor[block, block]) @ residuals
    return basis.T


def _compute_eigenvector_basis(patterns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the span as columns, for `patterns` of any rank."""
    pattern_count, neuron_count = patterns.shape
    columns = patterns.T.astype(np.float64)
    uses_gram_matrix = pattern_count <= neuron_count
    product = columns.T @ columns if uses_gram_matrix else columns @ columns.T
    eigenvalues, eigenvectors = np.linalg.eigh(product)
    is_nonzero = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    basis = eigenvectors[:, is_nonzero]
    if uses_gram_matrix:
        basis = columns @ (basis / np.sqrt(eigenvalues[is_nonzero]))
    return basis


def fit_pseudo_inverse_weights(patterns: np.ndarray) -> Weights:
    """Return the orthogonal projection onto the span of the patterns, with a zero diagonal.

    Removing the diagonal widens the basins of attraction.
    """
    basis = _compute_cholesky_basis(patterns)
    if basis is None:
        basis = _compute_eigenvector_basis(patterns)
    # A neuron with leverage 1 has zero couplings, so its row contains only rounding errors.
    leverages = np.einsum("ik,ik->i", basis, basis)
    basis[leverages > 1 - _LEVERAGE_TOLERANCE] = 0
    return Weights.from_factors(basis, basis)


class _ProbabilityFlow:
    """The objective Σ exp(-ΔE / 2), summed over all single flips of all patterns.

    The parameter vector contains the N centered biases followed by the upper triangle of W.
    """

    def __init__(self, patterns: np.ndarray) -> None:
        self.neuron_count = patterns.shape[1]
        self.parameter_count = self.neuron_count * (self.neuron_count + 1) // 2
        self.spins = patterns.astype(np.float64)
        self.mean = patterns.mean(axis=0)
        # Without centering, the component that all patterns share would dominate the gradient.
        self.centered_spins = self.spins - self.mean
        self.upper_mask = np.triu(np.ones((self.neuron_count, self.neuron_count), bool), 1)

    def unpack_parameters(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the symmetric weight matrix and the centered biases."""
        upper_triangle = np.zeros(self.upper_mask.shape)
        upper_triangle[self.upper_mask] = parameters[self.neuron_count :]
        return upper_triangle + upper_triangle.T, parameters[: self.neuron_count]

    def compute_value_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, centered_bias = self.unpack_parameters(parameters)
        exponents = -self.spins * (self.centered_spins @ matrix + centered_bias)
        flows = np.exp(np.clip(exponents, -MPF_CONFIG.max_exponent, MPF_CONFIG.max_exponent))
        field_gradients = -self.spins * flows
        matrix_gradient = self.centered_spins.T @ field_gradients
        upper_gradient = (matrix_gradient + matrix_gradient.T)[self.upper_mask]
        return flows.sum(), np.concatenate([field_gradients.sum(axis=0), upper_gradient])


def fit_mpf_weights(patterns: np.ndarray) -> Weights:
    """Minimize the probability flow out of the patterns (Hillar, Sohl-Dickstein, Koepsell, 2012).

    The objective is convex, and tends to zero if any weights make all patterns strict minima.
    """
    neuron_count = patterns.shape[1]
    if neuron_count > MAX_MPF_NEURON_COUNT:
        raise ValueError(
            f"patterns has {neuron_count:,} cells per pattern, above the limit of "
            f"{MAX_MPF_NEURON_COUNT:,} for rule='mpf': use rule='pseudo_inverse' or DenseHopfield"
        )
    objective = _ProbabilityFlow(patterns)
    initial_ratio = patterns.size / MPF_CONFIG.target_flow  # Each flow is 1 at zero weights.
    with track_progress("storing") as report_progress:
        # SciPy passes an OptimizeResult only to a parameter named intermediate_result.
        def check_convergence(intermediate_result: OptimizeResult) -> None:
            flow_ratio = intermediate_result.fun / MPF_CONFIG.target_flow
            report_progress(1 - np.log(max(flow_ratio, 1)) / np.log(initial_ratio))
            if flow_ratio < 1:
                raise StopIteration

        result = minimize(
            objective.compute_value_and_gradient,
            np.zeros(objective.parameter_count),
            jac=True,
            method="L-BFGS-B",
            callback=check_convergence,
            options={
                "maxiter": MPF_CONFIG.max_iterations,
                "maxcor": MPF_CONFIG.history_size,
                "gtol": 0,
                "ftol": MPF_CONFIG.relative_tolerance,
            },
        )
    matrix, centered_bias = objective.unpack_parameters(result.x)
    return Weights.from_matrix(matrix, bias=centered_bias - matrix @ objective.mean)


LEARNING_RULES: dict[str, Callable[[np.ndarray], Weights]] = {
    "hebb": fit_hebbian_weights,
    "storkey": fit_storkey_weights,
    "pseudo_inverse": fit_pseudo_inverse_weights,
    "mpf": fit_mpf_weights,
}
