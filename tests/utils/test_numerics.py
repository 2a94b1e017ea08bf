"""The numerical helpers, against SciPy."""

import numpy as np
import pytest
from scipy import special

from conca.utils.numerics import logsumexp, sigmoid, softmax


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e4])
@pytest.mark.parametrize("axis", [0, 1])
def test_functions_match_scipy_without_overflow(scale, axis):
    values = np.random.default_rng(0).normal(0, scale, (7, 50))
    np.testing.assert_allclose(sigmoid(values), special.expit(values), rtol=1e-14, atol=1e-300)
    np.testing.assert_allclose(logsumexp(values, axis), special.logsumexp(values, axis))
    np.testing.assert_allclose(softmax(values, axis), special.softmax(values, axis))
