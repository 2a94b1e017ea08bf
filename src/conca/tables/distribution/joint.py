"""The joint distribution of a row: the RBM together with the exact constraints of the data."""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
lazy from threadpoolctl import ThreadpoolController

from conca.kernels.tables.conditionals import LANES
from conca.kernels.tables.surprisals import compute_surprisals, subtract_couplings
from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import track_progress
from conca.tables.distribution.constraints import NumericConstraints
from conca.tables.distribution.pooling import Pool
from conca.tables.distribution.rbm import TableRBM
from conca.tables.schema.columns import UNKNOWN_STATE, ModeledColumn
from conca.utils.numerics import softmax

#: The energy of a structural zero. It is finite, because new data may violate a learned constraint.
STRUCTURAL_ZERO_ENERGY = 6.0
#: The energy of a violation in imputed or synthetic rows, where constraints must hold if feasible.
HARD_CONSTRAINT_ENERGY = 1e4

# A chunk of rows has about this many visible units in total, within these row counts.
_CHUNK_UNIT_COUNT = 2**20
_MIN_CHUNK_ROW_COUNT = 256
_MAX_CHUNK_ROW_COUNT = 5000
#: The logits from which surprisals are computed fill a buffer of about this size, to stay in cache.
_LOGIT_BUFFER_SIZE = 2**17


class JointDistribution:
    """The energy of a row, and the conditional distribution of each of its cells.

    In all methods, `codes` and `numeric_values` have shape (row_count, column_count).

    Parameters
    ----------
    columns : sequence of ModeledColumn
    rbm : TableRBM
    structural_zeros : ndarray of shape (pair_count, 4)
        Rows of (column index, state, column index, state), grouped by pair of columns. Each is a
        direct coupling of two visible units, with the energy `STRUCTURAL_ZERO_ENERGY`.
    constraints : NumericConstraints
    pool : Pool, optional
        The terms that `CellPredictor` pools with the RBM. They are not part of the energy.
    """

    def __init__(
        self,
        columns: Sequence[ModeledColumn],
        rbm: TableRBM,
        structural_zeros: np.ndarray,
        constraints: NumericConstraints,
        pool: Pool | None = None,
    ) -> None:
        if not constraints.column_indices <= set(range(len(columns))):
            raise ValueError(
                f"constraints has the column indices {sorted(constraints.column_indices)}, "
                f"expected indices below {len(columns)}"
            )
        if structural_zeros.ndim != 2 or structural_zeros.shape[1] != 4:
            raise ValueError(
                f"structural_zeros has shape {structural_zeros.shape}, expected (pair_count, 4)"
            )
        self.columns = columns
        self.rbm = rbm
        self.structural_zeros = structural_zeros
        self.constraints = constraints
        self.pool = pool
        self._zero_tables = _build_zero_tables(columns, structural_zeros)

    def replace_terms(self, rbm: TableRBM, pool: Pool | None) -> Self:
        """Return a distribution with the same constraints, and with `rbm` and `pool`."""
        joint = copy.copy(self)
        joint.rbm = rbm
        joint.pool = pool
        return joint

    def encode_row(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` of shape (column_count,) to int16 codes, with missing cells unknown."""
        states = [
            column.encode_values(values[[column_index]])[0]
            for column_index, column in enumerate(self.columns)
        ]
        return np.array(states, np.int16)

    def compute_energies(self, codes: np.ndarray) -> np.ndarray:
        """Compute the free energy of each row, including its structural zeros."""
        zero_counts = self.count_structural_zeros(codes)
        return self.rbm.compute_free_energies(codes) + STRUCTURAL_ZERO_ENERGY * zero_counts

    def compute_logits(self, codes: np.ndarray, column_index: int) -> np.ndarray:
        """Compute the negative energies of all states of `column_index`, given the other cells.

        The result has shape (row_count, state_count), and an arbitrary offset in each row.
        """
        logits = self.rbm.compute_logits(codes, column_index)
        return logits - self.compute_zero_energies(codes, column_index)

    def compute_surprisals(self, codes: np.ndarray) -> np.ndarray:
        """Compute -log p(cell | other cells, the cell has a value) from `compute_logits`.

        The result has the shape of `codes`, and is arbitrary where a cell has no value.
        """
        rbm = self.rbm
        codes = rbm.validate_codes(codes)
        column_count = len(self.columns)
        value_state_counts = np.array([column.value_state_count for column in self.columns])
        # An odd number of vectors per state avoids conflicts in the cache.
        vector_count = min(_LOGIT_BUFFER_SIZE // rbm.visible_count, len(codes)) // LANES | 1
        batch_size = LANES * vector_count
        logits = np.zeros((rbm.visible_count, batch_size), np.float32)
        batch_surprisals = np.empty((column_count, batch_size), np.float32)
        surprisals = np.empty(codes.shape, order="F")
        offsets = rbm.state_offsets
        for start in range(0, len(codes), batch_size):
            batch = codes[start : start + batch_size]
            rbm.write_logits(batch, range(column_count), logits)
            subtract_couplings(batch, offsets, *self._zero_partners, STRUCTURAL_ZERO_ENERGY, logits)
            compute_surprisals(batch, offsets, value_state_counts, logits, batch_surprisals)
            surprisals[start : start + batch_size] = batch_surprisals[:, : len(batch)].T
        return surprisals

    @functools.cached_property
    def _zero_partners(self) -> tuple[np.ndarray, np.ndarray]:
        """The structural zeros as the offsets and indices of a CSR matrix of visible units."""
        zeros = self.structural_zeros
        unit_pairs = self.rbm.state_offsets[zeros[:, ::2]] + zeros[:, 1::2]
        units, partner_units = np.vstack([unit_pairs, unit_pairs[:, ::-1]]).T
        order = np.argsort(units)
        offsets = units[order].searchsorted(np.arange(self.rbm.visible_count + 1))
        return offsets, partner_units[order]

    def compute_zero_energies(self, codes: np.ndarray, column_index: int) -> np.ndarray:
        """Compute the energy of the structural zeros of each state of `column_index`."""
        return np.float32(STRUCTURAL_ZERO_ENERGY) * self._count_zeros_by_state(codes, column_index)

    def compute_marginal(self, column_index: int) -> np.ndarray:
        """Compute the probabilities of the value states of `column_index` with no cell known."""
        if self.pool is not None:
            return np.exp(self.pool.compute_log_frequencies(column_index)[:, 0], dtype=float)
        unknown_row = np.full((1, len(self.columns)), UNKNOWN_STATE)
        logits = self.compute_logits(unknown_row, column_index)[0]
        return softmax(logits[: self.columns[column_index].value_state_count])

    def count_structural_zeros(self, codes: np.ndarray) -> np.ndarray:
        """Count the pairs of known cells in each row that form a structural zero."""
        counts = np.zeros(len(codes))
        for column_index, table_by_other in enumerate(self._zero_tables):
            states = codes[:, column_index]
            for other_index, table in table_by_other.items():
                if other_index > column_index:
                    counts += np.where(states >= 0, table[codes[:, other_index], states], 0)
        return counts

    def _count_zeros_by_state(self, codes: np.ndarray, column_index: int) -> np.ndarray:
        """Count the structural zeros that each state of `column_index` would form in each row."""
        counts = np.zeros((len(codes), self.columns[column_index].state_count), np.int16)
        for other_index, table in self._zero_tables[column_index].items():
            counts += table[codes[:, other_index]]
        return counts

    def compute_penalties(
        self, codes: np.ndarray, numeric_values: np.ndarray, column_index: int
    ) -> np.ndarray:
        """Compute the energies to subtract from the logits so that feasible constraints hold.

        If no state of `column_index` is within the numeric bounds, the nearest has no penalty.
        """
        column = self.columns[column_index]
        violation_counts = self._count_zeros_by_state(codes, column_index)
        if column.is_ordered:
            feasible = self.constraints.compute_bounds(column_index, numeric_values)
            state_bounds = column.state_bounds
            shortfalls = feasible.lower[:, None] - state_bounds.upper
            excesses = state_bounds.lower - feasible.upper[:, None]
            distances = np.maximum(np.maximum(shortfalls, excesses), 0)
            is_infeasible = distances > distances.min(axis=1, keepdims=True)
            violation_counts[:, : column.value_state_count] += is_infeasible.astype(np.int16)
        return HARD_CONSTRAINT_ENERGY * violation_counts

    def clip_values(
        self, values: np.ndarray, numeric_values: np.ndarray, column_index: int
    ) -> np.ndarray:
        """Clip the `values` of a quantitative column to the bounds that the other cells imply."""
        column = self.columns[column_index]
        if not column.is_quantitative:
            return values
        clipped = np.clip(values, *self.constraints.compute_bounds(column_index, numeric_values))
        return np.where(clipped == values, values, column.round_values(clipped))

    def clip_interval_ends(
        self, ends: np.ndarray, numeric_values: np.ndarray, column_index: int, level: float
    ) -> np.ndarray:
        """Clip the interval `ends` at the quantile `level`, allowing for a formula's rounding."""
        column = self.columns[column_index]
        ends = self.clip_values(ends, numeric_values, column_index)
        if self.pool is None or not column.is_quantitative:  # Format version 1 keeps its intervals.
            return ends
        widened = self.constraints.widen_interval_ends(
            ends, column_index, numeric_values, is_upper=level > 0.5
        )
        return np.where(widened == ends, ends, column.round_values(widened))

    def process_in_chunks(
        self, process_chunk: Callable[[slice], None], row_count: int, thread_count: int
    ) -> None:
        """Call `process_chunk` on slices of the rows in parallel, with progress reports."""
        chunk_size = max(_MIN_CHUNK_ROW_COUNT, _CHUNK_UNIT_COUNT // self.rbm.visible_count)
        chunk_size = min(chunk_size, _MAX_CHUNK_ROW_COUNT)
        if row_count <= chunk_size:
            process_chunk(slice(None))
            return

        def run_chunk(start: int) -> Task[None]:
            process_chunk(slice(start, start + chunk_size))
            yield 1.0

        with use_one_blas_thread(), track_progress("answering") as report_progress:
            chunk_starts = range(0, row_count, chunk_size)
            ThreadExecutor(thread_count).run_tasks(run_chunk, chunk_starts, report_progress)


@functools.cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def use_one_blas_thread() -> contextlib.AbstractContextManager:
    """Disable the threads of BLAS, which would compete with the caller's and exceed `n_jobs`."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


def _build_zero_tables(
    columns: Sequence[ModeledColumn], structural_zeros: np.ndarray
) -> list[dict[int, np.ndarray]]:
    """Build indicator tables `tables[column_index][other_index][other_state, state]`.

    Each table has one extra, last row of zeros, which `UNKNOWN_STATE` selects.
    """
    tables: list[dict[int, np.ndarray]] = [{} for _ in columns]
    if len(structural_zeros) == 0:
        return tables
    starts_new_pair = np.diff(structural_zeros[:, [0, 2]], axis=0).any(axis=1)
    for pair_zeros in np.split(structural_zeros, np.flatnonzero(starts_new_pair) + 1):
        mirrored_zeros = pair_zeros[:, [2, 3, 0, 1]]
        for zeros in (pair_zeros, mirrored_zeros):
            column_index, _, other_index, _ = zeros[0].tolist()
            shape = (columns[other_index].state_count + 1, columns[column_index].state_count)
            table = np.zeros(shape, np.uint8)
            table[zeros[:, 3], zeros[:, 1]] = 1
            tables[column_index][other_index] = table
    return tables
