"""Independence Metropolis chains, for targets whose modes a tractable reference covers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import numpy as np


class ReferenceDistribution(Protocol):
    """A normalized distribution with exact draws."""

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> np.ndarray: ...

    def compute_log_density(self, states: np.ndarray) -> np.ndarray: ...


class IndependenceChains(ABC):
    """`Chains` on the geometric path reference^(1 - beta) * target^beta.

    Each step proposes a draw from `reference`, which can move a chain to any mode, and then calls
    `run_local_step`, which moves a chain out of regions where the reference has little mass.
    """

    def __init__(
        self,
        reference: ReferenceDistribution,
        compute_target_log_density: Callable[[np.ndarray], np.ndarray],
        initial_states: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.reference = reference
        self.rng = rng
        self.states = initial_states
        self._compute_target_log_density = compute_target_log_density
        self._log_references, self._log_ratios = self._evaluate_states(initial_states)

    def advance(self, betas: np.ndarray) -> None:
        for chain_betas in np.broadcast_to(betas, (len(betas), len(self.states))):
            proposals = self.reference.draw_samples(len(self.states), self.rng)
            self.apply_metropolis_test(proposals, chain_betas, is_symmetric=False)
            self.run_local_step(chain_betas)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        return self._log_references + betas * self._log_ratios

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        return self.states[chain_indices]

    @abstractmethod
    def run_local_step(self, chain_betas: np.ndarray) -> None:
        """Apply a transition that leaves each chain's distribution invariant."""

    def apply_metropolis_test(
        self, proposals: np.ndarray, chain_betas: np.ndarray, *, is_symmetric: bool
    ) -> None:
        """Accept or reject `proposals`, which are symmetric or else drawn from the reference."""
        log_references, log_ratios = self._evaluate_states(proposals)
        log_acceptance = chain_betas * (log_ratios - self._log_ratios)
        if is_symmetric:  # otherwise the proposal density cancels the reference factor
            log_acceptance += log_references - self._log_references
        is_accepted = log_acceptance > -self.rng.standard_exponential(len(proposals))
        self.states[is_accepted] = proposals[is_accepted]
        self._log_references[is_accepted] = log_references[is_accepted]
        self._log_ratios[is_accepted] = log_ratios[is_accepted]

    def replace_states(self, mask: np.ndarray, new_states: np.ndarray) -> None:
        """Move the chains where `mask` is true to `new_states`, one row each, without a test."""
        self.states[mask] = new_states
        log_references, log_ratios = self._evaluate_states(self.states[mask])
        self._log_references[mask] = log_references
        self._log_ratios[mask] = log_ratios

    def _evaluate_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the reference's log density, and the target's log density minus it."""
        log_references = self.reference.compute_log_density(states)
        return log_references, self._compute_target_log_density(states) - log_references
