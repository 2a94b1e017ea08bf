"""The Gaussian term against the textbook conditional, and its EM against known parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conca.runtime.executor import run_to_completion
from conca.tables.distribution.coordinates import Coordinates, IndicatorAxes, NumberAxis
from conca.tables.distribution.gaussian import GaussianTerm, SequentialGaussian
from conca.tables.distribution.gaussian_fitting import run_em
from conca.tables.schema.schema_inference import infer_schema

#: The coordinates of a number, a category with three levels, and two more numbers.
COLUMN_COORDINATES = [[0], [1, 2, 3], [4], [5]]


@pytest.fixture(scope="module")
def columns():
    table = pd.DataFrame({"number": np.arange(30) / 7, "level": list("abc") * 10})
    return infer_schema(table).modeled_columns


@pytest.fixture
def gaussian(columns):
    rng = np.random.default_rng(0)
    number_axis = NumberAxis(columns[0])
    axes = [number_axis, IndicatorAxes(columns[1], np.arange(3)), number_axis, number_axis]
    factors = rng.normal(size=(6, 8))
    return GaussianTerm(
        Coordinates(axes), rng.normal(size=6), factors @ factors.T, np.zeros(6), np.inf
    )


def check_conditional(gaussian, point, column_index, conditional, row):
    """Compare `conditional[row]` with the conditional given the known coordinates of `point`."""
    own = COLUMN_COORDINATES[column_index]
    known = [index for index in np.flatnonzero(~np.isnan(point)) if index not in own]
    covariance = gaussian.covariance
    slopes = covariance[np.ix_(own, known)] @ np.linalg.inv(covariance[np.ix_(known, known)])
    mean = gaussian.mean[own] + slopes @ (point - gaussian.mean)[known]
    residual_covariance = covariance[np.ix_(own, own)] - slopes @ covariance[np.ix_(known, own)]
    if len(own) == 1:
        assert conditional.means[row] == pytest.approx(mean.item())
        assert conditional.stds[row] ** 2 == pytest.approx(residual_covariance.item())
        return
    vertices = np.vstack([np.eye(3), np.zeros(3)])
    log_ratios = stats.multivariate_normal.logpdf(vertices, mean, residual_covariance)
    log_ratios -= stats.multivariate_normal.logpdf(
        vertices, gaussian.mean[own], covariance[np.ix_(own, own)]
    )
    np.testing.assert_allclose(conditional[row], log_ratios[:3] - log_ratios[3], atol=1e-9)


def test_conditionals_match_the_formula_for_every_missing_pattern(gaussian):
    rng = np.random.default_rng(1)
    is_missing = (rng.random((60, 4)) < 0.5)[:, gaussian.coordinates.owner_indices]
    points = np.where(is_missing, np.nan, rng.normal(size=(60, 6)))
    for index, conditional in gaussian.compute_conditionals(points, range(4)).items():
        for row, point in enumerate(points):
            check_conditional(gaussian, point, index, conditional, row)


def test_sequential_conditionals_match_the_formula(gaussian):
    order = [3, 1, 0, 2]
    sequence = SequentialGaussian(gaussian, order, row_count=1)
    point = np.full(6, np.nan)
    for index in order:
        check_conditional(gaussian, point, index, sequence.compute_conditional(index), row=0)
        point[COLUMN_COORDINATES[index]] = index + 0.5
        sequence.observe_column(index, point[None, COLUMN_COORDINATES[index]])


def test_em_recovers_the_parameters_from_values_missing_at_random(columns):
    covariance = np.array([[1, 0.8], [0.8, 1]])
    points = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 4000)
    points[points[:, 0] > 0.5, 1] = np.nan
    coordinates = Coordinates([NumberAxis(columns[0])] * 2)

    def compute_max_error(iteration_count):
        task = run_em(coordinates, points, np.ones(4000), 1e-4, 1e-5, iteration_count)
        fitted = run_to_completion(task)
        return max(np.abs(fitted.mean).max(), np.abs(fitted.covariance - covariance).max())

    standard_error = 0.025
    assert compute_max_error(50) < 4 * standard_error < compute_max_error(0)
