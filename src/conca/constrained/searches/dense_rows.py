"""The search for binary programs with a few dense linear constraints, such as capacities."""

from dataclasses import dataclass

import numpy as np

from conca.constrained.program import IntegerProgram
from conca.constrained.searches.base import AcceptanceRange, AnnealingSearch
from conca.constrained.searches.layout import ObjectiveScale, compute_row_scales
from conca.kernels.constrained.common import Objective
from conca.kernels.constrained.dense_rows import ROW_LANES, DenseModel, DenseState, anneal_exchanges
from conca.kernels.constrained.ejection_chain import WeightRates


@dataclass(frozen=True)
class DenseConfig:
    """Chosen on the tuning instances of benchmarks/constrained.py."""

    max_row_count: int = 128
    #: The least fraction of nonzero coefficients in the constraints.
    min_density: float = 0.25
    #: The logarithm of a violated constraint's growth in weight per adaptation.
    weight_rate: float = 0.02
    #: The decay in a feasible state, and the shared decay in an infeasible one, relative to it.
    feasible_ratio: float = 0.5
    infeasible_ratio: float = 1.0
    #: The range of the Lagrange multiplier of an inequality, relative to its weight.
    multiplier_range: tuple[float, float] = (0.2, 1.5)
    #: Weights times coefficients, relative to the objective's typical and maximum scale.
    min_weight: float = 1e-4
    max_weight: float = 1e3


DENSE = DenseConfig()


def has_dense_rows(program: IntegerProgram) -> bool:
    constraints = program.constraints
    return (
        program.is_binary
        and constraints.count <= DENSE.max_row_count
        and constraints.matrix.nnz >= DENSE.min_density * constraints.count * program.variable_count
        and bool(constraints.is_hard_linear.all())
    )


def create_dense_model(
    program: IntegerProgram, objective: Objective, scale: ObjectiveScale
) -> DenseModel:
    constraints = program.constraints
    padding = (0, -constraints.count % ROW_LANES)
    columns = np.pad(constraints.matrix.toarray().T, ((0, 1), padding))
    lower = np.pad(constraints.lower, padding, constant_values=-np.inf)
    upper = np.pad(constraints.upper, padding, constant_values=np.inf)
    signs = np.isfinite(upper).astype(float) - np.isfinite(lower)
    row_scales = np.pad(compute_row_scales(constraints), padding, constant_values=1)
    min_weights = DENSE.min_weight * scale.typical / row_scales
    max_weights = DENSE.max_weight * scale.maximum / row_scales
    if not (program.linear.any() or program.quadratic.nnz):
        # Without an objective, the weights would only act against the temperature.
        min_weights = max_weights = 1 / row_scales
    columns = np.ascontiguousarray(columns)
    return DenseModel(objective, columns, lower, upper, signs, min_weights, max_weights)


class DenseSearch(AnnealingSearch):
    acceptance_range = AcceptanceRange(hot=0.1, cold=2e-3)

    def __init__(self, model: DenseModel, scale: ObjectiveScale, rng: np.random.Generator) -> None:
        variable_count = len(model.objective.linear)
        row_count = len(model.row_lower)
        sweep_work = variable_count * (50 + row_count) + len(model.objective.couplings.values) / 8
        super().__init__(rng, sweep_work, scale.typical)
        self._model = model
        exponents = [1, -DENSE.feasible_ratio, -DENSE.infeasible_ratio / max(1, row_count)]
        self._rates = WeightRates(*np.exp(DENSE.weight_rate * np.array(exponents)).tolist())
        self._multiplier_ratio = 0.0
        weights = model.min_weights / DENSE.min_weight / max(1, row_count)
        self._state = DenseState(
            values=np.zeros(variable_count, np.uint8),
            best_values=np.zeros(variable_count, np.uint8),
            order=rng.permutation(variable_count).astype(np.uint32),
            fields=np.empty(variable_count),
            activities=np.empty(row_count),
            weights=np.clip(weights, model.min_weights, model.max_weights),
            multipliers=np.zeros(row_count),
            status=self.status,
            seed=self.seed,
        )

    def get_best_state(self) -> np.ndarray:
        return self._state.best_values

    def load_state(self, state: np.ndarray) -> None:
        self._state.values[:] = state
        self._state.order[:] = np.argsort(-state, kind="stable")

    def start_run(self) -> None:
        low, high = DENSE.multiplier_range
        previous_ratio = self._multiplier_ratio
        self._multiplier_ratio = low * (high / low) ** self.rng.random()
        # Keep the slope of the penalty outside the feasible region.
        is_inequality = self._model.row_signs != 0
        self._state.weights[is_inequality] *= (1 + previous_ratio) / (1 + self._multiplier_ratio)

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        return anneal_exchanges(
            self._model,
            self._state,
            self._rates,
            self._multiplier_ratio,
            temperature,
            work_limit,
            is_stale,
        )
