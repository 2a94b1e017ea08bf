"""`ScaleMixture` and importance sampling, against SciPy's densities and automatic derivatives."""

import numpy as np
import pytest
from scipy import special, stats

pytest.importorskip("torch")

import torch

from conca.neural.density import importance
from conca.neural.density.scale_mixture import ScaleMixture

WEIGHTS = np.array([[0.1, 0.2], [0.6, 0.1]])
MEANS = np.array([[0.0, 1, -1], [2, 0, 1]])
FACTORS = np.random.default_rng(0).normal(size=(2, 3, 3)) + np.eye(3)
MULTIPLIERS = np.array([0.5, 3])
ROWS = torch.tensor(np.random.default_rng(1).normal(size=(6, 3)))


@pytest.fixture
def mixture():
    arrays = (np.log(WEIGHTS), MEANS, FACTORS, MULTIPLIERS)
    return ScaleMixture.from_factors(*map(torch.tensor, arrays))


def compute_log_density(rows, sigma=0.0, columns=slice(None)):
    log_joint = []
    for (component, scale), weight in np.ndenumerate(WEIGHTS):
        factor = FACTORS[component]
        covariance = MULTIPLIERS[scale] * factor.T @ factor + sigma**2 * np.eye(3)
        gaussian = stats.multivariate_normal(
            MEANS[component, columns], covariance[columns, columns]
        )
        log_joint.append(np.log(weight) + gaussian.logpdf(rows[:, columns]))
    return special.logsumexp(log_joint, 0)


@pytest.mark.parametrize("sigma", [0.0, 0.7])
def test_energy_is_the_negative_log_density(mixture, sigma):
    expected = -compute_log_density(ROWS.numpy(), sigma)
    np.testing.assert_allclose(mixture.compute_energies(ROWS, sigma), expected)


def test_derivatives_at_mixed_noise_levels_match_autograd(mixture):
    sigmas = torch.tensor([0.1, 2.0, 0.1, 0.5, 2.0, 0.1], dtype=torch.float64)
    derivatives = mixture.compute_derivatives(ROWS, sigmas, with_log_sigma=True)
    for index, sigma in enumerate(sigmas):
        inputs = (ROWS[index, None], sigma)
        row_gradient, sigma_gradient = torch.autograd.functional.jacobian(
            lambda *arguments: mixture.compute_energies(*arguments).sum(), inputs
        )
        torch.testing.assert_close(derivatives.expected_noise[index], sigma * row_gradient[0])
        torch.testing.assert_close(derivatives.log_sigma_derivative[index], sigma * sigma_gradient)


def test_conditional_density_is_the_joint_over_the_marginal(mixture):
    rows = ROWS.clone()
    rows[:, 1] = 0.8
    fixed_values = torch.tensor([np.nan, 0.8, np.nan], dtype=torch.float64)
    conditional, log_marginal = mixture.condition_on(fixed_values)
    assert log_marginal == pytest.approx(compute_log_density(rows.numpy(), columns=slice(1, 2))[0])
    log_joint = log_marginal - conditional.compute_energies(rows[:, [0, 2]])
    np.testing.assert_allclose(log_joint, compute_log_density(rows.numpy()))


def test_samples_have_the_second_moments_of_the_mixture(mixture):
    samples = mixture.draw_samples(20_000, torch.Generator().manual_seed(0)).numpy()
    products = samples[:, :, None] * samples[:, None]
    expected = np.einsum("ks,s,kai,kaj->ij", WEIGHTS, MULTIPLIERS, FACTORS, FACTORS)
    expected += np.einsum("ks,ki,kj->ij", WEIGHTS, MEANS, MEANS)
    assert (abs(products.mean(0) - expected) < 4 * stats.sem(products)).all()


def create_gaussian_proposal(precision):
    """Return standard normal draws, weighted to exp(-precision x² / 2)."""

    def draw_weighted_states(count, generator):
        states = torch.randn(count, generator=generator)
        log_weights = (1 - precision) * states**2 / 2 + np.log(2 * np.pi) / 2
        return importance.WeightedStates(states, log_weights)

    return draw_weighted_states


def test_importance_sampling_corrects_the_proposal():
    generator = torch.Generator().manual_seed(0)
    log_z = importance.estimate_log_z(create_gaussian_proposal(4), generator)
    assert log_z.value == pytest.approx(np.log(np.pi / 2) / 2, abs=4 * log_z.stderr)
    states = importance.draw_by_rejection(create_gaussian_proposal(4), 10_000, generator)
    assert stats.kstest(states, stats.norm(0, 0.5).cdf).pvalue > 1e-3
    assert stats.kstest(states, stats.norm(0, 1).cdf).pvalue < 1e-3


def test_degenerate_weights_give_no_result():
    generator = torch.Generator().manual_seed(0)
    assert importance.estimate_log_z(create_gaussian_proposal(1e6), generator) is None
    assert importance.draw_by_rejection(create_gaussian_proposal(1e6), 10, generator) is None
