"""The search for binary linear programs with sparse constraints, such as covers and packings."""

from dataclasses import dataclass

import numpy as np

from conca.constrained.program import IntegerProgram
from conca.constrained.searches.base import LocalSearch
from conca.constrained.searches.layout import compute_row_scales, convert_rows
from conca.kernels.constrained.weighting import (
    IndexSet,
    WeightingModel,
    WeightingState,
    search_by_weighting,
)


@dataclass(frozen=True)
class WeightingConfig:
    """Chosen on the tuning instances of benchmarks/constrained.py."""

    #: Each run draws its tabu tenure from this range, in flips.
    tenure_range: tuple[int, int] = (1, 4)
    #: The fraction of the weights' growth that a new run keeps.
    weight_memory: float = 0.8


WEIGHTING = WeightingConfig()


def is_binary_linear(program: IntegerProgram) -> bool:
    is_linear = program.quadratic.nnz == 0 and bool(program.constraints.is_hard_linear.all())
    return program.is_binary and is_linear


def create_weighting_model(program: IntegerProgram) -> WeightingModel:
    constraints = program.constraints
    magnitudes = np.abs(program.linear)
    return WeightingModel(
        costs=program.linear,
        inverse_costs=1 / np.where(magnitudes > 0, magnitudes, np.inf),
        tolerance=1e-6 * float(magnitudes.min(where=magnitudes > 0, initial=magnitudes.max())),
        columns=convert_rows(constraints.matrix.tocsc()),
        rows=convert_rows(constraints.matrix),
        row_lower=constraints.lower,
        row_upper=constraints.upper,
        row_scales=compute_row_scales(constraints),
    )


def _create_index_set(capacity: int) -> IndexSet:
    return IndexSet(np.zeros(capacity, np.uint32), np.zeros(capacity, np.uint32), np.zeros(1, int))


class WeightingSearch(LocalSearch):
    def __init__(self, model: WeightingModel, rng: np.random.Generator) -> None:
        variable_count = len(model.costs)
        row_count = len(model.row_scales)
        super().__init__(rng, 20 * (variable_count + len(model.rows.values)))
        self._model = model
        self._tenure = 0
        self._state = WeightingState(
            directions=np.ones(variable_count, np.int8),
            best_directions=np.ones(variable_count, np.int8),
            scores=np.empty(variable_count),
            flip_steps=-WEIGHTING.tenure_range[1] - rng.random(variable_count),  # breaks ties
            is_released=np.ones(variable_count, bool),
            activities=np.empty(row_count),
            weights=1 / model.row_scales,
            violated_rows=_create_index_set(row_count),
            improving_variables=_create_index_set(variable_count),
            price=np.array([model.inverse_costs.mean()]),
            status=self.status,
            seed=self.seed,
        )

    def get_best_state(self) -> np.ndarray:
        return self._state.best_directions < 0

    def load_state(self, state: np.ndarray) -> None:
        self._state.directions[:] = 1 - 2 * state

    def start_run(self) -> None:
        self._tenure = int(self.rng.integers(*WEIGHTING.tenure_range))
        initial_weights = 1 / self._model.row_scales
        growth = np.floor(WEIGHTING.weight_memory * (self._state.weights / initial_weights - 1))
        self._state.weights[:] = initial_weights * (1 + np.maximum(growth, 0))

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        search_by_weighting(self._model, self._state, self._tenure, work_limit, is_stale)
        return 0.0
