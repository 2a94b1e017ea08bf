"""The gradient update, against exact gradients."""

import numpy as np
import pytest
from support.boltzmann_gradients import compute_max_gradient_error
from support.boltzmann_oracles import create_random_rbm, generate_clusters

from conca import RBM
from conca.boltzmann.training.config import UpdateConfig
from conca.boltzmann.training.optimizer import GradientOptimizer


@pytest.mark.parametrize(
    ("method", "step_count", "missing_rate"),
    [("pcd", 1, 0), ("pcd", 1, 0.3), ("cd", 30, 0), ("tempered", 2, 0)],
)
def test_sampled_gradient_matches_exact_gradient(method, step_count, missing_rate):
    assert compute_max_gradient_error(method, step_count, missing_rate) < 4.5


def test_cd_1_gradient_is_biased():
    assert compute_max_gradient_error("cd", step_count=1, missing_rate=0) > 10


@pytest.mark.parametrize("method", ["pcd", "cd"])
def test_fit_does_not_depend_on_n_jobs(method):
    rows = generate_clusters(300, 400, seed=0).rows
    rows[::7, ::5] = np.nan
    settings = {"method": method, "n_iter": 3, "random_state": 0}
    np.testing.assert_array_equal(
        RBM(200, n_jobs=1, **settings).fit(rows).components_,
        RBM(200, n_jobs=3, **settings).fit(rows).components_,
    )


def test_inputs_from_packed_weights_are_within_the_rounding_error():
    parameters = create_random_rbm([1] * 150, 90, seed=0).replace_arrays(means=np.full(150, 0.5))
    config = UpdateConfig("pcd", batch_size=7, step_count=1)
    chains = GradientOptimizer(parameters, config, np.random.default_rng(0)).negative_chains
    chains.run_target_steps(3)
    batch = chains.batch
    for inputs, states, weights in (
        (batch.hidden_input[:, :90], chains.visible, parameters.weights),
        (batch.visible_input[:, :150], batch.hidden[:, :90], parameters.weights.T),
    ):
        assert (abs(inputs - states @ weights) < 0.01 * np.sqrt(states @ weights**2)).all()
