"""Reinitialization of hidden units whose weights a strong prior has shrunk to zero.

Zero weights are a saddle point of the likelihood, which no gradient step leaves.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.moments import MOMENT_CHECK
from conca.utils.numerics import sigmoid

# Weights below this induce no measurable correlation.
_MAX_INACTIVE_WEIGHT = 0.03
_EM_ITERATION_COUNT = 40


def has_only_inactive_units(parameters: RBMParameters) -> bool:
    """Whether there are trainable weights, and all of them are negligible."""
    return bool(0 < np.abs(parameters.weights).max(initial=0) < _MAX_INACTIVE_WEIGHT)


def reinitialize_hidden_unit(parameters: RBMParameters, rows: np.ndarray) -> RBMParameters:
    """Fit the best-connected hidden unit to `rows`, as a mixture of two components, by EM."""
    units = parameters.units
    unit = np.count_nonzero(parameters.weights, axis=0).argmax()
    is_connected = parameters.weights[:, unit] != 0
    means = rows.mean(axis=0, dtype=np.float64)
    precision = np.where(units.is_gaussian, parameters.precision, 1.0)

    def compute_component_fields(row_weights: np.ndarray) -> np.ndarray:
        # One pseudo-row at the means keeps the fields finite.
        component_means = (row_weights @ rows + means) / (row_weights.sum() + 1)
        return precision * units.compute_fields(np.where(is_connected, component_means, means))

    responsibilities = sigmoid(_project_on_first_component(rows))
    for _ in range(_EM_ITERATION_COUNT):
        off_fields = compute_component_fields(1 - responsibilities)
        on_fields = compute_component_fields(responsibilities)
        on_count = responsibilities.sum()
        bias = np.log((on_count + 1) / (len(rows) - on_count + 1))
        bias += units.compute_log_normalizers(off_fields, parameters.precision).sum()
        bias -= units.compute_log_normalizers(on_fields, parameters.precision).sum()
        responsibilities = sigmoid(rows @ (on_fields - off_fields) + bias)

    weights = parameters.weights.copy()
    weights[:, unit] = np.where(is_connected, on_fields - off_fields, 0)
    hidden_bias = parameters.hidden_bias.copy()
    hidden_bias[unit] = bias
    field_changes = off_fields - precision * units.compute_fields(means)
    return parameters.replace_arrays(
        weights=weights,
        visible_bias=parameters.visible_bias + field_changes,
        hidden_bias=hidden_bias,
    )


def _project_on_first_component(rows: np.ndarray) -> np.ndarray:
    """Return each row's coordinate along the first principal component of standardized units."""
    scales = np.sqrt(rows.var(axis=0, dtype=np.float64) + MOMENT_CHECK.variance_floor)
    standardized = (rows - rows.mean(axis=0)) / scales
    _, _, (component,) = randomized_svd(standardized, 1, random_state=0)
    return standardized @ component
