"""Synthetic rows: autoregressive sampling in a random column order, with rejection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import track_progress
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.joint import JointDistribution, use_one_blas_thread
from conca.tables.distribution.sampling import SequentialSampler
from conca.tables.schema.columns import ModeledColumn, UnmodeledColumn
from conca.tables.schema.derivations import (
    compose_values,
    count_table_columns,
    list_bounded_indices,
    sort_for_sampling,
    update_derived_values,
)
from conca.tables.schema.table_schema import TableSchema
from conca.tables.schema.value_format import is_missing


@dataclass(frozen=True)
class SynthesisConfig:
    """The chunk sizes and retry limits of sampling. All values are heuristic."""

    #: The rows of a chunk share a column order, so a sample is split into about this many chunks.
    target_chunk_count: int = 16
    min_chunk_size: int = 64
    max_chunk_size: int = 4096
    #: The number of batches of proposals after which a chunk fails.
    max_attempt_count: int = 200
    #: After this many batches, copies of training rows are accepted. In a very small table, every
    #: possible row may be a training row.
    max_novel_attempt_count: int = 100
    #: A stored hash has this many bits more than the row count, so that at most 0.1% of the novel
    #: rows are rejected as copies.
    hash_margin_bit_count: int = 10


SYNTHESIS = SynthesisConfig()


class _Proposals(NamedTuple):
    """The values of sampled rows, and whether each row satisfies all constraints."""

    values: np.ndarray
    is_valid: np.ndarray


def hash_rows(values: np.ndarray) -> np.ndarray:
    """Compute a 64-bit hash of each row. Model files store these hashes, so it must not change."""
    hashes = np.zeros(len(values), np.uint64)
    for column_values in values.T:
        # Adding 0.0 converts -0.0, and all non-finite values get one bit pattern.
        hashes ^= np.where(np.isfinite(column_values), column_values + 0.0, np.inf).view(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def compute_unique_row_hashes(columns: Sequence[ModeledColumn], values: np.ndarray) -> np.ndarray:
    """Compute the sorted hash prefixes of the rows that occur once, if any column is continuous.

    Such a row can identify an individual, so a synthetic row must not be a copy of it.
    """
    if not any(column.is_continuous for column in columns):
        return np.empty(0, np.uint64)
    hashes, counts = np.unique(
        hash_rows(values[:, : count_table_columns(columns)]), return_counts=True
    )
    # A full hash would determine an unknown cell from the other cells of its row.
    bit_count = len(values).bit_length() + SYNTHESIS.hash_margin_bit_count
    prefixes = hashes & ~np.uint64(2 ** (64 - bit_count) - 1)
    return np.setdiff1d(prefixes[counts == 1], prefixes[counts > 1])


def sample_rows(
    joint: JointDistribution,
    fixed_values: np.ndarray,
    row_count: int,
    excluded_hashes: np.ndarray,
    rng: np.random.Generator,
    thread_count: int,
) -> np.ndarray:
    """Sample rows that satisfy the constraints.

    Parameters
    ----------
    joint : JointDistribution
    fixed_values : ndarray of shape (column_count,)
        The values that all rows have, with NaN for the free columns.
    row_count : int
    excluded_hashes : ndarray of uint64
        The sorted hashes of the rows to reject, if any free column is continuous.
    rng : numpy.random.Generator
    thread_count : int
        The result does not depend on it.

    Returns
    -------
    ndarray of shape (row_count, column_count)
        The values of the rows.
    """
    values = np.empty((row_count, len(fixed_values)))
    free_indices = np.flatnonzero(np.isnan(fixed_values)).tolist()
    if not any(joint.columns[index].is_continuous for index in free_indices):
        excluded_hashes = excluded_hashes[:0]
    chunk_size = row_count // SYNTHESIS.target_chunk_count
    chunk_size = min(max(chunk_size, SYNTHESIS.min_chunk_size), SYNTHESIS.max_chunk_size)
    chunks = [values[start : start + chunk_size] for start in range(0, row_count, chunk_size)]
    chunk_rngs = rng.spawn(len(chunks))

    def create_task(index: int) -> Task[None]:
        return _sample_chunk(joint, fixed_values, excluded_hashes, chunks[index], chunk_rngs[index])

    with use_one_blas_thread(), track_progress("sampling") as report_progress:
        ThreadExecutor(thread_count).run_tasks(create_task, range(len(chunks)), report_progress)
    return rng.permutation(values)


def _sample_chunk(
    joint: JointDistribution,
    fixed_values: np.ndarray,
    excluded_hashes: np.ndarray,
    output: np.ndarray,
    rng: np.random.Generator,
) -> Task[None]:
    """Write accepted proposals to `output` until it is full."""
    accepted_count = 0
    is_feasible = joint.count_structural_zeros(joint.encode_row(fixed_values)[None]).item() == 0
    for attempt in range(SYNTHESIS.max_attempt_count if is_feasible else 0):
        remaining_count = len(output) - accepted_count
        proposal_count = max(remaining_count, SYNTHESIS.min_chunk_size)
        values, is_valid = _sample_sequentially(joint, fixed_values, proposal_count, rng)
        if len(excluded_hashes) > 0 and attempt < SYNTHESIS.max_novel_attempt_count:
            hashes = hash_rows(values[:, : count_table_columns(joint.columns)])
            hashes &= np.bitwise_or.reduce(excluded_hashes)  # Keeps the bits that are stored.
            is_valid &= excluded_hashes[excluded_hashes[:-1].searchsorted(hashes)] != hashes
        accepted = values[is_valid][:remaining_count]
        output[accepted_count : accepted_count + len(accepted)] = accepted
        accepted_count += len(accepted)
        yield accepted_count / len(output)
        if accepted_count == len(output):
            return
    fixed_indices = np.flatnonzero(~np.isnan(fixed_values)).tolist()
    fixed_columns = [joint.columns[index] for index in fixed_indices]
    fixed_names = [column.name for column in fixed_columns if column.derivation is None]
    raise ValueError(
        f"fewer than {len(output)} rows satisfied the table's constraints with the columns "
        f"{fixed_names} fixed: change the fixed values, or fix fewer columns"
    )


def _sample_sequentially(
    joint: JointDistribution, fixed_values: np.ndarray, row_count: int, rng: np.random.Generator
) -> _Proposals:
    """Sample each free column conditional on the fixed and the previously sampled columns."""
    values = np.tile(fixed_values, (row_count, 1))
    codes = np.tile(joint.encode_row(fixed_values), (row_count, 1))
    numeric_values = to_numeric_values(joint.columns, values)
    free_indices = np.flatnonzero(np.isnan(fixed_values)).tolist()
    order = joint.constraints.sort_results_last(rng.permutation(free_indices).tolist())
    order = sort_for_sampling(joint.columns, order)
    sampler = SequentialSampler(joint, values, codes, numeric_values, order)
    for index in order:
        column = joint.columns[index]
        draws = sampler.sample_column(index, rng)
        is_blank = np.isnan(draws)
        draws = compose_values(joint.columns, values, index, draws)
        draws = np.where(is_blank, np.nan, joint.clip_values(draws, numeric_values, index))
        values[:, index] = draws
        codes[:, index] = np.where(is_blank, column.value_state_count, column.encode_values(draws))
        if column.is_ordered:
            numeric_values[:, index] = column.to_numeric_values(draws)
        for derived_index in update_derived_values(
            joint.columns, values, [index], keeps_pending=True
        ):
            derived_values = values[:, derived_index]
            codes[:, derived_index] = joint.columns[derived_index].encode_values(derived_values)

    is_valid = joint.count_structural_zeros(codes) == 0
    is_valid &= ~joint.constraints.count_violations(numeric_values).any(axis=1)
    if not sampler.is_extrapolating:
        for index in list_bounded_indices(joint.columns, free_indices):
            is_valid &= ~joint.columns[index].is_out_of_range(values[:, index])
    for index in free_indices:
        column = joint.columns[index]
        if not column.has_missing_state:  # Its cells are missing completely at random.
            values[rng.random(row_count) < column.missing_rate, index] = np.nan
    return _Proposals(values, is_valid)


def build_synthetic_frame(
    schema: TableSchema, values: np.ndarray, fixed_row: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Convert sampled `values` to a frame with all columns of `schema`.

    An unmodeled column repeats its cell in `fixed_row` if it has one, and else has placeholders.
    """
    row_count = len(values)
    fixed_cells = {
        schema.names.find_name(label): cells.iloc[0] for label, cells in fixed_row.items()
    }
    cells_by_name = {}
    for name, column in schema.columns.items():
        if isinstance(column, ModeledColumn):
            column_values = values[:, schema.get_column_index(name)].copy()
            if is_missing(fixed_cells.get(name)):
                for rule in column.applicability_rules:
                    column_values[rule.is_matched(values)] = np.nan
            cells = column.to_cells(column_values)
            if column.missing_codes is not None:
                cells = column.missing_codes.insert_codes(cells, column.dtype, rng)
            cells_by_name[name] = cells
        elif name in fixed_cells:
            cells_by_name[name] = [fixed_cells[name]] * row_count
        elif isinstance(column, UnmodeledColumn):
            cells_by_name[name] = column.generate_placeholders(row_count, rng)
    return pd.DataFrame(cells_by_name)
