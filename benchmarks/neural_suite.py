"""Accuracy on the hard continuous targets, and effective samples per second against NumPyro.

    python benchmarks/neural_suite.py accuracy
    python benchmarks/neural_suite.py speed     alternate runs of conca and of NumPyro's NUTS

Everything is timed by CPU time, and conca runs on one thread.
"""

import argparse
import collections
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from neural_hard_targets import HARD_TARGETS, HELD_OUT_TARGETS, TUNING_TARGETS
from scipy import stats
from timing import time_call
lazy import jax
lazy import torch
lazy from numpyro import distributions
lazy from numpyro.infer import hmc

import conca

NUTS_CHAIN_COUNT = 4
#: The number of warm-up steps, which is also that of the steps in one compiled call.
NUTS_WARMUP_COUNT = 1000
#: On these correlated targets, NUTS also runs with a dense metric, and its better result counts.
DENSE_NUTS_TARGETS = ("ill-conditioned 50", "random walk 21", "Poisson hierarchy 12")
MAX_Z_SCORE = 4

time_cpu = partial(time_call, clock=time.process_time)


class CheckResult(NamedTuple):
    seconds: float
    z_score: float
    is_reliable: bool

    @property
    def outcome(self):
        accuracy = "right" if self.z_score <= MAX_Z_SCORE else "wrong"
        return f"{accuracy} and {'reliable' if self.is_reliable else 'unreliable'}"


class SpeedResult(NamedTuple):
    ess_per_second: float
    z_score: float


def select_variables(target):
    """Return the indices of the checked variables: the first two, the middle and the last."""
    return np.unique(np.minimum([0, 1, target.dimension // 2, 10**9], target.dimension - 1))


def compute_min_ess(draws, target):
    """Return ArviZ's smallest bulk ESS, for `draws` of shape (chains, draws, variables)."""
    ess = [array_stats.ess(draws[..., index], method="bulk") for index in select_variables(target)]
    is_constant = draws.min((0, 1)) == draws.max((0, 1))
    return 1.0 if is_constant.any() else float(np.nan_to_num(ess, nan=1.0).min())


def compute_max_z_score(states, ess, target):
    """Return the largest error of a mean or variance, in standard errors of std / sqrt(ess)."""
    indices = select_variables(target)
    deviations = states[:, indices].astype(np.float64) - target.means[indices]
    errors = np.hstack([deviations, deviations**2 - target.variances[indices]])
    errors = errors[:, ~np.isnan(errors[0])]
    return float(np.max(np.abs(errors.mean(0)) / (errors.std(0) + 1e-300)) * np.sqrt(ess))


def create_nuts_sampler(target, is_dense):
    """Return a function from a random key and a draw count to one chain's draws after warm-up."""
    constraints = distributions.constraints
    support = constraints.real
    if target.bounds is not None:
        lower, upper = target.bounds
        is_one_sided = upper is None
        support = (
            constraints.greater_than(lower)
            if is_one_sided
            else constraints.interval(*target.bounds)
        )
    transform = distributions.biject_to(support)

    def compute_potential(latent):
        state = transform(latent)
        return target.energy(state[None])[0] - transform.log_abs_det_jacobian(latent, state).sum()

    initialize, step = hmc.hmc(compute_potential, algo="NUTS")

    @jax.jit
    def initialize_chain(key):
        start_key, chain_key = jax.random.split(key)
        start = jax.random.uniform(start_key, (target.dimension,), minval=-2, maxval=2)
        return initialize(start, NUTS_WARMUP_COUNT, dense_mass=is_dense, rng_key=chain_key)

    @jax.jit
    def advance_chain(state):
        state, latents = jax.lax.scan(
            lambda state, _: (step(state), state.z), state, length=NUTS_WARMUP_COUNT
        )
        return state, transform(latents)

    def run_chain(key, draw_count):
        state, _ = advance_chain(initialize_chain(key))
        blocks = []
        for _ in range(draw_count // NUTS_WARMUP_COUNT):
            state, block = advance_chain(state)
            blocks.append(block)
        return np.concatenate(blocks)

    run_chain(jax.random.PRNGKey(0), NUTS_WARMUP_COUNT)  # Excludes the compilation.
    return run_chain


def measure_nuts(run_chain, target, sample_count, seed):
    keys = list(jax.random.split(jax.random.PRNGKey(seed), NUTS_CHAIN_COUNT))
    draw_count = sample_count // NUTS_CHAIN_COUNT
    seconds, draws = time_cpu(lambda: np.stack([run_chain(key, draw_count) for key in keys]))
    ess = compute_min_ess(draws, target)
    z_score = compute_max_z_score(draws.reshape(-1, target.dimension), ess, target)
    return SpeedResult(ess / seconds, z_score)


def create_model(target):
    return conca.neural.Energy(target.energy, target.dimension, target.bounds)


def check_samples(model, target, sample_count, seed):
    """Return the samples, and the check of their moments."""
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        seconds, samples = time_cpu(conca.sample, model, sample_count, seed=seed)
    z_score = compute_max_z_score(samples.states.numpy(), samples.ess, target)
    return samples, CheckResult(seconds, z_score, not caught_warnings)


def check_log_z(model, target, seed):
    with warnings.catch_warnings(action="ignore"):
        seconds, log_z = time_cpu(conca.log_partition, model, seed=seed)
    return CheckResult(seconds, abs(log_z.value - target.log_z) / log_z.stderr, log_z.reliable)


def describe_checks(checks):
    seconds = np.median([check.seconds for check in checks])
    failures = [check.outcome for check in checks if check.outcome != "right and reliable"]
    max_z_score = max(check.z_score for check in checks)
    return ", ".join([f"{seconds:5.2f} s", f"worst error {max_z_score:4.1f}", *failures])


def report_accuracy(names, sample_count, seeds):
    outcomes = collections.Counter()
    for name in names:
        target = HARD_TARGETS[name](torch)
        model = create_model(target)
        sample_checks = [check_samples(model, target, sample_count, seed)[1] for seed in seeds]
        log_z_checks = [check_log_z(model, target, seed) for seed in seeds]
        outcomes.update(check.outcome for check in sample_checks + log_z_checks)
        print(
            f"{name:21} sample: {describe_checks(sample_checks)}; "
            f"log Z: {describe_checks(log_z_checks)}",
            flush=True,
        )
    print(dict(outcomes))


def measure_conca(target, sample_count, seed):
    samples, check = check_samples(create_model(target), target, sample_count, seed)
    draws = samples.to_arviz().posterior["state"].values
    return SpeedResult(compute_min_ess(draws, target) / check.seconds, check.z_score)


def summarize_runs(runs):
    """Return the median speed and the largest error of `runs`."""
    speeds, z_scores = zip(*runs, strict=True)
    return SpeedResult(float(np.median(speeds)), max(z_scores))


def compare_speed(name, nuts_samplers, sample_count, seeds):
    """Print and return the ratio of conca's median speed to that of the faster NUTS sampler."""
    target = HARD_TARGETS[name](torch)
    conca_runs = []
    nuts_runs = {sampler: [] for sampler in nuts_samplers}
    for seed in seeds:
        conca_runs.append(measure_conca(target, sample_count, seed))
        for sampler, runs in nuts_runs.items():
            runs.append(measure_nuts(sampler, target, sample_count, seed))
    conca_result = summarize_runs(conca_runs)
    nuts_result = max(map(summarize_runs, nuts_runs.values()))
    ratio = conca_result.ess_per_second / nuts_result.ess_per_second
    print(
        f"{name:21} {sample_count} draws: conca {conca_result.ess_per_second:7,.0f} ESS/s "
        f"(worst error {conca_result.z_score:.1f}), NUTS {nuts_result.ess_per_second:7,.0f} "
        f"(worst error {nuts_result.z_score:.1f}), ratio {ratio:.2f}",
        flush=True,
    )
    return ratio


def report_speed(names, sample_counts, seeds):
    measure_conca(HARD_TARGETS["Student t 1"](torch), 100, seed=0)  # Excludes the imports.
    ratios = collections.defaultdict(list)
    for name in names:
        jax_target = HARD_TARGETS[name](jax.numpy)
        nuts_samplers = [create_nuts_sampler(jax_target, is_dense=False)]
        if name in DENSE_NUTS_TARGETS:
            nuts_samplers.append(create_nuts_sampler(jax_target, is_dense=True))
        for sample_count in sample_counts:
            ratios[sample_count].append(compare_speed(name, nuts_samplers, sample_count, seeds))
    for sample_count, values in ratios.items():
        print(f"{sample_count} draws: geometric mean of the ratios {stats.gmean(values):.2f}")


def main():
    groups = {"all": HARD_TARGETS, "tuning": TUNING_TARGETS, "held-out": HELD_OUT_TARGETS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", default="accuracy", choices=["accuracy", "speed"])
    parser.add_argument("--targets", nargs="+", default=["all"], choices=[*groups, *HARD_TARGETS])
    parser.add_argument("--sizes", nargs="+", type=int, default=[4000], help="multiples of 4,000")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    arguments = parser.parse_args()
    names = [name for entry in arguments.targets for name in groups.get(entry, [entry])]
    torch.set_num_threads(1)
    if arguments.command == "speed":
        report_speed(names, arguments.sizes, arguments.seeds)
        return
    for sample_count in arguments.sizes:
        report_accuracy(names, sample_count, arguments.seeds)


if __name__ == "__main__":
    main()
