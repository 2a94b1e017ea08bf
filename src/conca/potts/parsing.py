"""Validation of the arguments of `Potts`, and their conversion to coefficients over units."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from conca.potts.coefficients import STATE_DTYPE, PottsCoefficients
from conca.utils.exceptions import ParameterError
from conca.utils.validation import check_finite, check_limit

MAX_STATE_COUNT = int(np.iinfo(STATE_DTYPE).max)
MAX_UNIT_COUNT = 10**8
_MAX_COEFFICIENT = 1e150  # sums and squares of coefficients stay finite
_MIN_DENSE_FRACTION = 0.1  # of nonzero couplings, from which a dense matrix is much faster


class UnitPairs(NamedTuple):
    """Couplings between units in coordinate format, with each pair listed once."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class ParsedModel(NamedTuple):
    """Coefficients, and the labels of their variables or None."""

    coefficients: PottsCoefficients
    variables: tuple[Hashable, ...] | None


def read_array(values: Any, name: str) -> np.ndarray:
    """Return `values` as a new float64 array, and require real numbers of a usable magnitude."""
    try:
        array = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ParameterError(
            name, f"must be a rectangular array of real numbers, got {values!r:.60}"
        ) from error
    is_valid = np.abs(array) <= _MAX_COEFFICIENT
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0].tolist())
        raise ParameterError(
            name,
            f"has the value {array[index]} at {index}: values must be finite, and at most "
            f"{_MAX_COEFFICIENT:g} in magnitude",
        )
    return array


def parse_dense_model(J: Any, h: Any, offset: float) -> ParsedModel:
    """Convert `J` of shape (n, n, q, q), and `h` of a shape that broadcasts to (n, q)."""
    blocks = read_array(J, "J")
    shape = blocks.shape
    if len(shape) != 4 or shape[0] != shape[1] or shape[2] != shape[3] or shape[2] == 0:
        raise ParameterError(
            "J", f"has shape {shape}, expected (n, n, q, q) or a mapping from pairs to q × q arrays"
        )
    variable_count, _, state_count, _ = shape
    state_counts = np.full(variable_count, state_count)
    _check_size(state_counts)
    is_coupled = blocks.any(axis=(2, 3))
    if is_coupled.diagonal().any():
        index = is_coupled.diagonal().argmax()
        raise ParameterError("J", f"has a nonzero block at ({index}, {index}): pass fields as h")
    if np.tril(is_coupled).any():
        _check_symmetry(blocks)
    rows, columns = np.nonzero(np.triu(is_coupled))
    pairs = _flatten_blocks(rows * state_count, columns * state_count, blocks[rows, columns])
    fields = _read_field_array(h, variable_count, state_count)
    return ParsedModel(create_coefficients(state_counts, fields, pairs, offset), None)


def parse_sparse_model(J: Mapping[Any, Any], h: Any, offset: float) -> ParsedModel:
    """Convert `J` from pairs to blocks, and `h`, which is an array or maps variables to vectors."""
    blocks = _read_blocks(J)
    if h is not None and not isinstance(h, Mapping) and read_array(h, "h").ndim == 2:
        _check_indices(blocks, len(h))
        h = dict(enumerate(np.asarray(h)))
    field_vectors = _read_field_vectors(h) if isinstance(h, Mapping) else {}
    count_by_label = _collect_state_counts(blocks, field_vectors)
    variables, state_counts = _order_variables(count_by_label)
    _check_size(state_counts)
    first_units = (np.cumsum(state_counts) - state_counts).tolist()
    unit_by_label = dict(zip(variables or range(len(state_counts)), first_units, strict=True))

    fields = np.zeros(state_counts.sum())
    for label, vector in field_vectors.items():
        fields[unit_by_label[label] : unit_by_label[label] + len(vector)] = vector
    if h is not None and not isinstance(h, Mapping):
        if np.any(state_counts != state_counts.max(initial=1)):
            raise ParameterError("h", "must be a mapping, because the state counts in J differ")
        fields = _read_field_array(h, len(state_counts), int(state_counts.max(initial=1)))
    pairs = _flatten_block_mapping(blocks, unit_by_label)
    return ParsedModel(create_coefficients(state_counts, fields, pairs, offset), variables)


def create_coefficients(
    state_counts: np.ndarray, fields: np.ndarray, pairs: UnitPairs, offset: float
) -> PottsCoefficients:
    """Validate the sizes and indices, and store the couplings in the format that suits them."""
    state_counts = state_counts.astype(np.int64)
    _check_size(state_counts)
    unit_count = int(state_counts.sum())
    if fields.shape != (unit_count,):
        raise ParameterError("h", f"has {fields.size} entries, expected {unit_count}")
    triangle = sparse.csr_array(
        (pairs.weights, (pairs.rows, pairs.columns)), shape=(unit_count, unit_count)
    )
    owners = np.repeat(np.arange(len(state_counts)), state_counts)
    if np.any(owners[pairs.rows] == owners[pairs.columns]):
        raise ParameterError("J", "couples a variable to itself: pass fields as h")
    couplings = triangle + triangle.T
    is_dense = couplings.nnz > _MIN_DENSE_FRACTION * unit_count**2 and np.ptp(state_counts) == 0
    return PottsCoefficients(
        state_counts,
        fields,
        couplings.toarray() if is_dense else couplings,
        check_finite("offset", offset),
    )


def _check_size(state_counts: np.ndarray) -> None:
    if state_counts.min(initial=1) < 1:
        raise ParameterError("J", "gives a variable 0 states: each needs at least 1")
    check_limit("the state count of a variable", int(state_counts.max(initial=1)), MAX_STATE_COUNT)
    check_limit("the total state count", int(state_counts.sum()), MAX_UNIT_COUNT)


def _check_symmetry(blocks: np.ndarray) -> None:
    differences = np.abs(blocks - blocks.transpose(1, 0, 3, 2)).max(axis=(2, 3))
    # The tolerance admits couplings that were symmetrized in float32.
    is_asymmetric = differences > 1e-6 * np.abs(blocks).max(axis=(2, 3))
    if is_asymmetric.any():
        row, column = np.argwhere(is_asymmetric)[0]
        raise ParameterError(
            "J",
            f"is neither upper-triangular nor symmetric: J[{row}, {column}] must be the transpose "
            f"of J[{column}, {row}]",
        )


def _check_indices(blocks: dict[tuple, np.ndarray], variable_count: int) -> None:
    for label in itertools.chain.from_iterable(blocks):
        if not _is_index(label) or label >= variable_count:
            raise ParameterError(
                "J",
                f"names the variable {label!r}, which is not one of the {variable_count} rows of "
                "h: add its row, or pass h as a mapping",
            )


def _is_index(label: object) -> bool:
    return isinstance(label, int | np.integer) and int(label) >= 0


def _read_field_array(h: Any, variable_count: int, state_count: int) -> np.ndarray:
    fields = read_array(0.0 if h is None else h, "h")
    shape = (variable_count, state_count)
    if fields.shape not in ((), (state_count,), shape):
        raise ParameterError("h", f"has shape {fields.shape}, expected {shape} or ({state_count},)")
    return np.broadcast_to(fields, shape).flatten()


def _read_field_vectors(h: Mapping[Any, Any]) -> dict[Hashable, np.ndarray]:
    vectors = {label: read_array(vector, f"h[{label!r}]") for label, vector in h.items()}
    for label, vector in vectors.items():
        if vector.ndim != 1:
            raise ParameterError(f"h[{label!r}]", f"has shape {vector.shape}, expected (q,)")
    return vectors


def _read_blocks(J: Mapping[Any, Any]) -> dict[tuple, np.ndarray]:
    blocks: dict[tuple, np.ndarray] = {}
    last_value = last_block = None
    for pair, value in J.items():
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ParameterError("J", f"has the key {pair!r}, expected a pair of variables")
        if pair[0] == pair[1]:
            raise ParameterError("J", f"couples {pair[0]!r} to itself: pass fields as h")
        if pair[::-1] in blocks:
            raise ParameterError(
                "J", f"has both {pair[::-1]!r} and {pair!r}: list each pair in one order only"
            )
        if last_block is None or value is not last_value:  # a lattice shares one array
            last_value = value
            last_block = read_array(value, f"J[{pair!r}]")
            if last_block.ndim != 2:
                raise ParameterError(
                    f"J[{pair!r}]", f"has shape {last_block.shape}, expected (q, q)"
                )
        blocks[pair] = last_block
    return blocks


def _collect_state_counts(
    blocks: dict[tuple, np.ndarray], field_vectors: dict[Hashable, np.ndarray]
) -> dict[Any, int]:
    count_by_label = {label: len(vector) for label, vector in field_vectors.items()}
    for pair, block in blocks.items():
        for label, state_count in zip(pair, block.shape, strict=True):
            if count_by_label.setdefault(label, state_count) != state_count:
                raise ParameterError(
                    f"J[{pair!r}]",
                    f"has shape {block.shape}, but {label!r} has {count_by_label[label]} states "
                    "in h or in another block",
                )
    return count_by_label


def _order_variables(count_by_label: dict[Any, int]) -> tuple[tuple | None, np.ndarray]:
    """Return the labels, or None if all are indices, and the state count of each variable."""
    counts = list(count_by_label.values())
    if not all(map(_is_index, count_by_label)):
        return tuple(count_by_label), np.array(counts)
    variable_count = int(max(count_by_label, default=-1)) + 1
    check_limit("the variable count", variable_count, MAX_UNIT_COUNT)
    # An index that no term mentions is an uncoupled variable.
    state_counts = np.full(variable_count, max(counts, default=1))
    state_counts[np.array(list(count_by_label), np.int64)] = counts
    return None, state_counts


def _flatten_blocks(first_rows: np.ndarray, first_columns: np.ndarray, blocks: Any) -> UnitPairs:
    """Return the nonzero entries of equal-shaped `blocks`, which start at the given units."""
    indices, rows, columns = np.nonzero(blocks)
    return UnitPairs(
        first_rows[indices] + rows, first_columns[indices] + columns, blocks[indices, rows, columns]
    )


def _flatten_block_mapping(
    blocks: dict[tuple, np.ndarray], unit_by_label: dict[Any, int]
) -> UnitPairs:
    pairs_by_shape = defaultdict(list)
    for pair, block in blocks.items():
        pairs_by_shape[block.shape].append(pair)
    parts = [UnitPairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for shape, pairs in pairs_by_shape.items():
        # Chunks bound the memory of the stacked blocks, which may be mostly zeros.
        for chunk in itertools.batched(pairs, 1 + 2**20 // (shape[0] * shape[1]), strict=False):
            first_units = np.array([[unit_by_label[label] for label in pair] for pair in chunk])
            stacked_blocks = np.array([blocks[pair] for pair in chunk])
            parts.append(_flatten_blocks(first_units[:, 0], first_units[:, 1], stacked_blocks))
    return UnitPairs(*map(np.concatenate, zip(*parts, strict=True)))
