"""The device tests, then end-to-end jobs on a GPU beside the same jobs on two cores of its host.

    python benchmarks/gpu.py [tests] [ising] [rbm] [neural] [--device cuda] [--quick]

`--device cpu:0 --quick` checks this script without a GPU. For the peers, see --device in ising.py
and rbm.py.
"""

import argparse
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from density import load_mnist
from ising_problems import load_problem
from threadpoolctl import threadpool_limits
from timing import time_call

import conca
from conca.neural import EBM, JEPA, Diffusion

CORE_COUNT = 2
TEST_PATHS = [
    "tests/ising/test_torch_backend.py",
    "tests/boltzmann/test_torch_backend.py",
    "tests/neural/test_devices.py",
]
TEST_TIMEOUT_SECONDS = 300


def run_device_tests(options):
    """Run the tests for `options.device`. A failure does not prevent the benchmarks."""
    selection = "" if torch.device(options.device).type == "cpu" else "not cpu"
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-k", selection, *TEST_PATHS]
    repository = Path(__file__).parents[1]
    subprocess.run(command, cwd=repository, timeout=TEST_TIMEOUT_SECONDS, check=False)


def compare_devices(name, run_job, options):
    """Time `run_job(device, is_warmup)`, which returns its result as text."""
    line = f"{name:34}"
    for device in None, options.device:
        with warnings.catch_warnings(action="ignore"):
            seconds, result = time_call(run_job, device, is_warmup=True)
        if not options.quick:
            seconds, result = time_call(run_job, device, is_warmup=False)
        line += f"{seconds:7.2f} s {result:>14}"
    print(line, flush=True)


def benchmark_ising(options):
    def solve_problem(model, device, is_warmup):
        settings = {"time_limit": 1 if is_warmup else 3, "n_jobs": CORE_COUNT, "seed": 0}
        return f"{conca.minimize(model, device=device, **settings).energy:.1f}"

    for name in "G22", "cube-40", "sparse-100000", "dense-4000":
        model, _ = load_problem(name)
        compare_devices(f"minimize {name}", partial(solve_problem, model), options)


def benchmark_rbm(options):
    train, _, test = load_mnist()

    def fit_rbm(hidden_count, batch_size, device, is_warmup):
        settings = {"batch_size": batch_size, "n_steps": 10, "validation_fraction": 0, "n_iter": 2}
        model = conca.RBM(
            hidden_count, device=device, n_jobs=CORE_COUNT, random_state=0, **settings
        )
        model.fit(train[:5000] if is_warmup else train)
        return f"{np.mean(model.gibbs(test) != test):.4f}"

    for hidden_count, batch_size in (500, 128), (2000, 1000):
        name = f"RBM({hidden_count}).fit, batch {batch_size}"
        compare_devices(name, partial(fit_rbm, hidden_count, batch_size), options)


def benchmark_neural(options):
    def fit_estimator(estimator_class, data, device, is_warmup):
        model = estimator_class(n_steps=3 if is_warmup else 100, device=device, random_state=0)
        return f"{np.mean(model.fit(data).loss_curve_[-20:]):.3f}"

    images = load_mnist()[0][:5000].reshape(-1, 28, 28).astype(np.float32)
    points = np.random.default_rng(0).normal(size=(5000, 2)) ** 3
    for name, estimator_class, data in [
        ("Diffusion of images", Diffusion, images),
        ("JEPA of images", JEPA, images),
        ("EBM of points", EBM, points),
    ]:
        run_job = partial(fit_estimator, estimator_class, data)
        compare_devices(f"{name}, 100 steps", run_job, options)


BENCHMARKS = {
    "tests": run_device_tests,
    "ising": benchmark_ising,
    "rbm": benchmark_rbm,
    "neural": benchmark_neural,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS), metavar="NAME")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="run only the warm-up of each job")
    options = parser.parse_args()
    torch.set_num_threads(CORE_COUNT)
    print(f"Each job gives its time and result on two cores, and then on {options.device}.")
    with threadpool_limits(CORE_COUNT):
        for name in options.names:
            BENCHMARKS[name](options)
