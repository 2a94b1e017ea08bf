"""Sampling a continuous energy: accuracy, and effective samples per second against the peers.

    python benchmarks/neural_sampling.py accuracy
    python benchmarks/neural_sampling.py tune      search the peers' settings, and cache the result
    python benchmarks/neural_sampling.py speed     tunes first if there is no cached result

Everything runs on one thread, and is timed by CPU time.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import neural_targets as targets
import numpy as np
import torch
from timing import time_call
lazy import ebm
lazy from torchebm.core import BaseModel
lazy from torchebm.samplers import HamiltonianMonteCarlo, LangevinDynamics

import conca
from conca.neural import Energy

CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "conca-neural-benchmark"
#: A run with a larger error in any moment, in standard errors, counts as 0 effective samples.
MAX_Z_SCORE = 4
BURN_IN_FRACTIONS = (0.02, 0.05, 0.1, 0.2, 0.4)

time_cpu = partial(time_call, clock=time.process_time)


@dataclass(frozen=True)
class Problem:
    """A target, and the grid search and final runs of the peers on it."""

    create_target: Callable
    #: Leapfrog step sizes around the target's stability limit.
    step_sizes: list[float]
    leapfrog_counts: list[int]
    #: The duration of each final run, and the number of best settings that get one.
    final_seconds: float
    finalist_count: int
    tuning_seconds: float = 0.4
    is_multimodal: bool = False


PROBLEMS = {
    "double well": Problem(
        targets.create_double_well_target,
        step_sizes=[0.2, 0.3, 0.4, 0.55, 0.8],
        leapfrog_counts=[2, 4, 8],
        final_seconds=0.6,
        finalist_count=6,
        tuning_seconds=0.05,
    ),
    "50-D Gaussian": Problem(
        targets.create_gaussian_target,
        step_sizes=[0.08, 0.11, 0.14],
        leapfrog_counts=[60, 110, 170],
        final_seconds=6,
        finalist_count=2,
    ),
    "banana": Problem(
        targets.create_banana_target,
        step_sizes=[0.3, 0.45, 0.6, 0.8],
        leapfrog_counts=[15, 30, 50],
        final_seconds=2,
        finalist_count=3,
        tuning_seconds=0.2,
    ),
    "two modes": Problem(
        targets.create_bimodal_target,
        step_sizes=[1.0, 1.5, 1.9, 3.0],
        leapfrog_counts=[2, 4],
        final_seconds=2,
        finalist_count=3,
        is_multimodal=True,
    ),
    "trained MLP": Problem(
        partial(targets.create_mlp_target, CACHE_DIRECTORY / "perceptron.pt"),
        step_sizes=[0.05, 0.08, 0.11, 0.15, 0.3],
        leapfrog_counts=[5, 12, 25],
        final_seconds=6,
        finalist_count=3,
        is_multimodal=True,
    ),
}


class PeerSetting(NamedTuple):
    sampler_name: str
    step_size: float
    leapfrog_count: int


class DrawQuality(NamedTuple):
    min_ess: float
    max_z_score: float


class ConcaRun(NamedTuple):
    seconds: float
    #: 0 if a moment is wrong.
    ess_per_second: float


def compute_observables(draws):
    """Append the squares of the variables to the last axis."""
    return np.concatenate([draws, draws**2], -1, dtype=np.float64)


def evaluate_draws(draws, target):
    """Return the worst ESS and error of any moment, for `draws` of shape (steps, chains, d).

    The ESS is estimated from the variance of the chain means. The standard error in a z-score is
    at least 1/400 of the standard deviation, so an error below 1% of that always passes.
    """
    values = compute_observables(draws)
    step_count, chain_count, _ = values.shape
    chain_means = values.mean(0)
    means = chain_means.mean(0)
    mean_squares = np.einsum("scv,scv->v", values, values) / (step_count * chain_count)
    stds = np.sqrt(mean_squares - means**2)
    standard_errors = chain_means.std(0, ddof=1) / np.sqrt(chain_count)
    z_scores = np.abs(means - target.moments) / np.maximum(standard_errors, stds / 400)
    return DrawQuality(float(np.min(stds / standard_errors) ** 2), float(z_scores.max()))


def sample_target(target, sample_count, seed):
    return conca.sample(Energy(target.energy, target.dimension), sample_count, seed=seed)


def measure_conca(target, sample_count, seed):
    seconds, samples = time_cpu(sample_target, target, sample_count, seed)
    step_count = sample_count // samples.n_chains
    draws = samples.states[: step_count * samples.n_chains].numpy()
    quality = evaluate_draws(draws.reshape(step_count, samples.n_chains, -1), target)
    is_accurate = quality.max_z_score < MAX_Z_SCORE
    return ConcaRun(seconds, quality.min_ess / seconds if is_accurate else 0.0)


def list_peer_settings(problem):
    """List the settings of every applicable sampler of the two peer libraries."""
    step_sizes = problem.step_sizes
    extended_step_sizes = [step_sizes[0] / 2, *step_sizes, 2 * step_sizes[-1]]
    langevin_names = ["ebmkit MALA", "ebmkit Langevin", "ebmkit underdamped", "torchebm Langevin"]
    grids = [
        (["ebmkit HMC", "torchebm HMC"], step_sizes, problem.leapfrog_counts),
        (langevin_names, extended_step_sizes, [1]),
        (["ebmkit NUTS"], step_sizes[1:3], [1]),
    ]
    if problem.is_multimodal:
        tempering_names = ["ebmkit tempering", "ebmkit tempering, hotter"]
        grids.append((tempering_names, step_sizes, problem.leapfrog_counts[:2]))
    return [PeerSetting(*values) for grid in grids for values in itertools.product(*grid)]


def create_torchebm_sampler(target, setting):
    """Return a function from (starts, step_count) to draws of shape (steps, chains, d)."""

    class TargetModel(BaseModel):
        def forward(self, states):
            return target.energy(states)

    if setting.sampler_name == "torchebm HMC":
        sampler = HamiltonianMonteCarlo(TargetModel(), setting.step_size, setting.leapfrog_count)
    else:
        sampler = LangevinDynamics(TargetModel(), setting.step_size**2 / 2)

    def run_chains(starts, step_count):
        return sampler.sample(starts, n_steps=step_count, return_trajectory=True).transpose(0, 1)

    return run_chains


def create_ebmkit_sampler(target, setting):
    """Return a function from (starts, step_count) to draws of shape (steps, chains, d)."""
    step_size = setting.step_size
    hmc = ebm.HMC(step_size, setting.leapfrog_count)
    friction = target.moments.max() ** -0.5
    sampler = {
        "ebmkit HMC": hmc,
        "ebmkit MALA": ebm.MALA(step_size**2 / 2),
        "ebmkit Langevin": ebm.LangevinDynamics(step_size**2 / 2),
        "ebmkit underdamped": ebm.UnderdampedLangevin(step_size / 2, friction=friction),
        "ebmkit NUTS": ebm.NUTS(step_size, warmup=0, max_depth=7),
        "ebmkit tempering": ebm.ParallelTempering(hmc, (1, 3, 9)),
        "ebmkit tempering, hotter": ebm.ParallelTempering(hmc, (1, 4, 16, 64)),
    }[setting.sampler_name]

    def run_chains(starts, step_count):
        return sampler.sample(target.energy, starts, steps=step_count, return_trajectory=True)[1:]

    return run_chains


def measure_peer(target, setting, starts, target_seconds, burn_in_fractions=BURN_IN_FRACTIONS):
    """Return the ESS per second at the shortest burn-in with accurate moments, or else 0."""
    if setting.sampler_name.startswith("torchebm"):
        run_chains = create_torchebm_sampler(target, setting)
    else:
        run_chains = create_ebmkit_sampler(target, setting)
    run_chains(starts, 1)
    step_count = max(8, int(target_seconds / time_cpu(run_chains, starts, 1).seconds))
    seconds, trajectory = time_cpu(run_chains, starts, step_count)
    draws = trajectory.detach().numpy()
    if not np.isfinite(draws).all() or np.abs(draws).max() > 1e6:
        return 0.0
    for fraction in burn_in_fractions:
        quality = evaluate_draws(draws[int(np.ceil(fraction * step_count)) :], target)
        if quality.max_z_score < MAX_Z_SCORE:
            # Without burn-in, each start is an independent draw that the sampler did not produce.
            initial_ess = len(starts) if fraction == 0 else 0
            return max(0.0, quality.min_ess - initial_ess) / seconds
    return 0.0


def tune_peers(name, target):
    """Rank the accurate settings by their ESS per second in runs that start in equilibrium."""
    cache_path = CACHE_DIRECTORY / f"{name}.json"
    if not cache_path.exists():
        problem = PROBLEMS[name]
        starts = sample_target(target, 256, seed=0).states
        rates = {
            setting: measure_peer(target, setting, starts, problem.tuning_seconds, [0])
            for setting in list_peer_settings(problem)
        }
        ranking = sorted(rates, key=rates.get, reverse=True)
        rows = [(*setting, rates[setting]) for setting in ranking if rates[setting] > 0]
        cache_path.write_text(json.dumps(rows))
    return {PeerSetting(*values): rate for *values, rate in json.loads(cache_path.read_text())}


def report_best_peer(name, target):
    """Print and return the best rate of the finalists, in long runs that amortize the burn-in."""
    problem = PROBLEMS[name]
    finalists = list(tune_peers(name, target))[: problem.finalist_count]
    best_rate = 0.0
    best_label = "none had accurate moments"
    for setting, chain_count in itertools.product(finalists, (1024, 4096)):
        # From more dispersed starts, some chains of the peers' HMC reject every proposal.
        starts = torch.randn(chain_count, target.dimension) / 3
        rate = measure_peer(target, setting, starts, problem.final_seconds)
        if rate > best_rate:
            best_rate = rate
            best_label = (
                f"{setting.sampler_name}, step {setting.step_size} × {setting.leapfrog_count}, "
                f"{chain_count} chains"
            )
    print(f"{name}: best peer {best_rate:,.0f} ESS/s ({best_label})")
    return best_rate


def report_speed(name, target, sample_counts):
    peer_rate = report_best_peer(name, target)
    sample_target(target, 100, seed=0)  # Excludes the imports from the timings.
    for sample_count in sample_counts:
        if sample_count * target.dimension > 10**7:
            continue
        runs = [measure_conca(target, sample_count, seed) for seed in range(3)]
        seconds = np.median([run.seconds for run in runs])
        rate = np.median([run.ess_per_second for run in runs])
        ratio = rate / peer_rate if peer_rate else np.inf
        print(
            f"  conca, {sample_count:9,} draws: {seconds:5.2f} s, "
            f"{rate:9,.0f} ESS/s, ratio {ratio:.1f}",
            flush=True,
        )


def compute_z_scores(samples, target):
    """Return the error of each moment, in standard errors from the ESS that conca reports."""
    values = compute_observables(samples.states.numpy())
    return np.abs(values.mean(0) - target.moments) / values.std(0) * np.sqrt(samples.ess)


def report_accuracy(name, target, seed_count=10):
    seeds = range(seed_count)
    z_scores = [compute_z_scores(sample_target(target, 20_000, seed), target) for seed in seeds]
    model = Energy(target.energy, target.dimension)
    estimates = [conca.log_partition(model, seed=seed) for seed in seeds]
    max_error = max(abs(estimate.value - target.log_z) for estimate in estimates)
    max_stderr = max(estimate.stderr for estimate in estimates)
    print(
        f"{name:14} moments: rms {np.sqrt(np.mean(np.square(z_scores))):.2f} and maximum "
        f"{np.max(z_scores):.1f} standard errors; log Z: maximum error {max_error:.4f}, "
        f"maximum stderr {max_stderr:.4f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "command", nargs="?", default="accuracy", choices=["accuracy", "tune", "speed"]
    )
    parser.add_argument("--targets", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[20_000, 200_000, 1_000_000])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    for name in arguments.targets:
        target = PROBLEMS[name].create_target()
        if arguments.command == "tune":
            print(name, list(tune_peers(name, target).items())[:4], flush=True)
        elif arguments.command == "speed":
            report_speed(name, target, arguments.sizes)
        else:
            report_accuracy(name, target)


if __name__ == "__main__":
    main()
