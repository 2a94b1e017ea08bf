"""A dimod `ConstrainedQuadraticModel`, as `minimize` sees it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import dimod

from conca.constrained.cqm import convert_cqm
from conca.constrained.optimizer import METHODS, ProgramOptimizer
from conca.constrained.program import IntegerProgram
from conca.inference.conditioning import parse_given, parse_initial_state
from conca.ising.labels import compute_canonical_order
from conca.utils.exceptions import ParameterError


@dataclass(frozen=True, eq=False)
class ConstrainedModel:
    """A model and a conditioned model. States hold the user's values of all the variables.

    An infeasible state has infinite energy.
    """

    program: IntegerProgram
    variables: tuple[Hashable, ...]
    constraint_labels: tuple[Hashable, ...]
    #: NaN for the free variables.
    fixed_values: np.ndarray

    is_thread_safe = True
    optimizer_names = METHODS

    @classmethod
    def from_cqm(cls, cqm: dimod.ConstrainedQuadraticModel) -> ConstrainedModel:
        """Validate `cqm` and copy its coefficients."""
        program = convert_cqm(cqm)
        fixed_values = np.full(program.variable_count, np.nan)
        return cls(program, tuple(cqm.variables), tuple(cqm.constraint_labels), fixed_values)

    @property
    def dtype(self) -> type[np.integer]:
        """The type of a state: int8, unless an integer variable can be outside [-1, 1]."""
        is_narrow = (self.program.lower >= -1).all() and (self.program.upper <= 1).all()
        return np.int8 if is_narrow else np.int64

    def condition_on(self, given: Any = None) -> ConstrainedModel:
        """Return the model in which the variables of `given` are fixed."""
        fixed_values = parse_given(given, self.fixed_values.shape, self.variables)
        self._check_domains(fixed_values, "given")
        return replace(self, fixed_values=fixed_values)

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Validate a warm start, which may be infeasible."""
        values = parse_initial_state(initial_state, self.fixed_values, self.variables)
        self._check_domains(values, "initial_state")
        return values.astype(self.dtype)

    def create_optimizer(self, method: str) -> ProgramOptimizer:
        """Return the optimizer for `method`, one of `optimizer_names`."""
        program = self.program.fix_variables(self.fixed_values)
        order = compute_canonical_order(self.variables)
        return ProgramOptimizer(program, self.dtype, method, order)

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        """Return `states`, which are already complete."""
        return states

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the objective plus the soft penalties, or infinity for an infeasible state."""
        return self.program.evaluate_states(states).energies

    def evaluate_infeasible_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's total hard violation, and its objective plus soft penalties."""
        evaluation = self.program.evaluate_states(states)
        return evaluation.violations, evaluation.objectives

    def find_violations(self, state: np.ndarray) -> dict[Hashable, float]:
        """Return the violation of each hard or soft constraint that `state` violates, by label."""
        violations = self.program.constraints.compute_violations(state[None])[0]
        rows = np.flatnonzero(violations).tolist()
        return {self.constraint_labels[row]: float(violations[row]) for row in rows}

    def _check_domains(self, values: np.ndarray, parameter: str) -> None:
        program = self.program
        is_valid = (program.lower <= values) & (values <= program.upper) & (values % 1 == 0)
        is_valid &= ~(program.is_spin & (values == 0))
        is_valid |= np.isnan(values)
        if is_valid.all():
            return
        index = int(is_valid.argmin())
        domain = f"an integer from {program.lower[index]:.0f} to {program.upper[index]:.0f}"
        if program.is_spin[index]:
            domain = "-1 or 1"
        raise ParameterError(
            parameter, f"maps {self.variables[index]!r} to {values[index]:g}, expected {domain}"
        )
