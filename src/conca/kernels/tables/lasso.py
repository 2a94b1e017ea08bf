"""The lasso on a Gram matrix."""

import math

import numpy as np

from conca.kernels.jit import kernel
from conca.kernels.tables.gaussian import add_scaled_vector


@kernel
def solve_lasso(
    gram: np.ndarray,
    penalty: float,
    tolerance: float,
    max_sweep_count: int,
    correlations: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Update the lasso `coefficients` by coordinate descent (Friedman et al., 2010).

    `gram` is XᵀX, and `correlations` is Xᵀ(y - X × coefficients), which is kept up to date.
    Descent stops after a sweep in which no step changes the squared error by `tolerance`.
    """
    for _ in range(max_sweep_count):
        max_change = 0.0
        for index in range(len(gram)):
            curvature = gram[index, index]
            unpenalized = correlations[index] + curvature * coefficients[index]
            shrunk = math.copysign(max(abs(unpenalized) - penalty, 0.0), unpenalized)
            step = shrunk / curvature - coefficients[index]
            if step != 0:
                coefficients[index] += step
                add_scaled_vector(correlations, gram[index], -step, len(gram))
                max_change = max(max_change, curvature * step * step)
        if max_change < tolerance:
            return
