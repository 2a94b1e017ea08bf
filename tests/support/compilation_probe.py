"""A script that prints the kernel signatures that later searches add to those of a first one.

It counts loading from the disk cache as compiling, so it works with a warm cache. Its argument is
an empty directory, which replaces the markers of the compiled groups.
"""

import gc
import sys
from pathlib import Path

import dimod
import numpy as np
from numba.core.registry import CPUDispatcher
from scipy import sparse

import conca
from conca.kernels import jit


class MarkerDirectories(dict):
    """Maps every kernel package to the directory in the script's argument."""

    def __getitem__(self, package_name):
        return Path(sys.argv[1])


def list_signatures():
    dispatchers = [item for item in gc.get_objects() if type(item) is CPUDispatcher]
    kernels = [dispatcher for dispatcher in dispatchers if dispatcher.targetoptions.get("nogil")]
    return {(kernel.py_func, signature) for kernel in kernels for signature in kernel.signatures}


def create_graph_model(spin_count, steps, weights):
    """Return a model that joins each spin, in turn, to the one `steps` further on a ring."""
    rows = np.arange(len(steps)) % spin_count
    J = sparse.coo_array((weights, (rows, (rows + steps) % spin_count)))
    return conca.Ising(sparse.triu(J + J.T, 1))


def create_ising_models(rng):
    lattice_steps = np.repeat([1, 20], 400)
    random_steps = rng.integers(1, 600, 2400)
    dense_steps = rng.integers(1, 600, 60_000)
    for steps in lattice_steps, random_steps, dense_steps, random_steps[:200] % 39 + 1:
        spin_count = 400 if steps is lattice_steps else steps.max() + 1
        signs = rng.choice([-1.0, 1.0], len(steps))
        magnitudes = rng.integers(1, 100, len(steps))
        for weights in signs, signs * magnitudes, signs * rng.lognormal(0, 2, len(steps)):
            yield create_graph_model(spin_count, steps, weights)


def create_knapsack(rng):
    return dimod.generators.random_knapsack(40, seed=int(rng.integers(2**31)))


def create_polynomial(rng):
    terms = {tuple(rng.choice(60, 3, replace=False)): rng.normal() for _ in range(200)}
    return dimod.BinaryPolynomial(terms, "SPIN")


def print_added_signatures(first_model, later_models):
    conca.minimize(first_model, stop_at=1e30)
    signatures = list_signatures()
    for model in later_models:
        solution = conca.minimize(model, time_limit=1e-5)
        conca.minimize(model, time_limit=0.03, initial_state=solution.state)
    for function, signature in list_signatures() - signatures:
        print(function.__module__, function.__name__, signature)


def main():
    jit._cache_directories = MarkerDirectories(jit._cache_directories)
    rng = np.random.default_rng(0)
    ising_models = list(create_ising_models(rng))
    print_added_signatures(ising_models[0], ising_models)
    for create_model in create_knapsack, create_polynomial:
        print_added_signatures(create_model(rng), [create_model(rng)])


if __name__ == "__main__":
    main()
