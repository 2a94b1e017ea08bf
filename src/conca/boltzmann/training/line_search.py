"""Backtracking from parameters under which a spurious mode dominates.

A proximal step has enough free directions to overfit the draws from that mode, which then survives.
A search along one line cannot overfit them.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from conca.boltzmann.inference.stratified_ais import WeightedDraws
from conca.boltzmann.parameters import RBMParameters
from conca.utils.numerics import logsumexp

# The log weight of a mode can change by hundreds along the line.
_POSITION_TOLERANCE = 1e-4
_MAX_EVALUATION_COUNT = 25


def create_independent_parameters(parameters: RBMParameters, means: np.ndarray) -> RBMParameters:
    """Return a copy without weights or couplings, whose visible units have `means`."""
    return parameters.replace_arrays(
        weights=np.zeros_like(parameters.weights),
        couplings=None if parameters.couplings is None else np.zeros_like(parameters.couplings),
        visible_bias=parameters.units.compute_fields(means),
        hidden_bias=parameters.hidden_bias + means @ parameters.weights,
        precision=None,
    )


def search_line(
    anchor: RBMParameters, parameters: RBMParameters, rows: np.ndarray, draws: WeightedDraws
) -> RBMParameters:
    """Maximize the likelihood of `rows` between `anchor` and the `parameters` behind `draws`."""
    states = draws.states[:, -1].astype(np.float64)
    rows = rows.astype(np.float64)
    base_log_weights = draws.log_weights + parameters.compute_free_energy(states)
    start = anchor.get_model_arrays()
    end = parameters.get_model_arrays()

    def interpolate_parameters(position: float) -> RBMParameters:
        arrays = {name: start[name] + position * (end[name] - start[name]) for name in end}
        return parameters.replace_arrays(**arrays)

    def compute_loss(position: float) -> float:
        candidate = interpolate_parameters(position)
        log_z = logsumexp(base_log_weights - candidate.compute_free_energy(states))
        return float(candidate.compute_free_energy(rows).mean() + log_z)

    options = {"xatol": _POSITION_TOLERANCE, "maxiter": _MAX_EVALUATION_COUNT}
    result = minimize_scalar(compute_loss, bounds=(0, 1), method="bounded", options=options)
    return interpolate_parameters(result.x)
