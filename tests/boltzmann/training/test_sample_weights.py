"""`sample_weight` in the Boltzmann machines."""

import numpy as np
import pytest
from sklearn.base import clone
from support.boltzmann_oracles import enumerate_bits, generate_clusters

from conca import RBM, BoltzmannMachine, DeepBoltzmannMachine

ROWS = np.repeat([[1, 1, 1], [0, 0, 0]], 200, axis=0)
WEIGHTS = np.repeat([9.0, 1.0], 200)


@pytest.mark.parametrize(
    ("estimator", "scale"),
    [
        (RBM(2, n_iter=60), 1e-6),
        (RBM(2), 1e6),
        (BoltzmannMachine(), 1e-6),
        (BoltzmannMachine(), 1e6),
        (DeepBoltzmannMachine((3, 2), n_iter=100), 1e6),
    ],
)
def test_samples_have_the_weighted_frequencies(estimator, scale):
    model = clone(estimator).set_params(random_state=0).fit(ROWS, sample_weight=scale * WEIGHTS)
    assert model.sample(4000, seed=0).mean() == pytest.approx(0.9, abs=0.04)


def test_partial_fit_learns_the_weighted_frequencies():
    model = RBM(2, random_state=0)
    for _ in range(100):
        model.partial_fit(ROWS, sample_weight=WEIGHTS / 2)
    assert model.sample(4000, seed=0).mean() == pytest.approx(0.9, abs=0.04)


def test_integer_weights_equal_repeated_rows():
    rows = generate_clusters(200, 6, seed=0).rows
    counts = np.arange(200) % 4
    rows[counts == 0] = 7  # a row without weight does not affect the unit types
    weighted = RBM(3, n_iter=5, random_state=0).fit(rows, sample_weight=counts)
    repeated = RBM(3, n_iter=5, random_state=0).fit(rows.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.components_, repeated.components_)


def test_pass_over_a_histogram_counts_observations_instead_of_rows():
    rows = np.array([[1, 1, 1], [0, 0, 0]])
    estimator = BoltzmannMachine(method="pcd", n_iter=20, random_state=0)
    model = estimator.fit(rows, sample_weight=[900.5, 99.5])
    assert model.n_iter_ in (20, 21)  # the last mini-batch is completed
    # Independent units score -0.98, and the exact distribution -0.33.
    assert model.score(rows, sample_weight=[9, 1]) > -0.45


def test_histogram_recovers_planted_couplings():
    rng = np.random.default_rng(0)
    couplings = np.triu(rng.normal(0, 0.5, (7, 7)), 1)
    states = enumerate_bits(7)
    counts = np.round(1e6 * np.exp(np.sum(states @ couplings * states, axis=1)))
    model = BoltzmannMachine(random_state=0).fit(states, sample_weight=counts)
    np.testing.assert_allclose(np.triu(model.couplings_), couplings, atol=0.1)
    expected_score = counts @ np.log(counts / counts.sum()) / counts.sum()
    assert model.score(states, sample_weight=counts) == pytest.approx(expected_score, abs=0.01)


def test_probabilities_of_sparse_states_give_the_exact_means():
    states = enumerate_bits(5)
    probabilities = np.prod(np.where(states, 0.03, 0.97), axis=1)
    model = BoltzmannMachine(random_state=0).fit(states, sample_weight=probabilities)
    means = np.exp(model.score_samples(states)) @ states
    np.testing.assert_allclose(means, 0.03, atol=0.005)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS[1:], r"has shape \(399,\), expected \(400,\)"),
        (WEIGHTS - 2, "is -1 in row 200"),
        (WEIGHTS * np.nan, "is nan in row 0"),
        (WEIGHTS * 0, "is zero in all rows"),
    ],
)
def test_fit_rejects_invalid_weights(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight {message}"):
        RBM(2).fit(ROWS, sample_weight=weights)
