"""Boltzmann learning: stochastic gradient ascent on the likelihood, with persistent chains.

The couplings' gradient is not preconditioned. Faster steps for rare states would memorize small
subfamilies, as narrow modes that the persistent chains miss and into which long chains drift.

After each round of updates, new chains from random sequences are compared with the data at several
ages. So a model is accepted neither if it only fits its persistent chains, nor if its chains only
pass through the data's statistics. The next round continues with the new chains, and regularly
replaces half of them, which corrects the weights of modes that chains cannot leave.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from conca.inference.results import ConvergenceWarning
from conca.potts.dense_chains import DenseChainBatch, DenseLayout
from conca.runtime.executor import ThreadExecutor
from conca.runtime.progress import ProgressReporter, track_progress
from conca.sequences.generation import (
    CHAIN_BATCH_SIZE,
    copy_to_layout,
    create_random_batch,
    sweep_batch,
)
from conca.sequences.moment_matching import MomentComparison, MomentTarget
from conca.sequences.parameters import PottsParameters, multiply_blocks
from conca.sequences.statistics import WeightedSequences


@dataclass(frozen=True)
class LearningConfig:
    """Settings chosen by trial on PF00014, RF00379 and synthetic data. Costs are in seconds."""

    #: The chain count is this multiple of the count at which noise equals the data's correlations,
    #: but one sweep of all chains costs between the two bounds below if the count allows it.
    chains_per_noise_ratio: float = 3.0
    min_sweep_cost: float = 1e-3
    max_sweep_cost: float = 0.1
    min_chain_count: int = 1024
    max_chain_count: int = 8192
    sweeps_per_update: int = 2
    #: A replaced chain lasts this many updates, after this many sweeps of burn-in.
    chain_lifetime: int = 60
    burn_in_sweep_count: int = 30
    #: The updates of the first round. Each further round has twice as many as the one before.
    first_update_count: int = 250
    #: The rates decay linearly over this last fraction of a round.
    decay_fraction: float = 0.7
    max_round_count: int = 3
    #: No round starts that would raise the total cost above this.
    max_cost: float = 300.0
    #: New chains are compared with the data after this many sweeps, and at each doubling.
    first_check_sweep_count: int = 150
    #: The last age at which they are compared. It doubles with each round.
    first_max_age: int = 300
    #: A field's gradient is divided by its state's frequency plus this damping.
    field_damping: float = 0.05
    #: The learning rates are limited by these, and by `stability_factor` over the top curvature.
    max_coupling_rate: float = 1.2
    max_field_rate: float = 0.2
    stability_factor: float = 1.2


LEARNING_CONFIG = LearningConfig()


class LearningResult(NamedTuple):
    parameters: PottsParameters
    #: The comparison of the oldest new chains with the data.
    comparison: MomentComparison
    #: The age from which new chains matched the data, or None if the oldest did not.
    sweep_count: int | None


def estimate_top_eigenvalue(covariances: np.ndarray, scales: np.ndarray) -> float:
    """Return the spectral norm of pair blocks that are multiplied by `scales` on both sides."""
    vector = np.random.default_rng(0).normal(size=scales.shape)
    norm = 0.0
    for _ in range(15):
        vector = scales * multiply_blocks(covariances, scales * vector)
        norm = float(np.linalg.norm(vector))
        vector /= norm or 1.0
    return norm


class BoltzmannLearner:
    """The parameters and the chains of one fit. It updates the couplings of `initial` in place."""

    def __init__(
        self,
        data: WeightedSequences,
        initial: PottsParameters,
        rng: np.random.Generator,
        executor: ThreadExecutor,
        report_progress: ProgressReporter,
    ) -> None:
        self._target = MomentTarget(data, data.compute_covariances(executor))
        self._rng = rng
        self._executor = executor
        self._report_progress = report_progress
        self._frequencies = data.smoothed_frequencies
        self._couplings = initial.couplings
        # As in the pseudo-likelihood, the couplings act on centered states.
        self._centered_fields = initial.fields + multiply_blocks(self._couplings, self._frequencies)
        self._field_rates = self._compute_field_rates()
        self._coupling_rate = self._compute_coupling_rate()
        self._layout = DenseLayout(data.column_count, data.state_count)
        copy_to_layout(self.parameters, self._layout)
        self._chain_count = self._choose_chain_count()
        rows = rng.choice(len(data.states), self._chain_count, p=data.weights / data.total_weight)
        self._batches = [
            DenseChainBatch(states, data.state_count, rng)
            for states in np.split(data.states[rows], self._chain_count // CHAIN_BATCH_SIZE)
        ]
        #: The number of sweeps of all chains so far.
        self.sweep_count = 0.0

    @property
    def parameters(self) -> PottsParameters:
        fields = self._centered_fields
        return PottsParameters.from_centered(fields, self._couplings, self._frequencies)

    @property
    def sweep_cost(self) -> float:
        """The cost of one sweep of all chains."""
        return self._chain_count * self._layout.sweep_cost

    def run_updates(self, update_count: int, *, replaces_chains: bool) -> None:
        """Update the parameters. The rates decay at the end, to average out noise."""
        for update_index in range(update_count):
            remaining_fraction = 1 - update_index / update_count
            rate_factor = min(1.0, remaining_fraction / LEARNING_CONFIG.decay_fraction)
            if replaces_chains:
                self._replace_expired_chains(update_index)
            states = self._run_sweeps(LEARNING_CONFIG.sweeps_per_update)
            chains = WeightedSequences.from_states(states, self._layout.state_count)
            # A combination that is too frequent in the chains gets a higher energy.
            step = chains.compute_covariances(self._executor)
            step -= self._target.covariances
            step *= rate_factor * self._coupling_rate
            self._couplings += step
            frequency_errors = chains.frequencies - self._frequencies
            self._centered_fields += rate_factor * self._field_rates * frequency_errors
            copy_to_layout(self.parameters, self._layout)

    def restart_chains(self, max_age: int) -> LearningResult:
        """Run new chains from random sequences for `max_age` sweeps, and compare them with data."""
        self._batches = [
            create_random_batch(self._layout, CHAIN_BATCH_SIZE, self._rng) for _ in self._batches
        ]
        age = 0
        matched_age = None
        while True:
            sweep_count = max(age, LEARNING_CONFIG.first_check_sweep_count)
            age += sweep_count
            comparison = self._target.compare_states(self._run_sweeps(sweep_count), self._executor)
            matched_age = (matched_age or age) if comparison.is_matched else None
            if age >= max_age:
                return LearningResult(self.parameters, comparison, matched_age)

    def _replace_expired_chains(self, update_index: int) -> None:
        """Replace the even batches that are due at `update_index`. Their ages are staggered."""
        config = LEARNING_CONFIG
        batch_count = len(self._batches)
        for batch_index in range(0, batch_count, 2):
            phase = (batch_index + 1) * config.chain_lifetime // batch_count
            if (update_index + 1 - phase) % config.chain_lifetime == 0:
                batch = create_random_batch(self._layout, CHAIN_BATCH_SIZE, self._rng)
                create_task = partial(sweep_batch, self._layout, config.burn_in_sweep_count)
                self._executor.run_tasks(create_task, [batch])
                self._batches[batch_index] = batch
                self.sweep_count += config.burn_in_sweep_count / batch_count

    def _compute_field_rates(self) -> np.ndarray:
        """Return each field's rate. The top curvature is the scaled covariance's top eigenvalue."""
        config = LEARNING_CONFIG
        scales = 1 / (self._frequencies + config.field_damping)
        eigenvalue = estimate_top_eigenvalue(self._target.covariances, np.sqrt(scales))
        return scales * min(config.max_field_rate, config.stability_factor / max(eigenvalue, 1.0))

    def _compute_coupling_rate(self) -> float:
        """Return the couplings' rate. The top curvature is about the squared top eigenvalue."""
        config = LEARNING_CONFIG
        scales = np.ones_like(self._frequencies)
        eigenvalue = estimate_top_eigenvalue(self._target.covariances, scales)
        eigenvalue += self._target.variances.max()  # pair blocks omit the diagonal
        return float(min(config.max_coupling_rate, config.stability_factor / (eigenvalue**2 or 1)))

    def _choose_chain_count(self) -> int:
        config = LEARNING_CONFIG
        noise_ratio = self._target.squared_noise / max(self._target.squared_norm, 1e-30)
        chain_count = np.clip(
            config.chains_per_noise_ratio * noise_ratio,
            config.min_sweep_cost / self._layout.sweep_cost,
            config.max_sweep_cost / self._layout.sweep_cost,
        )
        chain_count = np.clip(chain_count, config.min_chain_count, config.max_chain_count)
        return round(chain_count / CHAIN_BATCH_SIZE) * CHAIN_BATCH_SIZE

    def _run_sweeps(self, sweep_count: int) -> np.ndarray:
        """Advance all chains, and return their states."""

        def report_progress(fraction: float, note: str = "") -> None:
            # The total is unknown, so the fraction only approaches 1.
            completed_count = self.sweep_count + fraction * sweep_count
            first_round_count = (
                LEARNING_CONFIG.first_update_count * LEARNING_CONFIG.sweeps_per_update
            )
            self._report_progress(1 - 0.5 ** (completed_count / first_round_count))

        report_progress(0.0)
        create_task = partial(sweep_batch, self._layout, sweep_count)
        states = self._executor.run_tasks(create_task, self._batches, report_progress)
        self.sweep_count += sweep_count
        return np.concatenate(states)


def run_boltzmann_learning(
    data: WeightedSequences,
    initial: PottsParameters,
    rng: np.random.Generator,
    executor: ThreadExecutor,
) -> LearningResult:
    """Train from `initial` until new chains match `data`, and warn if they clearly do not."""
    config = LEARNING_CONFIG
    with track_progress("Boltzmann learning") as report_progress:
        learner = BoltzmannLearner(data, initial, rng, executor, report_progress)
        for round_index in range(config.max_round_count):
            update_count = config.first_update_count * 2**round_index
            learner.run_updates(update_count, replaces_chains=round_index > 0)
            result = learner.restart_chains(config.first_max_age * 2**round_index)
            comparison = result.comparison
            # The next round would cost about twice as much as all earlier ones.
            next_total_cost = 3 * learner.sweep_count * learner.sweep_cost
            if comparison.is_matched or next_total_cost > config.max_cost:
                break
    if comparison.is_significant:
        warnings.warn(
            "Boltzmann learning reached its cost limit before new chains matched the data "
            f"(Pearson correlation {comparison.pearson:.2f}), so samples may not resemble it: fit "
            "each subfamily separately, or use the model only for contacts and mutations",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result
