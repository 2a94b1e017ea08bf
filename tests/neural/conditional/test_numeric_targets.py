"""`ConditionalEBM` on numeric targets, mostly from a known density with two branches."""

import functools

import numpy as np
import pytest
from scipy import special, stats

pytest.importorskip("torch")

import conca
from conca.neural import ConditionalEBM
from conca.neural.losses.ranking import RANKING_LOSSES, compute_info_nce_loss

NOISE_STD = 0.06
UPPER_BRANCH_WEIGHT = 0.7
TEST_INPUTS = np.linspace(-0.95, 0.95, 100)[:, None]


def compute_branches(x):
    """Return the lower and the upper conditional mode of each input, along the last axis."""
    return 0.3 * np.sin(3 * x) + [-1, 1] * (0.4 + (x + 1) ** 2 / 4)


def draw_pairs(count):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (count, 1))
    lower, upper = compute_branches(x).T
    modes = np.where(rng.random(count) < UPPER_BRANCH_WEIGHT, upper, lower)
    return x, modes + rng.normal(0, NOISE_STD, count)


@functools.cache
def fit_branch_model(loss):
    # A margin loss learns from one negative per row, so it needs more steps.
    step_count = {"hinge": 700, "perceptron": 400, "energy": 100}.get(loss, 200)
    model = ConditionalEBM(loss, n_steps=step_count, batch_size=64, random_state=0)
    return model.fit(*draw_pairs(2000))


def match_branches(targets):
    """Return whether each target (input, k) is near each branch, with shape (input, k, branch)."""
    return np.abs(targets[:, :, None] - compute_branches(TEST_INPUTS)[:, None]) < 2 * NOISE_STD


def compute_prediction_accuracy(model):
    return match_branches(model.predict(TEST_INPUTS)[:, None]).any(2).mean()


def compute_barrier_height(model):
    """Return the median energy midway between the branches, relative to the upper branch."""
    branches = compute_branches(TEST_INPUTS)
    midpoint_energies = model.energy(TEST_INPUTS, branches.mean(1))
    return np.median(midpoint_energies - model.energy(TEST_INPUTS, branches[:, 1]))


def compute_total_variation(model):
    """Return the mean total variation distance to the true conditional density, by quadrature."""
    grid = np.linspace(-2, 2, 400)
    weights = [1 - UPPER_BRANCH_WEIGHT, UPPER_BRANCH_WEIGHT]
    distances = []
    for x in TEST_INPUTS[10::20]:
        probabilities = special.softmax(-model.energy(np.tile(x, (len(grid), 1)), grid))
        densities = stats.norm.pdf(grid[:, None], compute_branches(x), NOISE_STD) @ weights
        distances.append(np.abs(probabilities - densities / densities.sum()).sum() / 2)
    return np.mean(distances)


@pytest.mark.parametrize("loss", ["infonce", "nll", "hinge"])
def test_answers_contain_both_branches_unlike_least_squares(loss):
    model = fit_branch_model(loss)
    assert compute_prediction_accuracy(model) >= 0.95
    targets, energies = model.answers(TEST_INPUTS, 3)
    assert match_branches(targets[:, :2]).any(1).all(1).mean() >= 0.95
    assert np.isnan(targets[:, 2]).mean() >= 0.9
    np.testing.assert_allclose(energies[:, 0], model.energy(TEST_INPUTS, targets[:, 0]), atol=1e-3)

    x, y = draw_pairs(2000)
    assert not match_branches(np.polynomial.Polynomial.fit(x[:, 0], y, 7)(TEST_INPUTS)).any()


def test_energy_loss_collapses_to_a_constant_unlike_contrastive_losses():
    collapsed = fit_branch_model("energy")
    grid = np.linspace(-1.5, 1.5, 31)
    assert np.ptp(collapsed.answers(TEST_INPUTS, 31, candidates=grid).energies) < 1e-3
    assert compute_prediction_accuracy(collapsed) < 0.5
    for loss in "infonce", "nll", "hinge":
        assert compute_barrier_height(fit_branch_model(loss)) > 1
    # The perceptron loss has no margin that would fix the scale of its energies.
    assert compute_barrier_height(fit_branch_model("perceptron")) > 0.1


def test_likelihood_losses_learn_the_conditional_density(monkeypatch):
    assert compute_total_variation(fit_branch_model("nll")) < 0.15
    assert compute_total_variation(fit_branch_model("infonce")) < 0.15

    def compute_uncorrected_loss(batch):
        zero_density = 0 * batch.log_proposal_density
        return compute_info_nce_loss(batch._replace(log_proposal_density=zero_density))

    monkeypatch.setitem(RANKING_LOSSES, "infonce", compute_uncorrected_loss)
    assert compute_total_variation(fit_branch_model.__wrapped__("infonce")) >= 0.15


def test_candidates_can_be_shared_or_per_input():
    model = fit_branch_model("nll")
    lower, upper = compute_branches(TEST_INPUTS).T
    candidates = np.stack([(lower + upper) / 2, lower, upper + 0.5], 1)
    np.testing.assert_array_equal(model.predict(TEST_INPUTS, candidates=candidates), lower)
    grid_predictions = model.predict(TEST_INPUTS, candidates=np.linspace(-2, 2, 401))
    np.testing.assert_allclose(grid_predictions, model.predict(TEST_INPUTS), atol=0.01)


def test_prediction_does_not_depend_on_other_rows():
    model = fit_branch_model("nll")
    expected = model.predict(TEST_INPUTS)[7:8]
    np.testing.assert_allclose(model.predict(TEST_INPUTS[7:8]), expected, atol=1e-3)


def test_inference_functions_match_quadrature_for_one_input():
    model = fit_branch_model("nll")
    x = [0.5]
    grid = np.linspace(-3, 3, 2000)
    energies = model.energy(np.tile(x, (len(grid), 1)), grid)

    solution = conca.minimize(model, given=x, seed=0, stop_at=energies.min() + 1e-3)
    assert float(solution.state) == pytest.approx(grid[energies.argmin()], abs=0.01)
    log_z = conca.log_partition(model, given=x, seed=0)
    expected_log_z = special.logsumexp(-energies) + np.log(grid[1] - grid[0])
    assert log_z.value == pytest.approx(expected_log_z, abs=4 * log_z.stderr + 1e-3)
    states = conca.sample(model, 1000, given=x, seed=0).states.numpy()
    assert np.mean(states > 0.3) == pytest.approx(UPPER_BRANCH_WEIGHT, abs=0.1)


def test_multivariate_targets_are_found_at_any_scale():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (1500, 2))
    y = rng.choice([-1, 1], (1500, 1)) * (1 + x) + rng.normal(0, 0.03, (1500, 2))
    scales = np.array([1e-6, 1e6])
    model = ConditionalEBM(n_steps=200, batch_size=64, random_state=0).fit(1e9 + x, y * scales)
    targets = np.sort(model.answers(1e9 + x[:50]).y / scales, axis=1)
    expected = np.array([[-1], [1]]) * (1 + x[:50, None])
    assert np.abs(targets - expected).mean() < 0.05


@pytest.mark.parametrize("loss", ["nll", "infonce"])
def test_high_dimensional_targets_are_predicted_and_retrieved(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    y = np.tanh(x @ rng.normal(size=(3, 20)) / 2) + rng.normal(0, 0.05, (1500, 20))
    model = ConditionalEBM(loss, n_steps=80, batch_size=32, random_state=0).fit(x[30:], y[30:])
    assert model.score(x[:30], y[:30]) > 0.85
    assert (model.predict(x[:30], candidates=y[:30]) == y[:30]).all(1).mean() > 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.energy(TEST_INPUTS), "without y requires labels"),
        (lambda model: model.energy(TEST_INPUTS, np.ones(3)), r"y has shape \(3,\), expected"),
        (lambda model: model.predict(TEST_INPUTS, candidates=np.ones((3, 2))), "candidates has"),
        (lambda model: model.predict(TEST_INPUTS, candidates=[np.nan]), "candidates contains NaN"),
        (lambda model: conca.sample(model, 5), "given=x"),
        (lambda model: conca.sample(model, 5, given=[1, 2]), r"has shape \(2,\).*given=x"),
    ],
)
def test_queries_reject_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_branch_model("nll"))
