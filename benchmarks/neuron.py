"""`Neuron`'s Newton solver against SciPy's solvers, on the same ridge logistic regression.

python benchmarks/neuron.py
"""

import subprocess
import sys
from functools import partial

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from timing import time_adaptively, time_fastest_call

from conca.neuron.solvers import _iterate_newton_steps
from conca.utils.numerics import sigmoid

ALPHA = 0.5
PROBLEM_SHAPES = [(7, 5), (1000, 20), (50_000, 50), (3000, 500)]


def create_problem(row_count, input_count):
    """Return a standardized design matrix with correlated columns, and logistic targets."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(row_count, input_count)) + rng.normal(size=(row_count, 1))
    log_odds = inputs @ rng.normal(size=input_count) / np.sqrt(input_count)
    targets = (log_odds + rng.logistic(size=row_count) > 0).astype(int)
    design_matrix = np.column_stack([inputs / (2 * inputs.std(axis=0)), np.ones(row_count)])
    return np.asfortranarray(design_matrix), targets


def solve_with_conca(design_matrix, targets):
    row_weights = np.ones(len(targets))
    return list(_iterate_newton_steps(design_matrix, targets, row_weights, ALPHA))[-1]


def solve_with_scipy(design_matrix, targets, method):
    """Give SciPy the same loss, gradient and float32 Hessian as conca's solver uses."""
    penalties = np.append(np.full(design_matrix.shape[1] - 1, ALPHA), 0)
    error_signs = np.where(targets, -1.0, 1.0)
    design_float32 = design_matrix.astype(np.float32)

    def compute_loss_and_gradient(parameters):
        log_odds = design_matrix @ parameters
        errors = error_signs * log_odds
        log_losses = np.maximum(errors, 0) + np.log1p(np.exp(-np.abs(errors)))
        gradient = design_matrix.T @ (sigmoid(log_odds) - targets) + penalties * parameters
        return log_losses.sum() + penalties @ parameters**2 / 2, gradient

    def compute_hessian(parameters):
        outputs = sigmoid(design_matrix @ parameters)
        weighted = design_float32 * np.sqrt(outputs * (1 - outputs)).astype(np.float32)[:, None]
        return weighted.T @ weighted + np.diag(penalties)

    settings = {"options": {"ftol": 1e-12}} if method == "L-BFGS-B" else {"hess": compute_hessian}
    initial = np.zeros(design_matrix.shape[1])
    return minimize(compute_loss_and_gradient, initial, jac=True, method=method, **settings).x


def time_import(module_name):
    command = [sys.executable, "-c", f"import {module_name}"]
    return time_fastest_call(subprocess.check_call, command).seconds


def compare_solvers():
    import_seconds = time_import("scipy.optimize") - time_import("numpy")
    print(f"importing scipy.optimize after NumPy: {import_seconds:.2f} s")
    print("one thread: time as a ratio to conca's, and the largest difference in a parameter")
    for row_count, input_count in PROBLEM_SHAPES:
        problem = create_problem(row_count, input_count)
        baseline = time_adaptively(partial(solve_with_conca, *problem))
        print(f"{row_count:,} rows, {input_count} inputs: conca {1e3 * baseline.seconds:.1f} ms")
        for method in "L-BFGS-B", "trust-exact", "Newton-CG":
            timing = time_adaptively(partial(solve_with_scipy, *problem, method))
            difference = np.abs(timing.result - baseline.result).max()
            print(f"  {method:12}{timing.seconds / baseline.seconds:6.2f}{difference:10.0e}")


if __name__ == "__main__":
    with threadpool_limits(1):
        compare_solvers()
