"""A Potts model over its free variables, as the inference algorithms see it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conca.inference.conditioning import parse_given, parse_initial_state
from conca.inference.protocols import ChainFactory, Optimizer
from conca.ising.labels import compute_canonical_order
from conca.potts.chains import create_chain_factory
from conca.potts.coefficients import STATE_DTYPE, PottsCoefficients
from conca.potts.enumeration import PottsEnumerator, estimate_enumeration_cost
from conca.potts.optimizers import OPTIMIZER_NAMES, create_optimizer
from conca.utils.exceptions import ParameterError

_EXACT_INFERENCE_PASSES = 3  # the cost of log Z or exact sampling, relative to one enumeration


def check_state_values(
    parameter: str,
    values: np.ndarray,
    state_counts: np.ndarray,
    variables: Sequence[Hashable] | None,
) -> None:
    """Require that `values[..., i]` is an integer from 0 to `state_counts[i] - 1`."""
    if values.dtype.kind not in "biuf":
        raise ParameterError(parameter, f"must contain integers, got the dtype {values.dtype}")
    is_valid = (values >= 0) & (values < state_counts)
    if values.dtype.kind == "f":
        is_valid &= values == np.floor(values)
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0].tolist())
        label = index[-1] if variables is None else variables[index[-1]]
        raise ParameterError(
            parameter,
            f"has the value {values[index]:g} for variable {label!r}, expected an integer from 0 "
            f"to {state_counts[index[-1]] - 1}",
        )


@dataclass(frozen=True, eq=False)
class ConditionedPotts:
    """A conditioned model whose states are the values of `free_variables`, in that order."""

    coefficients: PottsCoefficients
    variables: Sequence[Hashable] | None
    #: float64, one per variable, with NaN for the free ones.
    fixed_values: np.ndarray
    free_variables: np.ndarray
    #: The energy as a function of `free_variables`.
    free_coefficients: PottsCoefficients

    is_thread_safe = True
    transition_names = ()
    optimizer_names = OPTIMIZER_NAMES

    @classmethod
    def from_coefficients(
        cls, coefficients: PottsCoefficients, variables: Sequence[Hashable] | None, given: Any
    ) -> ConditionedPotts:
        """Validate `given`, and condition `coefficients` on it."""
        fixed_values = parse_given(given, (coefficients.variable_count,), variables)
        state = np.nan_to_num(fixed_values)
        check_state_values("given", state, coefficients.state_counts, variables)
        is_free = np.isnan(fixed_values)
        order = compute_canonical_order(variables)
        free_variables = np.flatnonzero(is_free) if order is None else order[is_free[order]]
        free_coefficients = coefficients.fix_variables(free_variables, state.astype(STATE_DTYPE))
        return cls(coefficients, variables, fixed_values, free_variables, free_coefficients)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each state under the original coefficients."""
        return self.coefficients.compute_energies(self.insert_fixed_values(states))

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        """Return the values of all variables."""
        if self.free_coefficients is self.coefficients:
            return states
        values = np.tile(np.nan_to_num(self.fixed_values).astype(STATE_DTYPE), (len(states), 1))
        values[:, self.free_variables] = states
        return values

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Validate the argument of `minimize(initial_state=...)`, and return its state."""
        values = parse_initial_state(initial_state, self.fixed_values, self.variables)
        check_state_values("initial_state", values, self.coefficients.state_counts, self.variables)
        return values[self.free_variables].astype(STATE_DTYPE)

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> ChainFactory:
        """Return the factory of chains, which have nothing to adapt."""
        return create_chain_factory(self.free_coefficients, temperature)

    def estimate_enumeration_cost(self, temperature: float) -> float:
        """Return the estimated cost in seconds of exact log Z or exact sampling."""
        return _EXACT_INFERENCE_PASSES * estimate_enumeration_cost(self.free_coefficients)

    def compute_exact_log_z(self, temperature: float) -> float:
        """Return log Z by enumeration."""
        enumerator = PottsEnumerator(self.free_coefficients)
        return enumerator.create_distribution(temperature).compute_log_z()

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return independent draws by enumeration."""
        enumerator = PottsEnumerator(self.free_coefficients)
        distribution = enumerator.create_distribution(temperature)
        return enumerator.decode_states(distribution.draw_state_indices(sample_count, rng))

    def create_optimizer(self, method: str) -> Optimizer:
        """Return the optimizer for `method`, one of `optimizer_names`."""
        return create_optimizer(self.free_coefficients, self.compute_energies, method)
