"""The mixture term against closed forms, and its effect on curved relations."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import conca
from conca.io.model_file import SavedModel, read_model, write_model
from conca.kernels.tables.mixture import (
    COMPONENT_COUNT,
    Components,
    MixtureBuffers,
    Moments,
    accumulate_moments,
    condition_components,
    integrate_components,
)
from conca.tables.distribution.mixture_fitting import MIXTURE

DIMENSION = 3
#: One row for each pattern of missing numbers, and its level, of which every third is unknown.
NUMBERS = np.where(list(itertools.product([True, False], repeat=3)), [0.5, -1.0, 2.0], np.nan)
LEVEL_INDICES = np.arange(len(NUMBERS))[:, None] % 3 - 1


@pytest.fixture(scope="module")
def components():
    rng = np.random.default_rng(0)
    precisions = stats.wishart(5, np.eye(DIMENSION) / 5).rvs(COMPONENT_COUNT, random_state=rng)
    return Components(
        log_scales=np.linalg.slogdet(precisions).logabsdet / 2,
        means=rng.normal(size=(DIMENSION, COMPONENT_COUNT)),
        precisions=precisions.transpose(1, 2, 0).copy(),
        level_log_probabilities=np.log(rng.dirichlet([1, 1], COMPONENT_COUNT)).T.copy(),
    )


@pytest.fixture
def buffers(components):
    arrays = (components.precisions, components.means, components.means)
    return MixtureBuffers(np.empty(DIMENSION, np.int64), *map(np.empty_like, arrays))


def condition_exactly(components, numbers, level_index):
    """Return the responsibility, conditional mean and conditional covariance of each component."""
    is_known = ~np.isnan(numbers)
    covariances = np.linalg.inv(components.precisions.transpose(2, 0, 1))
    known_covariances = covariances[:, is_known][:, :, is_known]
    residuals = (numbers - components.means.T)[:, is_known, None]
    gains = covariances[:, :, is_known] @ np.linalg.inv(known_covariances)
    distances = (residuals.mT @ np.linalg.solve(known_covariances, residuals)).ravel()
    log_densities = -(distances + np.linalg.slogdet(known_covariances).logabsdet) / 2
    if level_index >= 0:
        log_densities += components.level_log_probabilities[level_index]
    return (
        special.softmax(log_densities),
        components.means.T + (gains @ residuals)[:, :, 0],
        covariances - gains @ covariances[:, is_known],
    )


def test_conditionals_match_the_formula_for_every_missing_pattern(components, buffers):
    outputs = np.zeros((3, len(NUMBERS), COMPONENT_COUNT))
    condition_components(components, NUMBERS, LEVEL_INDICES, 1, buffers, *outputs)
    for row, numbers in enumerate(NUMBERS):
        weights, means, covariances = condition_exactly(components, numbers, LEVEL_INDICES[row, 0])
        np.testing.assert_allclose(outputs[0, row], weights, atol=1e-5)
        if np.isnan(numbers[1]):
            np.testing.assert_allclose(outputs[1:, row], [means[:, 1], covariances[:, 1, 1]])


def test_moments_include_the_covariance_of_missing_numbers(components, buffers):
    moments = Moments(*map(np.zeros_like, components))
    row_weights = np.linspace(0.5, 2, len(NUMBERS))
    accumulate_moments(components, NUMBERS, LEVEL_INDICES, row_weights, buffers, moments)
    expected_products = 0
    for numbers, [level_index], row_weight in zip(NUMBERS, LEVEL_INDICES, row_weights, strict=True):
        weights, means, covariances = condition_exactly(components, numbers, level_index)
        residuals = (means - components.means.T)[:, :, None]
        products = residuals @ residuals.mT + covariances
        expected_products += row_weight * weights[:, None, None] * np.tril(products)
    actual_products = moments.residual_products.transpose(2, 0, 1)
    np.testing.assert_allclose(actual_products, expected_products, atol=1e-4)
    np.testing.assert_allclose(moments.level_counts.sum(1), [row_weights[1::3].sum(), 2.5])


def test_bin_probabilities_match_scipy():
    rng = np.random.default_rng(0)
    weights, means, stds = rng.uniform(0.1, 2, (3, 2, 1, COMPONENT_COUNT)).astype(np.float32)
    weights /= weights.sum()
    edges = np.array([-1, 0.5, 1, 4], np.float32)
    masses = np.empty((5, 1), np.float32)
    integrate_components(weights, means, stds, edges, masses)
    distributions = stats.logistic(means.ravel(), stds.ravel() / stats.logistic.std())
    probabilities = distributions.cdf(edges[:, None]) @ weights.ravel()
    np.testing.assert_allclose(masses[:, 0], np.diff([0, *probabilities, 1]), atol=1e-6)


@pytest.fixture(scope="module")
def parabola_model():
    """A model of y = x² + N(0, 0.1²), with one row far from all others."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 600)
    table = pd.DataFrame({"x": x, "y": x**2 + rng.normal(0, 0.1, 600)})
    table.loc[0] = [0, 9]
    return conca.TableModel(random_state=0).fit(table)


def test_curved_relation_is_predicted_more_precisely_than_the_bins(parabola_model):
    x = np.linspace(-2.8, 2.8, 200)
    errors = parabola_model.predict(pd.DataFrame({"x": x}), "y") - x**2
    assert np.sqrt(np.mean(errors**2)) < 0.12  # The bins of x alone leave an error of 0.25.


def test_no_component_describes_only_a_few_rows(parabola_model):
    for member in parabola_model.condition_on().joint.pool.mixture.members:
        log_determinants = np.linalg.slogdet(member.precisions.transpose(2, 0, 1)).logabsdet
        counts = np.exp(member.log_scales - log_determinants / 2)
        assert counts[counts > 0].min() >= MIXTURE.min_component_row_count


def test_load_checks_the_shapes_before_they_reach_the_kernel(parabola_model, tmp_path):
    conca.save(parabola_model, tmp_path / "model")
    class_name, saved = read_model(tmp_path / "model")
    arrays = saved.arrays | {"mixture_means": saved.arrays["mixture_means"][:, :1].copy()}
    write_model(tmp_path / "model", class_name, SavedModel(arrays, saved.settings))
    with pytest.raises(ValueError, match=r"mixture_means has shape \(4, 1, 16\)"):
        conca.load(tmp_path / "model")
