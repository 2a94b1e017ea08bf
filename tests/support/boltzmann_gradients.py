"""Comparison of an RBM optimizer's sampled gradients with exact ones."""

import numpy as np
from scipy.special import logsumexp
from support.boltzmann_oracles import (
    compute_log_weights,
    create_random_rbm,
    encode_one_hot,
    enumerate_distribution,
)

from conca.boltzmann.training.config import UpdateConfig
from conca.boltzmann.training.dataset import compress_rows
from conca.boltzmann.training.optimizer import GradientOptimizer

LEVELS = [1, 3, 1, 1, 2]
ARRAY_NAMES = ("weights", "couplings", "hidden_bias")
ROW_COUNT = 20
BATCH_SIZE = 1000
REPEAT_COUNT = 20


def perturb_parameters(parameters, name, delta):
    """Add `delta` to the array `name`, keeping the centered biases fixed."""
    visible_means = parameters.means
    if name == "weights":
        hidden_means = parameters.compute_hidden_means(visible_means)
        return parameters.replace_arrays(
            weights=parameters.weights + delta,
            visible_bias=parameters.visible_bias - delta @ hidden_means,
            hidden_bias=parameters.hidden_bias - visible_means @ delta,
        )
    if name == "couplings":
        delta = (delta + delta.T) * parameters.units.compute_coupling_mask()
        return parameters.replace_arrays(
            couplings=parameters.couplings + delta,
            visible_bias=parameters.visible_bias - delta @ visible_means,
        )
    return parameters.replace_arrays(hidden_bias=parameters.hidden_bias + delta)


def compute_exact_gradient(parameters, rows, name):
    """Differentiate the mean log-likelihood of `rows` by central differences."""
    states = encode_one_hot(LEVELS, enumerate_distribution(parameters).states)
    is_consistent = ((states[None] == rows[:, None]) | np.isnan(rows[:, None])).all(axis=2)

    def compute_log_likelihood(delta):
        log_weights = compute_log_weights(perturb_parameters(parameters, name, delta), states)
        return logsumexp(log_weights, b=is_consistent, axis=1).mean() - logsumexp(log_weights)

    shape = parameters.get_model_arrays()[name].shape
    epsilon = 1e-5
    deltas = epsilon * np.eye(np.prod(shape)).reshape(-1, *shape)
    differences = [
        compute_log_likelihood(delta) - compute_log_likelihood(-delta) for delta in deltas
    ]
    return np.reshape(differences, shape) / (2 * epsilon)


def sample_gradient(parameters, rows, config, rng):
    """Recover the centered gradient from the parameter change of one update."""
    optimizer = GradientOptimizer(parameters, config, rng)
    optimizer.negative_chains.run_target_steps(20)
    # With second moments of 1024², a learning rate of 10.24 makes the step 0.01 × the gradient.
    state = optimizer.state
    for part in state.visible, state.hidden, state.weights, state.couplings:
        part.second_moments[...] = 1024**2
    optimizer.update_count = 10**6  # disables the bias correction
    optimizer.run_updates(
        compress_rows([rows], rows.shape[1]),
        np.arange(BATCH_SIZE)[None] % ROW_COUNT,
        np.array([10.24]),
        has_missing=bool(np.isnan(rows).any()),
    )
    before = parameters.get_model_arrays()
    after = optimizer.get_parameter_views()
    gradient = {name: (after[name] - before[name]) * 100 for name in ARRAY_NAMES}
    gradient["hidden_bias"] += parameters.means @ gradient["weights"]
    return gradient


def compute_max_gradient_error(method, step_count, missing_rate, device=None):
    """Return the largest difference between a sampled and an exact gradient, in standard errors."""
    rng = np.random.default_rng(0)
    parameters = create_random_rbm(LEVELS, 3, seed=1, has_couplings=True)
    columns = [rng.integers(max(level_count, 2), size=ROW_COUNT) for level_count in LEVELS]
    values = np.column_stack(columns).astype(float)
    values[rng.random(values.shape) < missing_rate] = np.nan
    rows = parameters.units.encode_variables(values)
    parameters = parameters.replace_arrays(means=np.nanmean(rows, axis=0))
    config = UpdateConfig(method, BATCH_SIZE, step_count, device=device)
    gradients = [sample_gradient(parameters, rows, config, rng) for _ in range(REPEAT_COUNT)]
    max_errors = []
    for name in ARRAY_NAMES:
        samples = np.array([gradient[name] for gradient in gradients])
        stderr = samples.std(axis=0, ddof=1) / REPEAT_COUNT**0.5 + 1e-4
        error = samples.mean(axis=0) - compute_exact_gradient(parameters, rows, name)
        max_errors.append(abs(error / stderr).max())
    return np.max(max_errors)
