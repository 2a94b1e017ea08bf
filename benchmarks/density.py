"""Test log-likelihood on binarized MNIST and the twenty density sets, beside published figures.

    python benchmarks/density.py                 two small data sets
    python benchmarks/density.py mnist16 | mnist500 | cd | deep
    python benchmarks/density.py twenty [SET ...]

With --keep DIRECTORY, fitted models are saved there, and a later run scores them without refitting.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import Timing, time_call

import conca

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
# The best test negative log-likelihood among ID-SPN and its baselines, HCLT and Yang et al. 2023.
PUBLISHED_LOSSES = {
    "nltcs": 6.00, "msnbc": 6.04, "kdd": 2.13, "plants": 12.54, "baudio": 39.77,
    "jester": 52.46, "bnetflix": 56.28, "accidents": 26.32, "tretail": 10.83, "pumsb_star": 21.72,
    "dna": 79.06, "kosarek": 10.60, "msweb": 9.70, "book": 33.83, "tmovie": 50.82,
    "cwebkb": 151.68, "cr52": 83.35, "c20ng": 151.47, "bbc": 248.93, "ad": 14.92,
}  # fmt: skip
SPLIT_NAMES = ("train", "valid", "test")


class Splits(NamedTuple):
    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Candidate(NamedTuple):
    """A fitted model with its conservative validation score."""

    score: float
    is_reliable: bool
    label: str
    fit: Timing


def load_mnist():
    arrays = np.load(DATA_DIRECTORY / "mnist" / "binarized_mnist.npz")
    return Splits(*(np.unpackbits(arrays[f"x_{split}"], axis=1) for split in SPLIT_NAMES))


def load_density_set(name):
    paths = (DATA_DIRECTORY / "density" / f"{name}.{split}.data.gz" for split in SPLIT_NAMES)
    return Splits(*(np.loadtxt(path, np.uint8, delimiter=",") for path in paths))


def fit_or_load(name, model, X, options, X_val=None):
    """Return the duration of the fit and the fitted model, from `options.keep` if it has them."""
    path = None if options.keep is None else options.keep / f"{name}.conca"
    if path is not None and path.exists():
        return Timing(float(path.with_suffix(".seconds").read_text()), conca.load(path))
    model.set_params(random_state=0, n_jobs=options.jobs)
    fit = time_call(model.fit, X, X_val=X_val)
    if path is not None:
        conca.save(model, path)
        path.with_suffix(".seconds").write_text(str(fit.seconds))
    return fit


def report_likelihood(label, fit, test_rows, published, **ais_options):
    """Print the test log-likelihood of `fit.result` beside the `published` one, and return it."""
    likelihood = fit.result.log_likelihood(test_rows, **ais_options)
    if likelihood.exact:
        scores = f"exact {likelihood.forward:8.3f}"
    else:
        scores = (
            f"forward {likelihood.forward:8.3f} ± {likelihood.forward_stderr:.3f}"
            f"  reverse {likelihood.reverse:8.3f} ± {likelihood.reverse_stderr:.3f}"
        )
    print(f"{label:22} published {published:8.2f}  {scores}  fit {fit.seconds:5.0f} s", flush=True)
    return likelihood


def benchmark_small_rbm(options):
    training, validation, test = load_mnist()
    fit = fit_or_load("mnist16", conca.RBM(16), training, options, X_val=validation)
    report_likelihood("16 hidden, defaults", fit, test, -142.56)


def benchmark_large_rbm(options):
    training, validation, test = load_mnist()
    model = conca.RBM(500, n_steps=15, n_iter=300, validation_fraction=0)
    fit = fit_or_load("mnist500", model, np.vstack([training, validation]), options)
    report_likelihood("500 hidden", fit, test, -84.6, n_chains=64, n_steps=400_000)


def benchmark_contrastive_divergence(options):
    """Compare with the three 500-unit RBMs of Salakhutdinov and Murray (2008)."""
    training, validation, test = load_mnist()
    for step_count, published in (1, -125.53), (3, -105.50), (25, -86.34):
        model = conca.RBM(
            500,
            method="cd",
            n_steps=step_count,
            n_iter=15,
            prior=10,
            smoothness=0,
            validation_fraction=0,
        )
        fit = fit_or_load(f"cd{step_count}", model, np.vstack([training, validation]), options)
        report_likelihood(f"CD-{step_count}", fit, test, published, n_steps=20_000)


def benchmark_deep_model(options):
    training, validation, test = load_mnist()
    model = conca.DeepBoltzmannMachine((500, 1000), n_iter=35, prior=1, validation_fraction=0)
    fit = fit_or_load("deep", model, np.vstack([training, validation]), options)
    report_likelihood("deep, lower bound", fit, test, -84.62, n_chains=32, n_steps=20_000)


def select_model(name, splits, options):
    """Return the candidate with the best conservative validation score, timed over all fits."""
    update_count = min(25_000, 4_000_000 // splits.training.shape[1])
    settings = {"n_iter": round(update_count * 128 / len(splits.training)), "tol": 0}

    def fit_candidate(label, model):
        fit = fit_or_load(f"{name}-{label}", model, splits.training, options, splits.validation)
        likelihood = fit.result.log_likelihood(splits.validation, n_steps=2000)
        return Candidate(likelihood.conservative, likelihood.reliable, label, fit)

    candidates = [
        fit_candidate("256", conca.RBM(256, **settings)),
        fit_candidate("64+couplings", conca.RBM(64, visible_couplings=True, **settings)),
    ]
    if not max(candidates).is_reliable:  # CD is only for data on which persistent chains fail
        model = conca.RBM(80, visible_couplings=True, method="cd", **settings)
        candidates.append(fit_candidate("cd", model))
    best = max(candidates)
    total_seconds = sum(candidate.fit.seconds for candidate in candidates)
    return best._replace(fit=Timing(total_seconds, best.fit.result))


def benchmark_density_sets(options):
    losses = {}
    for name in options.sets or PUBLISHED_LOSSES:
        splits = load_density_set(name)
        best = select_model(name, splits, options)
        likelihood = report_likelihood(
            f"{name} {best.label}", best.fit, splits.test, -PUBLISHED_LOSSES[name], n_chains=128
        )
        losses[name] = -likelihood.conservative
    win_count = sum(loss < PUBLISHED_LOSSES[name] for name, loss in losses.items())
    print(
        f"mean of the conservative estimates {np.mean(list(losses.values())):.2f}, "
        f"published {np.mean([PUBLISHED_LOSSES[name] for name in losses]):.2f}; "
        f"better on {win_count} of {len(losses)}"
    )


BENCHMARKS = {
    "mnist16": benchmark_small_rbm,
    "mnist500": benchmark_large_rbm,
    "cd": benchmark_contrastive_divergence,
    "deep": benchmark_deep_model,
    "twenty": benchmark_density_sets,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", nargs="?", choices=BENCHMARKS, default="twenty")
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if len(sys.argv) == 1:
        options.sets = ["nltcs", "dna"]
    BENCHMARKS[options.benchmark](options)


if __name__ == "__main__":
    main()
