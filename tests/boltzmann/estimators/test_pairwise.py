"""`BoltzmannMachine` and `DeepBoltzmannMachine`."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.boltzmann_oracles import enumerate_bits, generate_clusters

import conca
from conca import BoltzmannMachine, DeepBoltzmannMachine
from conca.boltzmann.matrices import to_dense

DATA = generate_clusters(1500, 8, seed=0, noise=0.15)
VISIBLE_STATES = enumerate_bits(8)


def compute_joint_log_probabilities(couplings, biases):
    """Return log p(visible, hidden), with one row per visible state."""
    states = enumerate_bits(len(biases))
    log_weights = states @ biases + np.sum(states @ np.triu(couplings) * states, axis=1)
    return (log_weights - logsumexp(log_weights)).reshape(len(VISIBLE_STATES), -1)


def assert_energies_match(model, log_probabilities):
    states = enumerate_bits(int(np.log2(log_probabilities.size)))
    actual = -model.energy(states) - conca.log_partition(model).value
    np.testing.assert_allclose(actual, log_probabilities.ravel())


class ThresholdMixin:
    """Binarizes the real-valued inputs of scikit-learn's checks, which these estimators reject."""

    def _validate_input(self, X, *, reset=False):
        X = to_dense(super()._validate_input(X, reset=reset))
        return np.where(np.isnan(X), np.nan, np.greater(X, 0.5))


class ThresholdedBoltzmannMachine(ThresholdMixin, BoltzmannMachine):
    pass


class ThresholdedDeepBoltzmannMachine(ThresholdMixin, DeepBoltzmannMachine):
    pass


def get_expected_failures(estimator):
    if not isinstance(estimator, DeepBoltzmannMachine):
        return {}
    reason = "the check shuffles the rows, and pretraining depends on their order"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [ThresholdedBoltzmannMachine(n_iter=2), ThresholdedDeepBoltzmannMachine((3, 2), n_iter=2)],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", [0, 2])
def test_4_2_4_encoder_learns_four_distinct_codes(seed):
    connections = block_diag(np.ones((4, 4)), np.ones((4, 4)), np.zeros((2, 2)))
    connections[8:, :8] = 1
    connections[:8, 8:] = 1
    patterns = np.hstack([np.eye(4), np.eye(4)])
    model = BoltzmannMachine(2, connections=connections, random_state=seed).fit(patterns)
    assert not model.couplings_[connections == 0].any()
    codes = set()
    for pattern in patterns:
        state = conca.minimize(model, given=dict(enumerate(pattern[:4])), seed=0).state
        np.testing.assert_array_equal(state[:8], pattern)
        codes.add(tuple(state[8:]))
    assert len(codes) == 4
    assert np.exp(model.score_samples(patterns)).sum() > 0.8


@pytest.mark.parametrize(("method", "missing_rate"), [("auto", 0), ("pcd", 0), ("auto", 0.15)])
def test_fit_recovers_planted_couplings(method, missing_rate):
    rng = np.random.default_rng(0)
    couplings = np.triu(rng.choice([-0.4, 0, 0, 0.4], (10, 10)), 1)
    fields = rng.normal(0, 0.2, 10)
    spins = 2 * enumerate_bits(10) - 1
    energies = spins @ fields + np.sum(spins @ couplings * spins, axis=1)
    X = rng.choice(spins, 20_000, p=softmax(-energies))
    X[rng.random(X.shape) < missing_rate] = np.nan
    model = BoltzmannMachine(method=method, n_iter=20, random_state=0).fit(X)
    recovered = model.to_ising()
    np.testing.assert_allclose(np.triu(recovered.J.toarray()), couplings, atol=0.06)
    np.testing.assert_allclose(recovered.h, fields, atol=0.08)
    assert set(conca.sample(model, 20, seed=0).states.ravel()) == {-1, 1}


@pytest.mark.parametrize("connections", ["all", "restricted"])
def test_scores_and_energies_match_enumeration(connections):
    model = BoltzmannMachine(3, connections=connections, n_iter=100, random_state=0).fit(DATA.rows)
    assert model.couplings_[8:, 8:].any() == (connections == "all")
    log_probabilities = compute_joint_log_probabilities(model.couplings_, model.biases_)
    expected_scores = logsumexp(log_probabilities, axis=1)
    np.testing.assert_allclose(model.score_samples(VISIBLE_STATES), expected_scores, atol=1e-8)
    assert_energies_match(model, log_probabilities)
    assert model.score(DATA.rows) > DATA.log_likelihoods.mean() - 0.1


@pytest.mark.parametrize("layers", [(4,), (4, 3), (3, 2, 2)])
def test_deep_score_is_a_tight_lower_bound(layers):
    model = DeepBoltzmannMachine(layers, n_iter=100, random_state=0).fit(DATA.rows)
    unit_count = 8 + sum(layers)
    couplings = np.zeros((unit_count, unit_count))
    couplings[: -layers[-1], 8:] = block_diag(*model.weights_)
    log_probabilities = compute_joint_log_probabilities(
        couplings, np.concatenate(model.intercepts_)
    )
    gaps = logsumexp(log_probabilities, axis=1) - model.lower_bound(VISIBLE_STATES)
    assert gaps.min() > -1e-9
    assert model.score(DATA.rows) > DATA.log_likelihoods.mean() - 0.2
    assert_energies_match(model, log_probabilities)

    top_layer_states = enumerate_bits(sum(layers))[:, -layers[-1] :]
    posterior_means = softmax(log_probabilities, axis=1) @ top_layer_states
    assert abs(model.transform(VISIBLE_STATES) - posterior_means).mean() < 0.05
    sample_means = model.sample(4000, seed=0).mean(axis=0)
    np.testing.assert_allclose(sample_means, DATA.rows.mean(axis=0), atol=0.05)


@pytest.mark.parametrize(
    "estimator",
    [
        BoltzmannMachine(),
        BoltzmannMachine(2, connections=np.eye(10) == 0),
        DeepBoltzmannMachine((3, 2)),
    ],
)
def test_loaded_model_has_the_same_scores_and_samples(estimator, tmp_path):
    spins = 2 * DATA.rows - 1
    model = clone(estimator).set_params(n_iter=5).fit(spins)
    conca.save(model, tmp_path / "model")
    loaded = conca.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_samples(spins), model.score_samples(spins))
    np.testing.assert_array_equal(loaded.sample(9, seed=0), model.sample(9, seed=0))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (BoltzmannMachine(connections=np.tri(8)), "connections must be a symmetric 8 × 8"),
        (BoltzmannMachine(1, method="pseudo_likelihood"), "are observed, but n_hidden=1"),
        (BoltzmannMachine(10**6), "1,000,008 units .* above the limit"),
        (DeepBoltzmannMachine(5), "layers must be a non-empty sequence .* got 5"),
        (DeepBoltzmannMachine((3, 0)), r"layers\[1\] must be an integer .* got 0"),
    ],
)
def test_fit_rejects_invalid_parameters(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(DATA.rows)
