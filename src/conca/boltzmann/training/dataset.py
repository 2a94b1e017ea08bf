"""The encoded training data and its validation split."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.boltzmann.matrices import Matrix, iterate_dense_chunks, to_dense
from conca.boltzmann.training.sample_weights import are_counts, resample_systematically
from conca.boltzmann.units import RangePolicy, VisibleUnits
from conca.kernels.boltzmann.arrays import SparseRows


@dataclass(frozen=True)
class SplitConfig:
    """Heuristic bounds on the validation split, which limit the time and memory of evaluation."""

    #: With fewer rows, none are held out.
    min_row_count: int = 100
    max_validation_rows: int = 5000
    #: Lower, because each row with missing values needs its own AIS runs.
    max_incomplete_validation_rows: int = 500
    max_validation_entries: int = 10**7
    subsample_size: int = 1000


SPLIT = SplitConfig()
#: Weights lengthen a pass to at most this many observations, since their scale can be arbitrary.
_MAX_WEIGHTED_PASS_LENGTH = 1000


@dataclass(frozen=True)
class Dataset:
    """Rows of visible units, split for training.

    Attributes
    ----------
    rows : SparseRows
        All rows of `X`, including those that are held out.
    training_indices : ndarray of shape (training_row_count,)
        The shuffled indices of the rows that are not held out.
    validation_rows, training_subsample : ndarray of shape (row_count, unit_count)
        Dense float32 rows, with fractional binary values binarized.
    means : ndarray of shape (observed_count,)
        The means of the observed units, smoothed away from 0 and 1.
    has_missing : bool
        Whether any value is missing or any visible unit is latent.
    row_order : ndarray of shape (row_count,)
        The indices of all rows. Without a split they are sorted by content, so that the fit does
        not depend on the order of `X`.
    weights : ndarray of shape (row_count,) or None
        The frequency of each row, or None if all are 1.
    training_weights : ndarray of shape (training_row_count,) or None
        The frequencies of the rows at `training_indices`, less what is held out.
    has_held_out_rows : bool
        Whether `validation_rows` were taken from `X`.
    """

    rows: SparseRows
    training_indices: np.ndarray
    validation_rows: np.ndarray
    training_subsample: np.ndarray
    means: np.ndarray
    has_missing: bool
    row_order: np.ndarray
    weights: np.ndarray | None
    training_weights: np.ndarray | None
    has_held_out_rows: bool

    @property
    def row_count(self) -> int:
        return len(self.rows.starts) - 1

    @property
    def total_weight(self) -> float:
        """The number of observations in all rows."""
        return self.row_count if self.weights is None else float(self.weights.sum())

    @property
    def training_weight(self) -> float:
        """The number of observations that are not held out."""
        if self.training_weights is None:
            return len(self.training_indices)
        return float(self.training_weights.sum())

    def count_pass_rows(self, *, includes_held_out: bool) -> int:
        """Count the rows that one pass draws. A row of a histogram stands for many observations."""
        row_count = self.row_count if includes_held_out else len(self.training_indices)
        weight = self.total_weight if includes_held_out else self.training_weight
        return max(row_count, min(round(weight), _MAX_WEIGHTED_PASS_LENGTH))

    def draw_passes(
        self, index_count: int, rng: np.random.Generator, *, includes_held_out: bool
    ) -> np.ndarray:
        """Draw at least `index_count` row indices, as shuffled passes or by weight."""
        indices = self.row_order if includes_held_out else self.training_indices
        pass_count = -(-index_count // len(indices))
        if self.weights is None or self.training_weights is None:
            return rng.permuted(np.tile(indices, (pass_count, 1)), axis=1).ravel()
        weights = self.weights[indices] if includes_held_out else self.training_weights
        return indices[resample_systematically(weights, pass_count * len(indices), rng)]

    def compute_digest(self) -> str:
        """Hash the rows and the validation split. Checkpoints store a value derived from it."""
        arrays = [self.rows.starts, self.rows.indices, self.rows.values, self.validation_rows]
        if self.weights is not None:
            arrays.append(self.weights)
        array_digests = [hashlib.sha256(array.data).digest() for array in arrays]
        return hashlib.sha256(b"".join(array_digests)).hexdigest()


class _Split(NamedTuple):
    validation_indices: np.ndarray
    training_indices: np.ndarray
    training_weights: np.ndarray | None


def _split_rows(
    row_count: int,
    weights: np.ndarray | None,
    fraction: float,
    max_count: int,
    rng: np.random.Generator,
) -> _Split:
    """Hold out `fraction` of the rows, and draw at most `max_count` validation rows from them."""
    indices = rng.permutation(row_count)
    held_out_count = 0
    if row_count >= SPLIT.min_row_count:
        held_out_count = min(max_count, round(fraction * row_count))
    held_out, training = np.split(indices, [held_out_count])
    if weights is None:
        return _Split(held_out, training, None)
    if not held_out_count:
        return _Split(held_out, training, weights[training])
    if not are_counts(weights):
        validation = held_out[resample_systematically(weights[held_out], max_count, rng)]
        return _Split(validation, training, weights[training])
    # A histogram holds out single observations, because a whole row may be a frequent state.
    validation_count = min(max_count, round(fraction * weights.sum()))
    validation = indices[resample_systematically(weights[indices], validation_count, rng)]
    remaining_weights = weights - np.bincount(validation, minlength=row_count)
    training = indices[remaining_weights[indices] > 0]
    return _Split(validation, training, remaining_weights[training])


def create_dataset(
    X: Matrix,
    units: VisibleUnits,
    rng: np.random.Generator,
    *,
    weights: np.ndarray | None = None,
    latent_count: int = 0,
    validation_fraction: float = 0.0,
    X_val: Matrix | None = None,
    subsample_size: int = SPLIT.subsample_size,
    range_policy: RangePolicy = "reject",
) -> Dataset:
    """Encode `X`, and hold out `validation_fraction` of its rows unless `X_val` is given.

    The model's visible layer consists of `units` followed by `latent_count` latent units.
    """
    row_count = X.shape[0]
    encoded_chunks = (
        chunk if units.is_encoded(chunk) else units.encode_variables(chunk, range_policy)
        for chunk in iterate_dense_chunks(X)
    )
    rows = compress_rows(encoded_chunks, units.unit_count + latent_count)
    is_missing = np.isnan(rows.values)
    has_missing = bool(latent_count or is_missing.any())

    max_rows = SPLIT.max_incomplete_validation_rows if has_missing else SPLIT.max_validation_rows
    max_rows = min(max_rows, 1 + SPLIT.max_validation_entries // units.unit_count)
    fraction = validation_fraction if X_val is None else 0.0
    split = _split_rows(row_count, weights, fraction, max_rows, rng)
    if X_val is None:
        validation = X[split.validation_indices]
    else:
        validation = X_val[rng.permutation(X_val.shape[0])[:max_rows]]

    row_order = np.arange(row_count)
    if subsample_size and row_count < SPLIT.min_row_count:
        row_order = np.lexsort(to_dense(X).T)
    subsample_count = min(max_rows, subsample_size)
    if split.training_weights is None:
        subsample_indices = row_order[split.training_indices[:subsample_count]]
    else:
        positions = resample_systematically(split.training_weights, subsample_count, rng)
        subsample_indices = split.training_indices[positions]

    def encode_dense_rows(matrix: Matrix) -> np.ndarray:
        observed = units.encode_variables(to_dense(matrix), "clip")
        units.binarize_stochastically(observed, rng)
        latent = np.full((len(observed), latent_count), np.nan)
        return np.hstack([observed, latent], dtype=np.float32)

    return Dataset(
        rows=rows,
        training_indices=split.training_indices,
        validation_rows=encode_dense_rows(validation),
        training_subsample=encode_dense_rows(X[subsample_indices]),
        means=_compute_smoothed_means(rows, is_missing, units, weights),
        has_missing=has_missing,
        row_order=row_order,
        weights=weights,
        training_weights=split.training_weights,
        has_held_out_rows=bool(len(split.validation_indices)),
    )


def _compute_smoothed_means(
    rows: SparseRows, is_missing: np.ndarray, units: VisibleUnits, weights: np.ndarray | None
) -> np.ndarray:
    """Average each observed unit with one pseudo-row: uniform if discrete, 0 if Gaussian."""
    values = np.where(is_missing, 0, rows.values)
    total_weight = len(rows.starts) - 1
    missing_weights = None
    if weights is not None:
        entry_weights = np.repeat(weights, np.diff(rows.starts))
        values = values * entry_weights
        total_weight = weights.sum()
        missing_weights = entry_weights[is_missing]
    missing_counts = np.bincount(rows.indices[is_missing], missing_weights, units.unit_count)
    sums = np.bincount(rows.indices, values, minlength=units.unit_count)
    uniform_means = 1 / np.maximum(units.levels, 2)[units.variable_indices]
    pseudo_row = np.where(units.is_gaussian, 0.0, uniform_means)
    return (sums + pseudo_row) / (total_weight - missing_counts + 1)


def compress_rows(chunks: Iterable[np.ndarray], unit_count: int) -> SparseRows:
    """Compress dense chunks of rows. Units from the chunks' width to `unit_count` are latent."""
    counts = [np.zeros(1, np.int64)]
    indices = []
    values = []
    for chunk in chunks:
        observed_count = chunk.shape[1]
        is_nonzero = chunk != 0
        flat_indices = np.flatnonzero(is_nonzero)
        counts.append(np.count_nonzero(is_nonzero, axis=1))
        indices.append((flat_indices % observed_count).astype(np.int32))
        values.append(chunk.ravel()[flat_indices].astype(np.float32))
    return SparseRows(
        starts=np.cumsum(np.concatenate(counts)),
        indices=np.concatenate(indices),
        values=np.concatenate(values),
        observed_count=observed_count,
        unit_count=unit_count,
    )


def gather_dense_rows(rows: SparseRows, row_indices: np.ndarray) -> np.ndarray:
    """Return the rows at `row_indices` as a float32 matrix, with NaN for latent units."""
    stops = rows.starts[row_indices + 1]
    counts = stops - rows.starts[row_indices]
    entries = np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts)
    output_rows = np.repeat(np.arange(len(row_indices)), counts)
    matrix = np.zeros((len(row_indices), rows.unit_count), np.float32)
    matrix[:, rows.observed_count :] = np.nan
    matrix[output_rows, rows.indices[entries]] = rows.values[entries]
    return matrix
