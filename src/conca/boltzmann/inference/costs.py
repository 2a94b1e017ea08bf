"""Estimated CPU seconds of the samplers and of enumeration.

The coefficients are heuristic single-core timings. They decide step counts and methods, so changing
one changes seeded results.
"""

import math
from typing import NamedTuple

import numpy as np

from conca.boltzmann.parameters import RBMParameters

# Larger layers are not enumerable in any time, and their state indices would overflow int64.
_MAX_ENUMERATED_HIDDEN_UNITS = 60
_MAX_LOG_VISIBLE_STATE_COUNT = 40


class EnumerationCosts(NamedTuple):
    """The cost of enumerating each layer; infinite if the other layer cannot be marginalized."""

    hidden: float
    visible: float


def count_coupling_columns(parameters: RBMParameters) -> int:
    """Return the width of the coupling matrix, or 0 if the model has none."""
    return 0 if parameters.couplings is None else parameters.visible_count


def estimate_gibbs_step_cost(parameters: RBMParameters) -> float:
    """Estimate the cost of one block Gibbs step of one chain."""
    visible_count = parameters.visible_count
    hidden_count = parameters.hidden_count
    weight_count = visible_count * (hidden_count + count_coupling_columns(parameters) / 2)
    unit_cost = 1e-9 * (visible_count + hidden_count)
    non_binary_cost = 4e-9 * (~parameters.units.is_binary).sum()
    cluster_flip_cost = parameters.flip_proposal_count * (1e-7 + 2e-9 * hidden_count)
    return float(1.5e-7 + unit_cost + non_binary_cost + 1.2e-11 * weight_count + cluster_flip_cost)


def estimate_single_site_sweep_cost(parameters: RBMParameters) -> float:
    """Estimate the cost of one proposal for each variable of one chain."""
    return 1e-7 + len(parameters.units) * (8e-8 + 1.2e-9 * parameters.hidden_count)


def estimate_independence_step_cost(parameters: RBMParameters) -> float:
    """Estimate the cost of one independence Metropolis step of one chain."""
    visible_count = parameters.visible_count
    column_count = parameters.hidden_count + count_coupling_columns(parameters)
    return 8e-6 + 4e-8 * visible_count + 2e-10 * visible_count * column_count


def estimate_layer_enumeration_costs(
    parameters: RBMParameters, temperature: float, is_free: np.ndarray | None = None
) -> EnumerationCosts:
    """Estimate the cost of enumerating the hidden units, and the visible units in `is_free`."""
    units = parameters.units
    if is_free is None:
        is_free = np.ones(units.unit_count, bool)
    free_count = int(is_free.sum())
    hidden_count = parameters.hidden_count
    couplings = parameters.couplings

    hidden_cost = math.inf
    is_hidden_enumerable = temperature == 1 and hidden_count < _MAX_ENUMERATED_HIDDEN_UNITS
    if is_hidden_enumerable and (couplings is None or not couplings[is_free][:, is_free].any()):
        non_binary_count = (is_free & ~units.is_binary).sum()
        hidden_cost = 2**hidden_count * (3e-8 + 1.5e-9 * free_count + 3e-8 * non_binary_count)

    visible_cost = math.inf
    log_state_count = np.log(np.maximum(units.levels[is_free[units.starts]], 2)).sum()
    if not units.is_gaussian[is_free].any() and log_state_count < _MAX_LOG_VISIBLE_STATE_COUNT:
        unit_cost = 5e-8 + 4e-9 * free_count + 1.5e-9 * hidden_count
        visible_cost = math.exp(log_state_count) * (unit_cost + 6e-11 * free_count * hidden_count)
    return EnumerationCosts(hidden_cost, visible_cost)


def estimate_enumeration_cost(
    parameters: RBMParameters, temperature: float = 1.0, is_free: np.ndarray | None = None
) -> float:
    """Estimate the cost of enumerating the cheaper layer."""
    return min(estimate_layer_enumeration_costs(parameters, temperature, is_free))
