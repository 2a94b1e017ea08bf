"""The reference distribution and the Markov chains of dense and modern memories.

Local moves cannot cross the barriers between attractors, but the attractors' locations are known.
The reference is therefore a mixture with one component per attractor, and the chains move between
attractors by independence Metropolis steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conca.hopfield.attention import compute_squared_norms
from conca.inference.independence_chains import IndependenceChains
from conca.inference.protocols import SamplerConfig
from conca.utils.numerics import logsumexp


class PatternMixture:
    """A mixture of kernels exp(-|x - center|² / (2 variance)), over real vectors or over spins.

    Every center is combined with every variance, and the variances have equal probability.

    Parameters
    ----------
    centers : ndarray of shape (center_count, cell_count)
    log_weights : ndarray of shape (center_count,)
        Unnormalized log probabilities of the centers.
    variances : ndarray of shape (variance_count,)
        In increasing order. Over spins, an infinite variance gives the uniform distribution.
    is_binary : bool

    Attributes
    ----------
    log_mass : float
        The log normalizer of Σ exp(log_weight) * kernel, at the smallest variance.
    """

    def __init__(
        self,
        centers: np.ndarray,
        log_weights: np.ndarray,
        variances: np.ndarray,
        *,
        is_binary: bool,
    ) -> None:
        self._is_binary = is_binary
        self._variances = variances
        # Real vectors are centered, since a common offset would cause cancellation in distances.
        self._origin = 0 if is_binary else centers.mean(axis=0)
        self._centers = centers - self._origin
        self._squared_norms = compute_squared_norms(self._centers)
        log_total_weight = logsumexp(log_weights)
        self._log_probabilities = log_weights - log_total_weight
        if is_binary:
            cell_log_normalizers = np.logaddexp(0, -2 / variances)
        else:
            cell_log_normalizers = np.log(2 * np.pi * variances) / 2
        self._log_normalizers = centers.shape[1] * cell_log_normalizers
        self.log_mass = float(log_total_weight + self._log_normalizers[0])

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw independent states of shape (sample_count, cell_count)."""
        probabilities = np.exp(self._log_probabilities)
        centers = self._centers[rng.choice(len(self._centers), sample_count, p=probabilities)]
        variances = rng.choice(self._variances, (sample_count, 1))
        if self._is_binary:
            is_flipped = rng.logistic(size=centers.shape) > 2 / variances
            return np.where(is_flipped, -centers, centers).astype(np.int8)
        return self._origin + centers + np.sqrt(variances) * rng.standard_normal(centers.shape)

    def compute_log_density(self, states: np.ndarray) -> np.ndarray:
        """Return the normalized log density of each row of `states`."""
        centered = (states - self._origin).astype(np.float64)
        norm_sums = compute_squared_norms(centered)[:, None] + self._squared_norms
        half_squared_distances = norm_sums / 2 - centered @ self._centers.T
        log_kernel_sums = [
            logsumexp(self._log_probabilities - half_squared_distances / variance)
            for variance in self._variances
        ]
        log_densities = np.transpose(log_kernel_sums) - self._log_normalizers
        return logsumexp(log_densities) - math.log(len(self._variances))

    def propose_random_walk(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return symmetric local proposals: one spin flip, or a Gaussian step of random scale."""
        state_count, cell_count = states.shape
        if self._is_binary:
            flipped_indices = rng.integers(cell_count, size=(state_count, 1))
            return np.where(np.arange(cell_count) == flipped_indices, -states, states)
        scale_factors = np.exp(rng.uniform(0, 2, (state_count, 1)))
        step_sizes = np.sqrt(self._variances[0] / cell_count) * scale_factors
        return states + step_sizes * rng.standard_normal(states.shape)


class MixtureChains(IndependenceChains):
    """Independence Metropolis chains whose local step is random-walk Metropolis."""

    reference: PatternMixture

    def run_local_step(self, chain_betas: np.ndarray) -> None:
        proposals = self.reference.propose_random_walk(self.states, self.rng)
        self.apply_metropolis_test(proposals, chain_betas, is_symmetric=True)


@dataclass(frozen=True)
class MixtureChainFactory:
    """Creates chains from `mixture` to the target exp(-energy / temperature)."""

    mixture: PatternMixture
    compute_energies: Callable[[np.ndarray], np.ndarray]
    temperature: float
    config: SamplerConfig
    #: The mixture's density is normalized.
    reference_log_z: float = 0.0

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> MixtureChains:
        initial_states = self.mixture.draw_samples(chain_count, rng)
        return MixtureChains(self.mixture, self._compute_target_log_density, initial_states, rng)

    def _compute_target_log_density(self, states: np.ndarray) -> np.ndarray:
        return self.compute_energies(states) / -self.temperature
