"""`Mixture`: its density against SciPy, and its samples against its density."""

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

import torch

from conca.neural import Mixture

WEIGHTS = np.array([1.0, 3.0])
MEANS = np.array([[0.0, 0], [3, 1]])
FACTORS = np.array([[[1, 0.5], [0, 1]], [[0.3, 0], [1, 2]]])


def create_mixture(freedom=0):
    return Mixture(torch.tensor(WEIGHTS), torch.tensor(MEANS), torch.tensor(FACTORS), freedom)


def compute_raw_moments(mixture):
    """Return the first and second raw moments of a Gaussian `mixture`, as one vector."""
    means = mixture.means
    second_moments = mixture.factors.mT @ mixture.factors + means[:, :, None] * means[:, None]
    return mixture.weights @ torch.cat([means, second_moments.flatten(1)], 1)


@pytest.mark.parametrize("freedom", [0, 6])
def test_samples_follow_reported_density(freedom):
    mixture = create_mixture(freedom)
    points = mixture.draw(50_000, torch.Generator().manual_seed(0))
    component_densities = [
        stats.multivariate_t(mean, factor.T @ factor, df=freedom or np.inf).pdf(points.numpy())
        for mean, factor in zip(MEANS, FACTORS, strict=True)
    ]
    expected_density = np.average(component_densities, axis=0, weights=WEIGHTS)
    np.testing.assert_allclose(mixture.log_prob(points).exp(), expected_density, rtol=1e-5)
    # Importance weights of any normalized density have mean 1.
    weights = stats.multivariate_normal([0, 0], 0.5).pdf(points.numpy()) / expected_density
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights)


def test_split_preserves_mean_and_covariance():
    mixture = create_mixture()
    split_mixture = mixture.split(torch.eye(2, dtype=torch.float64), most=4)
    assert len(split_mixture) == 4
    torch.testing.assert_close(compute_raw_moments(split_mixture), compute_raw_moments(mixture))


def test_fit_rejects_constant_column():
    with pytest.raises(ValueError, match=r"column 1 of data has standard deviation 0\.0"):
        Mixture.fit([[0.0, 1.0], [2.0, 1.0]])
