"""The weights of a classical network, and their memory layouts for the kernels.

The energy is -½ sᵀWs - bias·s, where W is symmetric with a zero diagonal.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from conca.kernels.aligned_arrays import allocate_aligned_zeros
from conca.kernels.hopfield.classical import (
    RANK_LANES,
    Factors,
    run_factored_sweep,
    run_matrix_sweep,
)
from conca.kernels.ising.single_replica import VECTOR_WIDTH, CouplingArrays

MAX_MATRIX_NEURON_COUNT = 10_000

# Bounds on the rounding error of a local field, relative to the largest possible field.
_FLOAT64_FIELD_ERROR = 1e-13
_FLOAT32_FIELD_ERROR = 2e-6
# Below these bounds, twice an integer field is exactly representable.
_MAX_INT16_FIELD = 2**14
_MAX_FLOAT32_INTEGER_FIELD = 2**23

#: Runs one sweep, given the order, the thresholds and the `is_active` flags.
type Sweep = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class LayoutConfig:
    """Crossover points between the weight layouts. The values are heuristic."""

    #: Larger matrices are stored in float32, to halve the traffic from the outer CPU caches.
    max_float64_neurons: int = 512
    #: Sweeps over low-rank weights expand the matrix only up to this many neurons...
    max_expanded_neurons: int = 4096
    #: ...and up to this many neurons per unit of rank, counting a rank of at least `min_rank`.
    max_neurons_per_rank: int = 32
    min_rank: int = 16


LAYOUT_CONFIG = LayoutConfig()


class _MatrixLayout(NamedTuple):
    #: -2 W / scale, with rows padded to a multiple of `VECTOR_WIDTH`.
    couplings: CouplingArrays
    #: The dtype in which the initial fields are computed.
    field_dtype: type
    #: Fields up to this magnitude are rounding errors, and count as zero.
    tie_threshold: float


class Weights:
    """W = scale * matrix, or W = scale * (left @ right.T with its diagonal removed).

    With factors, a local field costs O(rank), so large images need no N × N matrix. Create
    instances with `from_factors` or `from_matrix`. `rows` have shape (row_count, neuron_count).
    """

    def __init__(
        self, unscaled: Factors | np.ndarray, bias: np.ndarray, scale: float, *, is_integer: bool
    ) -> None:
        self.bias = bias
        self.scale = scale
        self.neuron_count = len(bias)
        self._unscaled = unscaled
        self._is_integer = is_integer
        self._operands_by_dtype: dict[type, tuple[np.ndarray, ...]] = {}

        # The factors, if they are the cheaper way to compute all fields, and to sweep.
        self._field_factors: Factors | None = None
        self._sweep_factors: Factors | None = None
        if isinstance(unscaled, Factors):
            config = LAYOUT_CONFIG
            rank = unscaled.left.shape[1]
            rank_limit = config.max_neurons_per_rank * max(rank, config.min_rank)
            if 2 * rank < self.neuron_count:
                self._field_factors = unscaled
                if self.neuron_count > min(config.max_expanded_neurons, rank_limit):
                    self._sweep_factors = unscaled

    @classmethod
    def from_factors(
        cls, left: np.ndarray, right: np.ndarray, *, scale: float = 1.0, is_integer: bool = False
    ) -> Self:
        """Create unbiased weights from two arrays of shape (neuron_count, rank).

        `is_integer` declares that their entries are ±1, which makes all fields exact.
        """
        padding_count = -left.shape[1] % RANK_LANES
        padded_left = np.zeros((len(left), left.shape[1] + padding_count))
        padded_left[:, : left.shape[1]] = left
        padded_right = padded_left if right is left else np.pad(right, [(0, 0), (0, padding_count)])
        diagonal = np.einsum("ik,ik->i", padded_left, padded_right)
        factors = Factors(padded_left, np.ascontiguousarray(padded_right), diagonal)
        return cls(factors, np.zeros(len(left)), scale, is_integer=is_integer)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, bias: np.ndarray) -> Self:
        """Create weights from a symmetric matrix with a zero diagonal."""
        return cls(matrix, bias, 1.0, is_integer=False)

    def to_matrix(self) -> np.ndarray:
        """Return W as a new, exactly symmetric float64 matrix."""
        matrix = self._build_unscaled_matrix(np.float64)
        return (matrix + matrix.T) * (self.scale / 2)

    def count_coupled_neurons(self) -> int:
        """Count the neurons whose row of the factors, or else of the matrix, is not zero."""
        rows = self._unscaled.left if isinstance(self._unscaled, Factors) else self._unscaled
        return int(np.count_nonzero(rows.any(axis=1)))

    def compute_fields(self, rows: np.ndarray) -> np.ndarray:
        """Return W s + bias for each row s. Fields within rounding error of zero are set to 0."""
        fields = self._compute_unscaled_fields(rows, np.float64)
        fields[np.abs(fields) <= self._float64_tie_threshold] = 0
        return fields * self.scale

    def compute_energies(self, rows: np.ndarray) -> np.ndarray:
        """Return the energy of each row."""
        fields = self._compute_unscaled_fields(rows, np.float64)
        alignments = np.einsum("ni,ni->n", fields, rows) * self.scale
        return 0.0 - (alignments + rows @ self.bias) / 2  # Unary minus would produce -0.0.

    def compute_stable_mask(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each row is an attractor.

        No field may oppose its neuron. At least half of the fields must also be nonzero, because
        a state on a plateau is a fixed point but attracts nothing.
        """
        alignments = rows * self.compute_fields(rows)
        is_fixed_point = (alignments >= 0).all(axis=1)
        return is_fixed_point & (2 * np.count_nonzero(alignments, axis=1) >= self.neuron_count)

    @property
    def sweep_tie_threshold(self) -> float:
        """The flip threshold of a sweep at zero temperature, in units of `scale`."""
        if self._sweep_factors is not None:
            return self._float64_tie_threshold
        return self._matrix_layout.tie_threshold

    def create_sweep(self, rows: np.ndarray) -> Sweep:
        """Return a function that sweeps `rows` in place, and caches their fields between calls."""
        factors = self._sweep_factors
        if factors is not None:
            return partial(run_factored_sweep, factors, rows, rows @ factors.right)
        layout = self._matrix_layout
        matrix = layout.couplings.matrix
        fields = allocate_aligned_zeros(len(rows), matrix.shape[1], dtype=matrix.dtype)
        initial_fields = self._compute_unscaled_fields(rows, layout.field_dtype)
        np.negative(initial_fields, out=fields[:, : self.neuron_count], casting="unsafe")
        scratch_energies = np.zeros(2)
        return partial(run_matrix_sweep, layout.couplings, rows, fields, scratch_energies)

    def _build_unscaled_matrix(self, dtype: type) -> np.ndarray:
        """Return W / scale as a new matrix."""
        if not isinstance(self._unscaled, Factors):
            return np.array(self._unscaled, dtype)
        if self.neuron_count > MAX_MATRIX_NEURON_COUNT:
            raise ValueError(
                f"the patterns have {self.neuron_count:,} cells each, above the limit of "
                f"{MAX_MATRIX_NEURON_COUNT:,} for an operation that needs the full weight matrix: "
                "use DenseHopfield"
            )
        left, right, _ = self._unscaled
        matrix: np.ndarray = left.astype(dtype) @ right.astype(dtype).T
        np.fill_diagonal(matrix, 0)
        return matrix

    def _get_operands(self, dtype: type) -> tuple[np.ndarray, ...]:
        """Return the factors, or else the unscaled matrix and bias, in `dtype`. They are cached."""
        if dtype not in self._operands_by_dtype:
            operands: tuple[np.ndarray, ...] | None = self._field_factors
            if operands is None:
                operands = (self._build_unscaled_matrix(dtype), self.bias / self.scale)
            self._operands_by_dtype[dtype] = tuple(
                operand.astype(dtype, copy=False) for operand in operands
            )
        return self._operands_by_dtype[dtype]

    def _compute_unscaled_fields(self, rows: np.ndarray, dtype: type) -> np.ndarray:
        """Return (W s + bias) / scale for each row s."""
        states: np.ndarray = rows.astype(dtype)
        if self._field_factors is None:
            matrix, bias = self._get_operands(dtype)
            return states @ matrix + bias
        left, right, diagonal = self._get_operands(dtype)
        fields = states @ right @ left.T
        states *= diagonal  # In place, to avoid another temporary array of this size.
        fields -= states
        return fields

    @cached_property
    def _float64_tie_threshold(self) -> float:
        """A bound on the rounding error of a float64 field, in units of `scale`."""
        if self._is_integer:
            return 0.0
        if isinstance(self._unscaled, Factors):
            left, right, _ = self._unscaled
            field_bounds = np.abs(left) @ np.abs(right).sum(axis=0)
        else:
            field_bounds = np.abs(self._unscaled).sum(axis=1)
        return _FLOAT64_FIELD_ERROR * float(field_bounds.max())

    @cached_property
    def _matrix_layout(self) -> _MatrixLayout:
        """The matrix for `run_matrix_sweep`, in the narrowest sufficient dtype."""
        is_small = self.neuron_count <= LAYOUT_CONFIG.max_float64_neurons
        uses_float64 = is_small and not self._is_integer
        field_dtype: type = np.float64 if uses_float64 else np.float32
        matrix = self._build_unscaled_matrix(field_dtype)
        max_field = float((np.abs(matrix).sum(axis=1) + np.abs(self.bias) / self.scale).max())

        storage_dtype = field_dtype
        if self._is_integer:
            assert isinstance(self._unscaled, Factors)
            # Each entry of a ±1 factor contributes at most 1 to an intermediate sum.
            if self._unscaled.left.size >= _MAX_FLOAT32_INTEGER_FIELD:
                field_dtype = np.float64
            storage_dtype = np.int16 if max_field < _MAX_INT16_FIELD else field_dtype
            tie_threshold = 0.0
        elif uses_float64:
            tie_threshold = self._float64_tie_threshold
        else:
            tie_threshold = _FLOAT32_FIELD_ERROR * max_field

        padded_width = math.ceil(self.neuron_count / VECTOR_WIDTH) * VECTOR_WIDTH
        padded_matrix = allocate_aligned_zeros(self.neuron_count, padded_width, dtype=storage_dtype)
        np.multiply(matrix, -2, out=padded_matrix[:, : self.neuron_count], casting="unsafe")
        no_indices = np.zeros(0, np.uint32)
        couplings = CouplingArrays(
            padded_matrix, no_indices, no_indices, np.zeros(0, storage_dtype)
        )
        return _MatrixLayout(couplings, field_dtype, tie_threshold)
