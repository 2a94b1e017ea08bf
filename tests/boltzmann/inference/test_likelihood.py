"""Marginalization of missing values, against enumeration."""

import numpy as np
import pytest
from support.boltzmann_oracles import create_random_rbm, enumerate_distribution

from conca.boltzmann.inference.likelihood import compute_log_marginals


@pytest.mark.parametrize(
    ("step_count", "tolerance"), [(10**6, 1e-9), (100, 0.2)], ids=["exact", "ais"]
)
def test_log_marginals_match_enumeration(step_count, tolerance):
    parameters = create_random_rbm([1, 3, 1, 1, 4, 1], 4, seed=0, has_couplings=True)
    conditions = [{0: 1, 1: 2}, {4: 3}, {0: 1, 1: 2}]
    values = [[given.get(variable, np.nan) for variable in range(6)] for given in conditions]
    rows = parameters.units.encode_variables(values)
    actual = compute_log_marginals(parameters, rows, 16, step_count, np.random.default_rng(0))
    expected = [enumerate_distribution(parameters, given=given).log_z for given in conditions]
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    assert actual[0] == actual[2]
