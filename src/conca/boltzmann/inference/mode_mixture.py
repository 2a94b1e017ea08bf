"""A mixture of factorized distributions that approximates an RBM with separated modes.

Gibbs chains do not cross between the modes of clustered data, and annealing finds them in the wrong
proportions. A mixture with one factorized component per chain is then close to the RBM, and serves
as the proposal of importance sampling and of independence Metropolis chains.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from conca.boltzmann.inference.chains import BlockGibbsChains
from conca.boltzmann.parameters import RBMParameters
from conca.inference.ais import summarize_log_weights
from conca.inference.independence_chains import IndependenceChains
from conca.utils.numerics import logsumexp, softmax


@dataclass(frozen=True)
class MixtureConfig:
    """Heuristic settings for fitting and validating the mixture."""

    warmup_step_count: int = 24
    #: Each chain's conditional means are averaged over two consecutive windows.
    draws_per_window: int = 12
    thinning_interval: int = 2
    #: Chains count as trapped if the two windows are more correlated than this.
    min_window_correlation: float = 0.9
    #: A chain shares its mode with others if its own component's log responsibility is below this.
    max_own_log_responsibility: float = -1.5
    pilot_sample_count: int = 512
    #: The mixture is usable as a proposal above this relative ESS.
    min_relative_ess: float = 0.05
    #: The fraction of the component weights that stays uniform.
    defensive_fraction: float = 0.2
    #: The largest accepted log ratio of the normalized RBM density to the mixture density.
    max_log_density_ratio: float = 7.0
    #: Gibbs steps after each independence proposal.
    local_step_count: int = 2


MIXTURE_CONFIG = MixtureConfig()


@dataclass(frozen=True)
class FactorizedMixture:
    """A normalized mixture over the visible units of `parameters`, sharing their precisions.

    `fields` has shape (component_count, visible_count). `log_normalizers` and `weights` have shape
    (component_count,).
    """

    parameters: RBMParameters
    fields: np.ndarray
    log_normalizers: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_means(cls, parameters: RBMParameters, means: np.ndarray) -> FactorizedMixture:
        """Create one equally weighted component for each row of `means`."""
        units = parameters.units
        fields = units.compute_fields(means)
        fields[:, units.is_gaussian] *= parameters.precision[units.is_gaussian]
        log_normalizers = units.compute_log_normalizers(fields, parameters.precision).sum(axis=1)
        return cls(parameters, fields, log_normalizers, np.full(len(means), 1 / len(means)))

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        components = rng.choice(len(self.weights), sample_count, p=self.weights)
        parameters = self.parameters
        return parameters.units.sample_units(self.fields[components], parameters.precision, rng)

    def compute_joint_log_density(self, states: np.ndarray) -> np.ndarray:
        """Compute log p(state, component), with shape (state_count, component_count)."""
        quadratic_terms = states**2 @ self.parameters.precision / 2
        log_coefficients = np.log(self.weights) - self.log_normalizers
        return states @ self.fields.T - quadratic_terms[:, None] + log_coefficients

    def compute_log_density(self, states: np.ndarray) -> np.ndarray:
        return logsumexp(self.compute_joint_log_density(states))

    def compute_target_log_density(self, states: np.ndarray) -> np.ndarray:
        """Compute the unnormalized log density of the RBM."""
        return -self.parameters.compute_free_energy(states)

    def compute_log_importance_weights(self, states: np.ndarray) -> np.ndarray:
        return self.compute_target_log_density(states) - self.compute_log_density(states)

    def fit_component_weights(self, rng: np.random.Generator) -> FactorizedMixture:
        """Return a copy whose weights approximate the RBM's mass under each component."""
        states = self.draw_samples(MIXTURE_CONFIG.pilot_sample_count, rng)
        responsibilities = softmax(self.compute_joint_log_density(states))
        masses = softmax(self.compute_log_importance_weights(states)) @ responsibilities
        defensive_fraction = MIXTURE_CONFIG.defensive_fraction
        weights = (1 - defensive_fraction) * masses + defensive_fraction / len(masses)
        return replace(self, weights=weights)

    def is_adequate_proposal(self, target_states: np.ndarray, rng: np.random.Generator) -> bool:
        """Whether its draws have sufficient ESS, and no `target_states` have an extreme weight."""
        config = MIXTURE_CONFIG
        samples = self.draw_samples(config.pilot_sample_count, rng)
        summary = summarize_log_weights(self.compute_log_importance_weights(samples))
        max_log_weight = self.compute_log_importance_weights(target_states).max()
        return bool(
            summary.relative_ess > config.min_relative_ess
            and max_log_weight < summary.log_mean + config.max_log_density_ratio
        )


def fit_mode_mixture(chains: BlockGibbsChains) -> FactorizedMixture | None:
    """Advance `chains` and fit a component to each. Return None unless a few modes trap them."""
    config = MIXTURE_CONFIG
    chains.run_target_steps(config.warmup_step_count)
    window_means = np.zeros((2, *chains.visible.shape))
    for means in window_means:
        for _ in range(config.draws_per_window):
            chains.run_target_steps(config.thinning_interval)
            means += chains.compute_conditional_means() / config.draws_per_window
    early, late = window_means - window_means.mean(axis=1, keepdims=True)
    are_trapped = _compute_leading_correlation(early, late) > config.min_window_correlation

    # If most states fit only their own chain's component, there are more modes than chains, and
    # the mixture would miss the others.
    mixture = FactorizedMixture.from_means(chains.parameters, window_means.mean(axis=0))
    joint_log_density = mixture.compute_joint_log_density(chains.visible.astype(np.float64))
    own_log_responsibilities = np.diag(joint_log_density) - logsumexp(joint_log_density)
    are_modes_shared = np.median(own_log_responsibilities) < config.max_own_log_responsibility
    return mixture if are_trapped and are_modes_shared else None


def _compute_leading_correlation(early: np.ndarray, late: np.ndarray) -> float:
    """Correlate the centered chain means of two windows along `early`'s principal axis."""
    early_scores = np.linalg.eigh(early @ early.T).eigenvectors[:, -1]
    late_scores = late @ (early_scores @ early)
    return float(early_scores @ late_scores / max(math.hypot(*late_scores), 1e-12))


class MixtureProposalChains(IndependenceChains):
    """Independence chains on the path from `mixture` to its RBM, starting at `gibbs_chains`."""

    def __init__(
        self, mixture: FactorizedMixture, gibbs_chains: BlockGibbsChains, rng: np.random.Generator
    ) -> None:
        initial_states = gibbs_chains.visible.astype(np.float64)
        super().__init__(mixture, mixture.compute_target_log_density, initial_states, rng)
        self._gibbs_chains = gibbs_chains

    def run_local_step(self, chain_betas: np.ndarray) -> None:
        """Apply Gibbs steps to the chains at beta = 1, the only beta that they leave invariant."""
        is_at_target = chain_betas == 1
        if is_at_target.any():
            self._gibbs_chains.set_states(self.states)
            self._gibbs_chains.run_target_steps(MIXTURE_CONFIG.local_step_count)
            self.replace_states(is_at_target, self._gibbs_chains.visible[is_at_target])
