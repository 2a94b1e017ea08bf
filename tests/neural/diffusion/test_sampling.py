"""Unconditional, conditional and composed samples against exact moments and mode weights."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

from support.diffusion_oracles import (
    MIXTURE_MEANS,
    MIXTURE_STDS,
    MIXTURE_WEIGHTS,
    NARROW_GAUSSIAN,
    WIDE_GAUSSIAN,
    compute_weight_error,
    fit_gaussian_model,
    fit_mixture_model,
    fit_network_model,
    has_moments,
)

import conca
from conca.neural.diffusion import sampling


def disable_mixing(monkeypatch):
    """Make constrained sampling use the ODE's schedule, which has no Langevin noise."""
    monkeypatch.setattr(sampling, "CONSTRAINED_SCHEDULE", sampling.ODE_SCHEDULE)


@pytest.mark.parametrize("method", ["ode", "langevin"])
def test_mode_weights_are_correct_only_with_high_noise_levels(method, monkeypatch):
    model = fit_network_model()
    assert compute_weight_error(model.sample(3000, method=method)) < 0.03

    create_schedule = sampling.ProductOfExperts._create_schedule

    def create_low_noise_schedule(*arguments):
        schedule = create_schedule(*arguments)
        low_sigmas = [sigma for sigma in schedule.sigmas if sigma < 0.3]
        return dataclasses.replace(schedule, sigmas=low_sigmas)

    monkeypatch.setattr(sampling.ProductOfExperts, "_create_schedule", create_low_noise_schedule)
    assert compute_weight_error(model.sample(1000, method=method)) > 0.03


@pytest.mark.parametrize("method", ["ode", "langevin"])
def test_samples_of_a_gaussian_have_its_moments(method):
    samples = fit_gaussian_model(NARROW_GAUSSIAN, "score").sample(2000, method=method)
    assert has_moments(samples, *NARROW_GAUSSIAN, tolerance=0.02)


def test_inference_functions_use_the_energy_at_zero_noise():
    model = fit_mixture_model(n_steps=1)
    target_energy = 0.01 + float(model.energy(MIXTURE_MEANS[2:])[0])
    solution = conca.minimize(model, seed=0, stop_at=target_energy)
    np.testing.assert_allclose(solution.state, MIXTURE_MEANS[2], atol=0.1)
    samples = conca.sample(model, 50, seed=0)
    np.testing.assert_allclose(samples.energies, model.energy(samples.states), atol=1e-4)


def test_temperature_scales_the_covariance():
    model = fit_gaussian_model(NARROW_GAUSSIAN, "energy")
    states = conca.sample(model, 2000, temperature=0.25, seed=0).states.numpy()
    covariance = np.divide(NARROW_GAUSSIAN.covariance, 4)
    assert has_moments(states, NARROW_GAUSSIAN.mean, covariance, tolerance=0.05)


def test_score_network_supports_only_sampling():
    model = fit_gaussian_model(NARROW_GAUSSIAN, "score")
    for inference_function in conca.minimize, conca.log_partition:
        with pytest.raises(ValueError, match="output='energy'"):
            inference_function(model)
    samples = conca.sample(model, 20, seed=0)
    expected = -stats.multivariate_normal(*NARROW_GAUSSIAN).logpdf(samples.states)
    np.testing.assert_allclose(samples.energies, expected, atol=0.15)


@pytest.mark.parametrize("output", ["energy", "score"])
def test_inpainting_samples_the_conditional_gaussian(output, monkeypatch):
    def has_conditional_moments(sample_count):
        model = fit_gaussian_model(NARROW_GAUSSIAN, output)
        samples = model.sample(sample_count, given=[4.0, np.nan])
        assert (samples[:, 0] == 4).all()
        return has_moments(samples[:, 1:], [-2 + 1.8 / 4 * 3], [[1 - 1.8**2 / 4]], tolerance=0.06)

    assert has_conditional_moments(600)
    if output == "score":
        disable_mixing(monkeypatch)
        assert not has_conditional_moments(1000)


def test_inpainting_reweights_separated_modes():
    posterior = MIXTURE_WEIGHTS * stats.norm.pdf(4.0, MIXTURE_MEANS[:, 0], MIXTURE_STDS)
    samples = fit_mixture_model(n_steps=1).sample(2000, given={0: 4.0})
    upper_fraction = np.mean(samples[:, 1] > 0)
    assert upper_fraction == pytest.approx(posterior[1] / posterior.sum(), abs=0.08)
    assert abs(upper_fraction - MIXTURE_WEIGHTS[1] / MIXTURE_WEIGHTS[1:].sum()) > 0.15


@pytest.mark.parametrize("output", ["energy", "score"])
def test_composition_multiplies_gaussian_densities(output, monkeypatch):
    narrow_precision = np.linalg.inv(NARROW_GAUSSIAN.covariance)
    wide_precision = np.linalg.inv(WIDE_GAUSSIAN.covariance)
    covariance = np.linalg.inv(narrow_precision + wide_precision)
    mean = covariance @ (
        narrow_precision @ NARROW_GAUSSIAN.mean + wide_precision @ WIDE_GAUSSIAN.mean
    )
    narrow_model = fit_gaussian_model(NARROW_GAUSSIAN, output)
    wide_model = fit_gaussian_model(WIDE_GAUSSIAN, output)
    product = narrow_model.compose(wide_model)
    assert has_moments(product.sample(600), mean, covariance, tolerance=0.05)

    if output == "score":
        disable_mixing(monkeypatch)
        assert not has_moments(product.sample(1000), mean, covariance, tolerance=0.05)
    else:
        total_covariance = np.add(NARROW_GAUSSIAN.covariance, WIDE_GAUSSIAN.covariance)
        convolution = stats.multivariate_normal(NARROW_GAUSSIAN.mean, total_covariance)
        expected_log_z = convolution.logpdf(WIDE_GAUSSIAN.mean)
        assert conca.log_partition(product, seed=0).value == pytest.approx(expected_log_z, abs=0.06)
        expected_energies = narrow_model.energy(MIXTURE_MEANS) + wide_model.energy(MIXTURE_MEANS)
        np.testing.assert_allclose(product.energy(MIXTURE_MEANS), expected_energies)
