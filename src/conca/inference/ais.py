"""Annealed importance sampling (AIS; Neal, 2001) and reverse AIS (Burda et al., 2015)."""

import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from conca.inference.annealing_path import compute_log_ratio, measure_annealing_path
from conca.inference.protocols import ChainFactory, Chains, SupportsModeInitialization
from conca.inference.results import ConvergenceWarning, LogZ
from conca.runtime.cost_model import COST_MODEL
from conca.runtime.executor import Executor, Task
from conca.runtime.progress import ProgressReporter, track_progress

#: Called as `create_chains(chain_count, rng)`.
type ChainConstructor = Callable[[int, np.random.Generator], Chains]


@dataclass(frozen=True)
class AISConfig:
    """Heuristic settings of `log_partition`. Costs are estimated seconds, and errors are nats."""

    #: Half of it is for the pilot runs, and half for the final run.
    max_cost: float = 60.0
    #: The standard error that the final run reaches if `max_cost` allows.
    acceptable_stderr: float = 0.07
    #: The standard error that it reaches if `refinement_cost` allows.
    target_stderr: float = 0.02
    refinement_cost: float = 1.0
    #: The relative ESS from which more chains reduce the error faster than more steps.
    min_relative_ess: float = 0.4
    #: A final run with a smaller ESS is unreliable.
    min_ess: float = 25.0
    #: A reverse estimate that exceeds the forward one by more is evidence of a missed mode.
    max_reverse_gap: float = 1.0


AIS_CONFIG = AISConfig()


class LogWeightSummary(NamedTuple):
    """The log of the mean importance weight, its standard error, and the ESS per weight."""

    log_mean: float
    stderr: float
    relative_ess: float


class Estimate(NamedTuple):
    value: float
    stderr: float


def compute_log_weights(chains: Chains, chain_count: int, betas: np.ndarray) -> Task[np.ndarray]:
    """Anneal `chains` through `betas`, in either direction, and return their log weights."""
    log_weights = np.zeros(chain_count)
    for step_index, (beta, next_beta) in enumerate(itertools.pairwise(betas)):
        log_weights += compute_log_ratio(chains, beta, next_beta)
        chains.advance(np.array([[next_beta]]))
        yield step_index / len(betas)
    return log_weights


def summarize_log_weights(log_weights: np.ndarray) -> LogWeightSummary:
    max_log_weight = log_weights.max()
    weights = np.exp(log_weights - max_log_weight)
    mean_weight = weights.mean()
    return LogWeightSummary(
        log_mean=float(max_log_weight + np.log(mean_weight)),
        stderr=float(weights.std(ddof=1) / mean_weight / math.sqrt(len(weights))),
        relative_ess=float(mean_weight**2 / np.mean(weights**2)),
    )


class AISRunner:
    """Forward and reverse AIS in batches of `batch_size` chains, on a path that it measures."""

    def __init__(
        self, factory: ChainFactory, batch_size: int, rng: np.random.Generator, executor: Executor
    ) -> None:
        self.factory = factory
        self.batch_size = batch_size
        self.path = measure_annealing_path(factory, rng)
        self._rng = rng
        self._executor = executor

    def run_forward(
        self, batch_count: int, step_count: int, report_progress: ProgressReporter
    ) -> np.ndarray:
        """Return log weights whose mean weight estimates Z over the reference's Z."""
        betas = self.path.create_schedule(step_count)
        return self._run_batches(self.factory.create_chains, betas, batch_count, report_progress)

    def run_reverse(
        self,
        create_chains: ChainConstructor,
        batch_count: int,
        step_count: int,
        report_progress: ProgressReporter,
    ) -> Estimate:
        """Estimate log Z minus the reference's log Z, from chains that start at the target.

        Each weight estimates the probability of its own initial state, so the log weights are
        averaged. A mode that forward chains miss then contributes in full.
        """
        betas = self.path.create_schedule(step_count)[::-1]
        log_weights = self._run_batches(create_chains, betas, batch_count, report_progress)
        stderr = float(log_weights.std(ddof=1)) / math.sqrt(len(log_weights))
        return Estimate(-float(log_weights.mean()), stderr)

    def _run_batches(
        self,
        create_chains: ChainConstructor,
        betas: np.ndarray,
        batch_count: int,
        report_progress: ProgressReporter,
    ) -> np.ndarray:
        create_task = partial(_anneal_batch, create_chains, self.batch_size, betas)
        rngs = self._rng.spawn(batch_count)
        return np.concatenate(self._executor.run_tasks(create_task, rngs, report_progress))


def _anneal_batch(
    create_chains: ChainConstructor, chain_count: int, betas: np.ndarray, rng: np.random.Generator
) -> Task[np.ndarray]:
    return compute_log_weights(create_chains(chain_count, rng), chain_count, betas)


def estimate_log_z(factory: ChainFactory, rng: np.random.Generator, executor: Executor) -> LogZ:
    """Estimate log Z by AIS, choosing the numbers of steps and chains by pilot runs.

    The estimate comes from a separate final run, so the pilots' stopping rule cannot bias it.
    """
    with track_progress("estimating log Z") as report_progress:
        estimator = _AdaptiveAIS(factory, rng, executor, report_progress)
        step_count, pilot = estimator.choose_step_count()
        log_weights = estimator.run_final_chains(step_count, pilot)
        reverse_value = estimator.estimate_in_reverse(step_count)
    final = summarize_log_weights(log_weights)

    difference_stderr = math.hypot(final.stderr, pilot.stderr, factory.config.min_log_z_stderr)
    tolerance = 4 * difference_stderr + 1e-9 * abs(final.log_mean)
    agrees_with_pilot = abs(final.log_mean - pilot.log_mean) <= tolerance
    reverse_gap = 0.0 if reverse_value is None else reverse_value - final.log_mean
    failure = None
    if not agrees_with_pilot or final.relative_ess * len(log_weights) < AIS_CONFIG.min_ess:
        failure = "a few chains dominate the importance weights"
    elif reverse_gap > AIS_CONFIG.max_reverse_gap:
        failure = f"reverse AIS from the model's modes gives {reverse_gap:.1f} nats more"
    if failure:
        warnings.warn(
            f"{failure}, so log Z may be too low by more than its standard error: "
            f"{factory.config.remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )
    log_z = final.log_mean + factory.reference_log_z
    return LogZ(
        log_z,
        math.hypot(final.stderr, factory.config.min_log_z_stderr),
        exact=False,
        reliable=failure is None and factory.config.warning_message is None,
        reverse=None if reverse_value is None else log_z + reverse_gap,
    )


class _AdaptiveAIS:
    """The stages of `estimate_log_z`. Its values are relative to the reference's log Z."""

    def __init__(
        self,
        factory: ChainFactory,
        rng: np.random.Generator,
        executor: Executor,
        report_progress: ProgressReporter,
    ) -> None:
        config = factory.config
        overhead = COST_MODEL.ais_step_overhead
        # Enlarge the batches, up to 8 times, until Python takes a small part of each step.
        multiple = min(8, math.ceil(4 * overhead / config.step_cost / config.chain_batch_size))
        self._batch_size = multiple * config.chain_batch_size
        self._batch_step_cost = self._batch_size * config.step_cost + overhead
        self._max_cost = config.cost_factor * AIS_CONFIG.max_cost
        self._pilot_batch_count = max(2, 64 // self._batch_size)
        self._runner = AISRunner(factory, self._batch_size, rng, executor)
        self._report_progress = report_progress
        self._reverse_values: dict[int, float] = {}

    def choose_step_count(self) -> tuple[int, LogWeightSummary]:
        """Lengthen pilot runs until their weights are even, and return the last one's result."""
        config = AIS_CONFIG
        min_batch_count = max(self._pilot_batch_count, 128 / self._batch_size)
        max_step_count = max(
            16, int(self._max_cost / 2 / (min_batch_count * self._batch_step_cost))
        )
        step_count = min(max_step_count, 64 + int(4 * self._runner.path.length**2))
        while True:
            pilot = summarize_log_weights(self._run_forward(self._pilot_batch_count, step_count))
            if 2 * step_count > max_step_count or self._is_sufficient(pilot, step_count):
                return step_count, pilot
            is_close = pilot.relative_ess > config.min_relative_ess / 2
            step_count = min(max_step_count, step_count * (2 if is_close else 4))

    def run_final_chains(self, step_count: int, pilot: LogWeightSummary) -> np.ndarray:
        """Return the log weights of as many chains as the intended standard error requires."""
        config = AIS_CONFIG
        batch_cost = step_count * self._batch_step_cost
        relative_variance = 1 / pilot.relative_ess - 1
        acceptable_count = relative_variance / config.acceptable_stderr**2 / self._batch_size
        target_count = relative_variance / config.target_stderr**2 / self._batch_size
        refined_count = min(target_count, config.refinement_cost / batch_cost)
        required_count = max(256 / self._batch_size, acceptable_count, refined_count)
        affordable_count = self._max_cost / 2 / batch_cost
        batch_count = 2 * max(1, math.ceil(min(required_count, affordable_count) / 2))

        log_weights = self._run_forward(batch_count, step_count)
        # A pilot run can miss rare large weights, and so underestimate the required chains.
        while (
            summarize_log_weights(log_weights).stderr > config.acceptable_stderr
            and batch_count < affordable_count / 2
        ):
            log_weights = np.append(log_weights, self._run_forward(batch_count, step_count))
            batch_count *= 2
        return log_weights

    def estimate_in_reverse(self, step_count: int) -> float | None:
        """Return the reverse AIS estimate, or None if the model stores no samples of its modes."""
        factory = self._runner.factory
        if not (isinstance(factory, SupportsModeInitialization) and factory.has_mode_samples):
            return None
        if step_count not in self._reverse_values:
            estimate = self._runner.run_reverse(
                factory.create_chains_at_modes,
                self._pilot_batch_count,
                step_count,
                self._report_progress,
            )
            self._reverse_values[step_count] = estimate.value
        return self._reverse_values[step_count]

    def _is_sufficient(self, pilot: LogWeightSummary, step_count: int) -> bool:
        if not pilot.relative_ess >= AIS_CONFIG.min_relative_ess:
            return False
        reverse_value = self.estimate_in_reverse(step_count)
        if reverse_value is None:
            return True
        return reverse_value - pilot.log_mean <= AIS_CONFIG.max_reverse_gap / 2

    def _run_forward(self, batch_count: int, step_count: int) -> np.ndarray:
        return self._runner.run_forward(batch_count, step_count, self._report_progress)
