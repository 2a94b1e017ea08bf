"""The search that applies to every program: annealing by ejection chains."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conca.constrained.program import Constraints, IntegerProgram
from conca.constrained.searches.base import AcceptanceRange, AnnealingSearch
from conca.constrained.searches.layout import (
    ObjectiveScale,
    compute_row_scales,
    convert_rows,
    select_disjoint_rows,
)
from conca.kernels.constrained import ejection_chain as kernels
from conca.kernels.constrained.common import Objective, SparseRows
from conca.kernels.constrained.ejection_chain import ChainModel, ChainState, WeightRates


@dataclass(frozen=True)
class ChainConfig:
    """Chosen on the tuning instances of benchmarks/constrained.py."""

    weight_growth: float = 1.1
    #: The decay per sweep of the weights, in a feasible state.
    feasible_decay: float = 0.98
    #: In an infeasible state, the satisfied constraints share this decay among them.
    infeasible_decay: float = 0.97
    #: Weights times coefficients, relative to the objective's maximum scale.
    invariant_weight: float = 100.0
    max_weight: float = 1e6
    #: The same, relative to its typical scale.
    min_weight: float = 1e-5


CHAIN = ChainConfig()


def create_chain_model(
    program: IntegerProgram, objective: Objective, scale: ObjectiveScale
) -> ChainModel:
    constraints = program.constraints
    columns, products, product_entries = _create_entries(constraints)
    entry_indices = np.arange(len(columns.values), dtype=np.uint32)
    entry_matrix = sparse.csc_array(
        (entry_indices, columns.indices, columns.indptr), constraints.matrix.shape
    )

    kinds = np.where(constraints.is_squared, kernels.SOFT_QUADRATIC, kernels.SOFT_LINEAR)
    kinds[constraints.is_hard] = kernels.ADAPTIVE
    row_scales = compute_row_scales(constraints)
    min_weights = CHAIN.min_weight * scale.typical / row_scales
    max_weights = CHAIN.max_weight * scale.maximum / row_scales
    is_count = constraints.is_cardinality & (constraints.lower == constraints.upper)
    invariant_rows = select_disjoint_rows(constraints, is_count)
    kinds[invariant_rows] = kernels.INVARIANT
    for weights in (min_weights, max_weights):
        weights[invariant_rows] = CHAIN.invariant_weight * scale.maximum
        weights[~constraints.is_hard] = constraints.weights[~constraints.is_hard]
    return ChainModel(
        objective,
        program.lower,
        program.upper,
        columns,
        convert_rows(entry_matrix.tocsr()),
        products,
        product_entries,
        constraints.lower,
        constraints.upper,
        kinds.astype(np.uint8),
        min_weights,
        max_weights,
    )


def _create_entries(constraints: Constraints) -> tuple[SparseRows, SparseRows, np.ndarray]:
    """Return the `columns`, `products` and `product_entries` of a `ChainModel`."""
    rows, firsts, seconds, values = constraints.products
    if not len(rows):
        columns = convert_rows(constraints.matrix.tocsc())
        empty_indices = np.empty(0, np.uint32)
        indptr = np.zeros(len(columns.values) + 1, np.uint32)
        return columns, SparseRows(indptr, empty_indices, np.empty(0)), empty_indices

    # Both factors of a product need an entry, so they are stored with explicit zeros.
    rows = np.tile(rows, 2)
    variables = np.concatenate([firsts, seconds])
    terms = constraints.matrix.tocoo()
    coordinates = (np.concatenate([terms.row, rows]), np.concatenate([terms.col, variables]))
    matrix = sparse.csc_array((np.pad(terms.data, (0, len(rows))), coordinates), terms.shape)
    columns = convert_rows(matrix)
    variable_count = terms.shape[1]
    entry_variables = np.repeat(np.arange(variable_count), np.diff(matrix.indptr))
    entry_keys = entry_variables * constraints.count + matrix.indices

    def find_entries(rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        return np.searchsorted(entry_keys, variables.astype(np.int64) * constraints.count + rows)

    coordinates = (find_entries(rows, variables), np.concatenate([seconds, firsts]))
    hessians = sparse.csr_array((np.tile(values, 2), coordinates), (matrix.nnz, variable_count))
    products = convert_rows(hessians)
    term_rows = np.repeat(matrix.indices, np.diff(hessians.indptr))
    return columns, products, find_entries(term_rows, products.indices).astype(np.uint32)


class ChainSearch(AnnealingSearch):
    acceptance_range = AcceptanceRange(hot=0.1, cold=3e-4)

    def __init__(self, model: ChainModel, scale: ObjectiveScale, rng: np.random.Generator) -> None:
        variable_count = len(model.lower)
        entry_count = len(model.columns.values)
        row_count = len(model.kinds)
        term_count = len(model.objective.couplings.values) + len(model.products.values)
        super().__init__(
            rng, 60 * variable_count + 20 * entry_count + term_count / 4, scale.typical
        )
        self._model = model
        self._rates = WeightRates(
            CHAIN.weight_growth,
            CHAIN.feasible_decay,
            CHAIN.infeasible_decay ** (1 / max(1, row_count)),
        )
        log_size = kernels.MAX_CHAIN_LENGTH * int(np.diff(model.columns.indptr).max())
        values = np.clip(0.0, model.lower, model.upper)
        self._state = ChainState(
            values=values,
            best_values=values.copy(),
            fields=np.empty(variable_count),
            gradients=np.empty(entry_count),
            activities=np.empty(row_count),
            weights=np.minimum(model.min_weights / CHAIN.min_weight, model.max_weights),
            chain_variables=np.zeros(kernels.MAX_CHAIN_LENGTH, np.uint32),
            chain_steps=np.zeros(kernels.MAX_CHAIN_LENGTH),
            log_rows=np.empty(log_size, np.uint32),
            log_activities=np.empty(log_size),
            status=self.status,
            seed=self.seed,
        )

    def get_best_state(self) -> np.ndarray:
        return self._state.best_values

    def load_state(self, state: np.ndarray) -> None:
        self._state.values[:] = state

    def start_run(self) -> None:
        """Keep the state and the weights, which reheating perturbs."""

    def run_kernel(self, temperature: float, work_limit: float, is_stale: bool) -> float:
        return kernels.anneal_chains(
            self._model, self._state, self._rates, temperature, work_limit, is_stale
        )
