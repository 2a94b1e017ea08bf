"""`bounds=`, and the support of `torch.distributions` objects, against exact answers."""

import math

import numpy as np
import pytest
from scipy import special, stats

pytest.importorskip("torch")

import torch
from torch import distributions

import conca
from conca.neural import Energy
from conca.neural.inference import bounds as bounds_module

LOWER = [1.0, None, 0.0, None]
UPPER = [None, -2.0, 4.0, None]
MARGINALS = [stats.expon(1), stats.weibull_max(1, -2), stats.beta(0.5, 2, scale=4), stats.norm()]


def compute_mixed_energy(x):
    """Return the normalized energy of `MARGINALS`. It is unbounded below outside their support."""
    beta_energy = (x[:, 2] / 4).log() / 2 - (1 - x[:, 2] / 4).log()
    constant = math.log(4 * special.beta(0.5, 2)) + math.log(2 * math.pi) / 2
    return (x[:, 0] - 1) - (x[:, 1] + 2) + beta_energy + x[:, 3] ** 2 / 2 + constant


def test_states_energies_and_log_z_are_in_the_variables_of_fn():
    model = Energy(compute_mixed_energy, 4, (LOWER, UPPER))
    samples = conca.sample(model, 4000, seed=0)
    for values, marginal in zip(samples.states.T.numpy(), MARGINALS, strict=True):
        assert stats.kstest(values, marginal.cdf).statistic * samples.ess**0.5 < 2
    np.testing.assert_allclose(samples.energies, model.energy(samples.states), atol=1e-3)
    log_z = conca.log_partition(model, given={0: 3.0}, seed=0)
    assert log_z.reliable
    assert abs(log_z.value + 2) < 4 * log_z.stderr < 0.05


def test_jacobian_matches_autograd_and_inverse_recovers_latents():
    bounds = bounds_module.Bounds.from_argument((LOWER, UPPER), (4,))
    latents = torch.tensor([[0.3, -1.2, 2.0, 5.0]], dtype=torch.float64)
    transform = bounds_module.BoundsTransform(bounds, latents)
    rows, log_jacobian, _ = transform(latents)
    jacobian = torch.autograd.functional.jacobian(lambda z: transform(z).rows, latents)
    torch.testing.assert_close(log_jacobian[0], jacobian.view(4, 4).slogdet().logabsdet)
    torch.testing.assert_close(transform.invert(rows), latents)


def test_flat_energy_on_a_box_has_its_volume_at_any_temperature():
    model = Energy(lambda x: 0 * x.sum((1, 2)), (2, 2), bounds=(-1, [1, 2]))
    log_z = conca.log_partition(model, temperature=3, seed=0)
    assert abs(log_z.value - math.log(36)) < 4 * log_z.stderr < 0.05


@pytest.mark.parametrize("concentration", [0.04, 0.06])
def test_truncated_mass_estimate_matches_a_power_law(concentration):
    generator = torch.Generator().manual_seed(0)
    rows = torch.rand(100_000, 1, generator=generator) ** (1 / concentration)
    transform = bounds_module.BoundsTransform(
        bounds_module.Bounds.from_argument((0, 2), (1,)), rows
    )
    expected_mass = torch.finfo(torch.float32).tiny ** concentration
    # Clamping shortens the tail, which lowers the estimate.
    estimate = transform.estimate_truncated_mass(transform.clamp_rows(rows))
    assert 0.65 * expected_mass < estimate < 1.1 * expected_mass


def test_mass_that_float32_truncates_at_a_limit_is_sampled_in_float64():
    prior = distributions.Gamma(0.02, 1.0)
    samples = conca.sample(Energy(lambda x: -prior.log_prob(x), 1, (0, None)), 4000, seed=0)
    statistic = stats.kstest(samples.states[:, 0].numpy(), stats.gamma(0.02).cdf).statistic
    assert statistic * samples.ess**0.5 < 2


def test_log_z_is_unreliable_if_float64_truncates_mass_at_a_limit():
    # 2.6% of this distribution is within 1e-16 of 1.
    prior = distributions.Beta(2.0, 0.1)
    with pytest.warns(conca.ConvergenceWarning, match="mass next to a limit"):
        log_z = conca.log_partition(Energy(lambda x: -prior.log_prob(x), 1, (0, 1)), seed=0)
    assert not log_z.reliable


def test_power_law_tail_on_a_half_line_has_a_finite_log_z():
    model = Energy(lambda x: 6 * x.log().sum(1), 3, bounds=(1, None))
    log_z = conca.log_partition(model, seed=1)
    assert log_z.reliable
    assert abs(log_z.value + 3 * math.log(5)) < 4 * log_z.stderr < 0.05


@pytest.mark.parametrize("exponent", [0.0, 0.5])
def test_improper_density_on_a_half_line_is_rejected(exponent):
    model = Energy(lambda x: exponent * x.log().sum(1), 2, bounds=(1, None))
    with pytest.raises(ValueError, match="no finite partition function"):
        conca.log_partition(model, seed=0)


def test_minimize_finds_interior_and_boundary_minima_without_the_jacobian():
    center = torch.tensor([0.2, 3.0, -1.0])
    model = Energy(lambda x: (x - center).square().sum(1), 3, bounds=(0, [1, 1, None]))
    solution = conca.minimize(model, seed=0)
    np.testing.assert_allclose(solution.state, [0.2, 1, 0], atol=3e-3)
    assert solution.energy == pytest.approx(5, abs=1e-4)
    with pytest.raises(ValueError, match="initial_state contains 3, which is outside bounds"):
        conca.minimize(model, initial_state=center)


def test_sum_has_the_intersection_of_the_bounds():
    total = Energy(lambda x: x, 1, (0, None)) + Energy(lambda x: x, 1, (None, 2))
    assert total.energy([[-0.1], [0.0], [2.0], [2.1]]).tolist() == [np.inf, 0, 4, np.inf]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": 1}, r"pair \(lower, upper\)"),
        ({"bounds": (1, 1)}, "lower < upper, got 1.0 and 1.0"),
        ({"bounds": (np.nan, 1)}, "lower < upper, got nan"),
        ({"bounds": ([0, 0, 0], None)}, r"lower limit in bounds has shape \(3,\)"),
        ({"bounds": (0, 1), "start": [0.5, 2]}, "start contains 2, which is outside bounds"),
    ],
)
def test_constructor_rejects_invalid_bounds(arguments, message):
    with pytest.raises(ValueError, match=message):
        Energy(lambda x: x.sum(1), 2, **arguments)


def test_given_outside_bounds_is_rejected():
    with pytest.raises(ValueError, match="given contains -1, which is outside bounds"):
        conca.sample(Energy(lambda x: x.sum(1), 2, (0, None)), 5, given={0: -1})


def test_distribution_has_infinite_energy_outside_its_support():
    # Without validation, this log density would be finite and unbounded below zero.
    prior = distributions.Exponential(2.0, validate_args=True)
    samples = conca.sample(Energy(lambda x: -prior.log_prob(x).sum(1), 2), 4000, seed=0)
    assert samples.states.min() >= 0
    assert abs(samples.states.mean() - 0.5) < 4 * 0.5 / samples.ess**0.5


@pytest.mark.parametrize("observation_count", [3, 4], ids=["distinct axes", "ambiguous axes"])
def test_invalid_parameter_gives_infinite_energy_to_its_row_only(observation_count):
    observations = torch.zeros(observation_count, 1)

    def compute_energies(x):
        likelihood = distributions.Normal(observations, x[:, 0], validate_args=True)
        return -likelihood.log_prob(observations).sum(0)

    energies = Energy(compute_energies, 1).energy([[1.0], [-1.0], [2.0], [0.0]])
    assert np.isinf(energies).tolist() == [False, True, False, True]
    assert energies[2] - energies[0] == pytest.approx(observation_count * math.log(2))


def test_other_value_errors_of_fn_propagate():
    with pytest.raises(ValueError, match="invalid literal"):
        conca.sample(Energy(lambda x: x * int("one"), 1), 5)
