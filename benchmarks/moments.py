"""How closely samples of default fits reproduce the data's means and covariances.

    python benchmarks/moments.py MODEL:DATA ...

Each case is fitted once with the final moment matching, and once without it.
"""

import argparse
import time
from unittest import mock

import numpy as np
from density import load_density_set
from scipy.special import expit
from timing import time_call

import conca
from conca.boltzmann.training.moment_matching import MomentMatcher

SAMPLE_COUNT = 8000


def generate_shared_gain(row_count, unit_count, mean_logit, gain):
    rng = np.random.default_rng(0)
    shared_logits = gain * rng.normal(size=(row_count, 1))
    logits = mean_logit + 0.5 * rng.normal(size=unit_count) + shared_logits
    return rng.random(logits.shape) < expit(logits)


def generate_clusters():
    rng = np.random.default_rng(0)
    prototypes = rng.random((5, 60)) < 0.5
    labels = rng.choice(5, 2000, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    return prototypes[labels] ^ (rng.random((2000, 60)) < 0.08)


def generate_noisy_copies():
    rng = np.random.default_rng(0)
    sources = rng.random((2000, 6)) < np.linspace(0.1, 0.5, 6)
    return np.repeat(sources, 10, axis=1) ^ (rng.random((2000, 60)) < 0.04)


DATA_SETS = {
    "sparse": lambda: generate_shared_gain(2000, 60, -3.5, 1.3),
    "spikes": lambda: generate_shared_gain(20_000, 100, -4, 1),
    "correlated": lambda: generate_shared_gain(2000, 50, -1, 4),
    "clusters": generate_clusters,
    "copies": generate_noisy_copies,
    "plants": lambda: load_density_set("plants").training[:2000],
}
MODELS = {
    "pairwise": conca.BoltzmannMachine,
    "hidden": lambda: conca.BoltzmannMachine(4),
    "rbm": conca.RBM,
    "rbm16": lambda: conca.RBM(16),
    "deep": lambda: conca.DeepBoltzmannMachine((32, 16)),
}


def format_errors(model, X):
    """Format the largest error of a mean, and the relative error of the covariances."""
    samples = model.sample(SAMPLE_COUNT, seed=0)
    pairs = np.triu_indices(X.shape[1], 1)
    expected = np.cov(X.T)[pairs]
    covariance_error = np.linalg.norm(np.cov(samples.T)[pairs] - expected)
    mean_error = abs(samples.mean(axis=0) - X.mean(axis=0)).max()
    return f"{mean_error:.3f} {covariance_error / np.linalg.norm(expected):.2f}"


def benchmark_case(case, verbose):
    model_name, data_name = case.split(":")
    X = DATA_SETS[data_name]()
    model = MODELS[model_name]().set_params(random_state=0, n_jobs=1, verbose=verbose)
    # One fit serves both columns: it skips the matching, which is then timed separately.
    with mock.patch.object(
        MomentMatcher, "match_moments", autospec=True, side_effect=lambda _, parameters: parameters
    ) as skipped_call:
        fit = time_call(model.fit, X, clock=time.process_time)
    before = format_errors(model, X)
    matching = time_call(
        MomentMatcher.match_moments, *skipped_call.call_args.args, clock=time.process_time
    )
    model._load_parameters(matching.result)
    after = format_errors(model, X)
    print(f"{case:22}{before} in {fit.seconds:4.1f} s, then {after} in {matching.seconds:4.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help=f"of {list(MODELS)} and {list(DATA_SETS)}")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    for name in options.cases:
        benchmark_case(name, options.verbose)
