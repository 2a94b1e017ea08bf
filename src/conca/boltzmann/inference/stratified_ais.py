"""Weighted samples of an RBM that cover its improbable modes too.

Annealing from one reference distribution misses a mode that appears in a first-order transition,
and chains that start at the data keep the data's mode weights. Here pilot chains locate the modes,
and each cluster of them defines a stratum: a factorized reference from which AIS measures the mass
of its own region. A global stratum covers the regions with more modes than one reference can. Each
region's estimate pools the chains of all strata that end in it.
"""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from conca.boltzmann.inference.chain_factory import GibbsSampler, RBMChainFactory
from conca.boltzmann.parameters import RBMParameters
from conca.inference.ais import compute_log_weights
from conca.runtime.executor import Executor, Task
from conca.runtime.progress import ProgressReporter
from conca.utils.numerics import logsumexp


@dataclass(frozen=True)
class StratificationConfig:
    """Heuristic sizes of the pilot run and of the strata."""

    pilot_warmup_step_count: int = 20
    pilot_draw_count: int = 16
    max_stratum_count: int = 16
    clustering_iteration_count: int = 5
    #: The fraction of the chains in the global stratum.
    global_fraction: float = 0.6
    #: Two estimates of a region's mass disagree beyond this many standard errors.
    max_z_score: float = 3.0
    #: The further nats by which an estimate from one chain must exceed the others to replace them.
    single_chain_margin: float = 5.0
    #: Each chain gives this many draws after its anneal.
    draws_per_chain: int = 6
    thinning_interval: int = 3


STRATIFICATION = StratificationConfig()


class WeightedDraws(NamedTuple):
    """Draws of independent chains. The draws of one chain share its importance weight."""

    #: Shape (chain_count, draws_per_chain, visible_count), float32.
    states: np.ndarray
    #: Shape (chain_count,). Their `logsumexp` estimates log Z of the units.
    log_weights: np.ndarray
    #: Shape (chain_count,). The index of the center that is nearest to each chain's first draw.
    regions: np.ndarray

    def select_chains(self, selection: np.ndarray | slice) -> WeightedDraws:
        return WeightedDraws(*(values[selection] for values in self))

    def select_region(self, region: int) -> WeightedDraws:
        return self.select_chains(self.regions == region)

    def split_chains(self) -> WeightedDraws:
        """Return the same weighted states as chains of one draw each."""
        _, draw_count, unit_count = self.states.shape
        log_weights = np.repeat(self.log_weights - math.log(draw_count), draw_count)
        regions = np.repeat(self.regions, draw_count)
        return WeightedDraws(self.states.reshape(-1, 1, unit_count), log_weights, regions)

    @staticmethod
    def concatenate_parts(parts: list[WeightedDraws]) -> WeightedDraws:
        return WeightedDraws(*map(np.concatenate, zip(*parts, strict=True)))


class _Stratum(NamedTuple):
    center: np.ndarray
    chain_count: int
    rng: np.random.Generator


def draw_weighted_samples(
    parameters: RBMParameters,
    chain_count: int,
    step_count: int,
    rng: np.random.Generator,
    executor: Executor,
    report_progress: ProgressReporter,
) -> WeightedDraws:
    """Anneal about `chain_count` chains for `step_count` steps, and return those that count."""
    pilot_means = _compute_pilot_means(parameters, rng)
    centers = _cluster_rows(pilot_means)
    global_count = int(STRATIFICATION.global_fraction * chain_count)
    global_rng, *local_rngs = rng.spawn(1 + len(centers))
    anneal_stratum = partial(_anneal_stratum, parameters, centers, step_count)
    global_stratum = _Stratum(pilot_means.mean(axis=0), global_count, global_rng)
    (global_draws,) = executor.run_tasks(anneal_stratum, [global_stratum], report_progress)
    local_counts = _allocate_local_chains(global_draws, len(centers), chain_count - global_count)
    strata = list(map(_Stratum, centers, local_counts, local_rngs, strict=True))
    local_results = executor.run_tasks(anneal_stratum, strata, report_progress)
    all_draws = [global_draws, *local_results]
    parts = []
    for region in range(len(centers)):
        parts += _pool_estimates([draws.select_region(region) for draws in all_draws])
    return WeightedDraws.concatenate_parts(parts)


def _allocate_local_chains(
    global_draws: WeightedDraws, region_count: int, chain_count: int
) -> list[int]:
    """Split `chain_count` in proportion to the errors of the regions' masses in `global_draws`."""
    relative_errors = np.ones(region_count)
    for region in np.unique(global_draws.regions):
        log_weights = global_draws.select_region(region).log_weights
        relative_errors[region] = math.sqrt(_compute_relative_variance(log_weights))
    return np.ceil(chain_count * relative_errors / relative_errors.sum()).astype(int).tolist()


def _pool_estimates(estimates: list[WeightedDraws]) -> list[WeightedDraws]:
    """Reweight the strata's samples of one region, so that together they estimate its mass.

    A chain's factor is the fraction of the region's other chains that are in its stratum. Excluding
    itself avoids an upward bias, and drops single chains, whose weights are heavy-tailed.
    """
    estimates = _drop_underestimates([draws for draws in estimates if len(draws.states)])
    counts = np.array([len(draws.states) for draws in estimates])
    fractions = counts / len(counts)
    if np.any(counts > 1):
        fractions = (counts - 1) / (counts.sum() - 1)
    return [
        draws._replace(log_weights=draws.log_weights + math.log(fraction))
        for draws, fraction in zip(estimates, fractions, strict=True)
        if fraction > 0
    ]


def _drop_underestimates(estimates: list[WeightedDraws]) -> list[WeightedDraws]:
    """Drop the samples of a region that have missed mass which another one has found."""
    config = STRATIFICATION
    log_masses = np.array([logsumexp(draws.log_weights) for draws in estimates])
    variances = np.array([_compute_relative_variance(draws.log_weights) for draws in estimates])
    margins = config.max_z_score * np.sqrt(variances)
    lower_bounds = log_masses - margins - config.single_chain_margin * variances
    is_consistent = log_masses + margins >= lower_bounds.max(initial=-np.inf)
    return list(itertools.compress(estimates, is_consistent))


def _compute_relative_variance(log_weights: np.ndarray) -> float:
    """Bound the relative variance of the sum of the weights by 1 / ESS."""
    return math.exp(logsumexp(2 * log_weights) - 2 * logsumexp(log_weights))


def _compute_pilot_means(parameters: RBMParameters, rng: np.random.Generator) -> np.ndarray:
    """Return the time average of each pilot chain, which approximates the mean of its mode."""
    config = STRATIFICATION
    chains = GibbsSampler(parameters).create_pilot_chains(rng)
    chains.run_target_steps(config.pilot_warmup_step_count)
    means = np.zeros(chains.visible.shape)
    for _ in range(config.pilot_draw_count):
        chains.run_target_steps(config.thinning_interval)
        means += chains.compute_conditional_means() / config.pilot_draw_count
    return means


def _find_nearest_centers(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    return (2 * rows @ centers.T - (centers**2).sum(axis=1)).argmax(axis=1)


def _cluster_rows(rows: np.ndarray) -> np.ndarray:
    """Return k-means centers. Farthest-point initialization gives an isolated row its own."""
    center_indices = []
    distances = ((rows - rows.mean(axis=0)) ** 2).sum(axis=1)
    for _ in range(STRATIFICATION.max_stratum_count):
        center_indices.append(distances.argmax())
        new_distances = ((rows - rows[center_indices[-1]]) ** 2).sum(axis=1)
        is_first = len(center_indices) == 1
        distances = new_distances if is_first else np.minimum(distances, new_distances)
    centers = rows[center_indices]
    for _ in range(STRATIFICATION.clustering_iteration_count):
        labels = _find_nearest_centers(rows, centers)
        centers = np.array([rows[labels == label].mean(axis=0) for label in np.unique(labels)])
    return centers


def _anneal_stratum(
    parameters: RBMParameters, centers: np.ndarray, step_count: int, stratum: _Stratum
) -> Task[WeightedDraws]:
    """Run AIS from the factorized distribution whose means are the stratum's center."""
    sampler = GibbsSampler(parameters.replace_arrays(means=stratum.center))
    chain_count = stratum.chain_count
    chains = sampler.create_chains(chain_count, stratum.rng)
    log_weights = yield from compute_log_weights(chains, chain_count, np.linspace(0, 1, step_count))
    draws = []
    for _ in range(STRATIFICATION.draws_per_chain):
        chains.run_target_steps(STRATIFICATION.thinning_interval)
        draws.append(chains.visible.copy())
        yield 1.0
    reference_log_z = RBMChainFactory(sampler).reference_log_z
    return WeightedDraws(
        states=np.stack(draws, axis=1),
        log_weights=log_weights + reference_log_z - math.log(chain_count),
        regions=_find_nearest_centers(draws[0], centers),
    )
