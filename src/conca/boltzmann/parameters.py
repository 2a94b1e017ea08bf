"""The parameters of a restricted Boltzmann machine. Imports nothing heavier than Numba."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from conca.boltzmann.hidden_layer import HiddenLayer
from conca.boltzmann.matrices import map_row_chunks
from conca.boltzmann.units import VisibleUnits
from conca.kernels.boltzmann.arrays import (
    LANES,
    PADDING_BIAS,
    REFERENCE,
    FlipClusters,
    NetworkArrays,
    allocate_matrix,
    round_up_to_lanes,
)
from conca.utils.numerics import sigmoid

#: The key in a model file of each array argument of `RBMParameters`. The format fixes the keys.
_FILE_KEYS = {
    "weights": "weights",
    "visible_bias": "visible_bias",
    "hidden_bias": "hidden_bias",
    "couplings": "couplings",
    "precision": "precision",
    "means": "means",
    "mode_samples": "valleys",
    "flip_clusters": "bundles",
}

_MAX_MEAN_FIELD_STEPS = 50
_MEAN_FIELD_TOLERANCE = 1e-3
_COUPLED_MEAN_FIELD_DAMPING = 0.5  # undamped parallel updates of coupled units oscillate
_MAX_FLIP_PROPOSALS = 8
_CLUSTERED_UNITS_PER_PROPOSAL = 16


class ConditionalParameters(NamedTuple):
    """An RBM over the free units, and the energy of the terms that contain only fixed units."""

    parameters: RBMParameters
    energy_offset: float


class RBMParameters:
    """An RBM with visible units v, binary hidden units h, and the energy

        ½ precision·v² - visible_bias·v - ½ vᵀ couplings v - hidden_bias·h - vᵀ weights h.

    The arrays are validated and copied. `means`, `mode_samples` and `flip_clusters` are sampler
    metadata: they affect how fast chains mix, and not the distribution.

    Parameters
    ----------
    units : VisibleUnits
        The types of the visible units.
    weights : array-like of shape (visible_count, hidden_count)
    visible_bias : array-like of shape (visible_count,)
    hidden_bias : array-like of shape (hidden_count,)
    couplings : array-like of shape (visible_count, visible_count), optional
        Symmetric, and nonzero only between discrete units of different variables.
    precision : array-like of shape (visible_count,), optional
        Positive for Gaussian units, 1 by default. It is set to 0 for discrete units.
    means : array-like of shape (visible_count,), optional
        Approximate means of the visible units, which define the reference distribution of AIS.
    mode_samples : array-like of shape (sample_count, visible_count), optional
        States of chains that started at training rows.
    flip_clusters : array-like of shape (pair_count, 2), optional
        Pairs (cluster label, binary unit). Chains propose to flip each cluster as a whole.
    """

    def __init__(
        self,
        units: VisibleUnits,
        weights: ArrayLike,
        visible_bias: ArrayLike,
        hidden_bias: ArrayLike,
        couplings: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        means: ArrayLike | None = None,
        mode_samples: ArrayLike | None = None,
        flip_clusters: ArrayLike | None = None,
    ) -> None:
        self.units = units
        self.visible_count = units.unit_count
        self.hidden_count = int(np.size(hidden_bias))
        self.hidden_bias = _validate_array("hidden_bias", hidden_bias, self.hidden_count)
        self.weights = _validate_array("weights", weights, self.visible_count, self.hidden_count)
        self.visible_bias = _validate_array("visible_bias", visible_bias, self.visible_count)
        self.couplings = None if couplings is None else _validate_couplings(couplings, units)
        self.precision = _validate_precision(precision, units)
        self.means = None if means is None else _validate_array("means", means, self.visible_count)
        self.mode_samples = None
        if mode_samples is not None:
            shape = (*np.shape(mode_samples)[:1], self.visible_count)
            self.mode_samples = _validate_array("mode_samples", mode_samples, *shape)
        self.flip_clusters = None
        if flip_clusters is not None:
            self.flip_clusters = _validate_flip_clusters(flip_clusters, units)

    def get_model_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that define the distribution, by argument name."""
        arrays = {
            "weights": self.weights,
            "visible_bias": self.visible_bias,
            "hidden_bias": self.hidden_bias,
            "couplings": self.couplings,
            "precision": self.precision,
        }
        return {name: array for name, array in arrays.items() if array is not None}

    def get_sampler_metadata(self) -> dict[str, np.ndarray]:
        """Return the arrays that only samplers use, by argument name."""
        arrays = {
            "means": self.means,
            "mode_samples": self.mode_samples,
            "flip_clusters": self.flip_clusters,
        }
        return {name: array for name, array in arrays.items() if array is not None}

    def replace_arrays(self, **arrays: ArrayLike | None) -> RBMParameters:
        """Return a copy in which the named constructor arguments are replaced."""
        arguments: dict[str, Any] = self.get_model_arrays() | self.get_sampler_metadata()
        arguments.update(arrays)
        return RBMParameters(self.units, **arguments)

    def compute_digest(self) -> str:
        """Hash the unit types and the model arrays, without the sampler metadata."""
        units = self.units
        digest = hashlib.sha256(repr(self.weights.shape).encode())
        for array in *self.get_model_arrays().values(), units.levels, units.location, units.scale:
            digest.update(array.data)
        return digest.hexdigest()

    def compute_free_energy(self, rows: np.ndarray, layer: HiddenLayer | None = None) -> np.ndarray:
        """Compute -log Σ_h exp(-energy) in float64 for each row of visible units.

        Repeated calls can share the float64 `layer` of these parameters.
        """
        hidden_layer = layer or HiddenLayer(self.weights, self.hidden_bias, np.float64)

        def compute_chunk(chunk: np.ndarray) -> np.ndarray:
            chunk = np.asarray(chunk, np.float64)
            hidden_terms = hidden_layer.compute_log_normalizers(chunk)
            log_density = chunk @ self.visible_bias + hidden_terms
            if self.couplings is not None:
                log_density += np.einsum("nv,nv->n", chunk @ self.couplings, chunk) / 2
            if self.precision.any():
                log_density -= chunk**2 @ self.precision / 2
            return -log_density

        return map_row_chunks(compute_chunk, rows, self.visible_count + self.hidden_count)

    def compute_hidden_means(self, rows: np.ndarray) -> np.ndarray:
        """Compute the activation probabilities of the hidden units given rows of visible units."""
        return sigmoid(rows @ self.weights + self.hidden_bias)

    def reconstruct_visible(self, rows: np.ndarray) -> np.ndarray:
        """Compute each unit's mean given the other variables and the hidden means of `rows`."""
        fields = self.compute_hidden_means(rows) @ self.weights.T + self.visible_bias
        if self.couplings is not None:
            fields += rows @ self.couplings
        return self.units.compute_means(fields, self.precision)

    def impute_mean_field(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` with each NaN replaced by the mean-field estimate of its unit's mean."""
        is_missing = np.isnan(rows)
        if not is_missing.any():
            return rows
        initial_means = self.means
        if initial_means is None:
            initial_means = self.units.compute_means(self.visible_bias, self.precision)
        imputed = np.where(is_missing, initial_means, rows)
        unconverged = np.flatnonzero(is_missing.any(axis=1))
        damping = 1.0 if self.couplings is None else _COUPLED_MEAN_FIELD_DAMPING
        for _ in range(_MAX_MEAN_FIELD_STEPS):
            current = imputed[unconverged]
            change = (self.reconstruct_visible(current) - current) * is_missing[unconverged]
            imputed[unconverged] += damping * change
            unconverged = unconverged[np.abs(change).max(axis=1) > _MEAN_FIELD_TOLERANCE]
            if not unconverged.size:
                break
        return imputed

    def fix_units(self, row: np.ndarray) -> ConditionalParameters:
        """Condition on the units of `row` that are not NaN."""
        is_free = np.isnan(row)
        if is_free.all():
            return ConditionalParameters(self, 0.0)
        fixed = np.where(is_free, 0.0, row)
        coupling_input = np.zeros(len(row)) if self.couplings is None else self.couplings @ fixed
        offset = fixed @ (self.precision * fixed / 2 - self.visible_bias - coupling_input / 2)
        flip_clusters = self.flip_clusters
        if flip_clusters is not None:
            labels, members = flip_clusters[is_free[flip_clusters[:, 1]]].T
            flip_clusters = np.column_stack([labels, np.cumsum(is_free)[members] - 1])
        parameters = RBMParameters(
            self.units.select_variables(is_free[self.units.starts]),
            weights=self.weights[is_free],
            visible_bias=(self.visible_bias + coupling_input)[is_free],
            hidden_bias=self.hidden_bias + fixed @ self.weights,
            couplings=None if self.couplings is None else self.couplings[np.ix_(is_free, is_free)],
            precision=self.precision[is_free],
            means=None if self.means is None else self.means[is_free],
            flip_clusters=flip_clusters,
        )
        return ConditionalParameters(parameters, float(offset))

    @property
    def flip_proposal_count(self) -> int:
        """The number of cluster flips that a chain proposes per Gibbs step."""
        if self.flip_clusters is None:
            return 0
        proposal_count = -(-len(self.flip_clusters) // _CLUSTERED_UNITS_PER_PROPOSAL)
        return min(_MAX_FLIP_PROPOSALS, proposal_count)

    def _create_flip_cluster_arrays(self) -> FlipClusters:
        pairs = np.empty((0, 2), np.int64) if self.flip_clusters is None else self.flip_clusters
        _, starts = np.unique(pairs[:, 0], return_index=True)  # the pairs are sorted by label
        return FlipClusters(
            np.append(starts, len(pairs)), pairs[:, 1].copy(), self.flip_proposal_count
        )

    def to_network(self) -> NetworkArrays:
        """Copy the parameters into the kernels' layout.

        The reference distribution matches `means` or, without them, has the model's biases.
        """
        units = self.units
        visible = slice(self.visible_count)
        hidden = slice(self.hidden_count)
        visible_width = max(LANES, round_up_to_lanes(self.visible_count))
        hidden_width = round_up_to_lanes(self.hidden_count)

        weights = allocate_matrix(visible_width, hidden_width)
        weights[visible, hidden] = self.weights
        transposed_weights = allocate_matrix(hidden_width, visible_width)
        transposed_weights[hidden, visible] = self.weights.T
        couplings = allocate_matrix(0 if self.couplings is None else visible_width, visible_width)
        if self.couplings is not None:
            couplings[visible, visible] = self.couplings

        visible_bias = np.zeros((2, visible_width), np.float32)
        visible_bias[:, visible] = self.visible_bias
        hidden_bias = np.full((2, hidden_width), PADDING_BIAS, np.float32)
        hidden_bias[:, hidden] = self.hidden_bias
        precision = np.zeros((2, visible_width if units.is_gaussian.any() else 0), np.float32)
        if precision.size:
            precision[:, visible] = self.precision
        if self.means is not None:
            visible_bias[REFERENCE, visible] = units.compute_fields(self.means)
            hidden_bias[REFERENCE, hidden] += self.means @ self.weights
            if precision.size:
                precision[REFERENCE, visible] = units.is_gaussian

        is_binary = np.zeros(visible_width, np.uint8)
        is_binary[visible] = units.is_binary
        unit_ranges = np.stack([units.starts, units.starts + units.sizes], axis=1)
        return NetworkArrays(
            weights=weights,
            transposed_weights=transposed_weights,
            couplings=couplings,
            visible_bias=visible_bias,
            hidden_bias=hidden_bias,
            precision=precision,
            is_binary=is_binary,
            categorical_ranges=unit_ranges[units.levels > 1],
            flip_clusters=self._create_flip_cluster_arrays(),
        )

    def to_file_arrays(self) -> dict[str, np.ndarray]:
        """Return all arrays under their keys in a model file."""
        arrays = self.get_model_arrays() | self.get_sampler_metadata()
        return {_FILE_KEYS[name]: array for name, array in arrays.items()} | {
            "levels": self.units.levels,
            "location": self.units.location,
            "scale": self.units.scale,
        }

    @classmethod
    def from_file_arrays(cls, arrays: Mapping[str, np.ndarray]) -> RBMParameters:
        """Invert `to_file_arrays`, ignoring other keys such as those of a checkpoint."""
        # Checked first, because `VisibleUnits` allocates arrays of this length.
        unit_count = np.maximum(arrays["levels"], 1).sum(dtype=np.float64)
        if unit_count != arrays["visible_bias"].size:
            raise ValueError(
                f"the saved levels imply {unit_count:.0f} visible units, but visible_bias has "
                f"shape {arrays['visible_bias'].shape}"
            )
        units = VisibleUnits(arrays["levels"], arrays["location"], arrays["scale"])
        return cls(
            units, **{name: arrays[key] for name, key in _FILE_KEYS.items() if key in arrays}
        )


def _validate_array(name: str, value: ArrayLike, *expected_shape: int) -> np.ndarray:
    """Return `value` as a new finite float64 array of `expected_shape`."""
    array = np.array(value, dtype=np.float64, order="C")
    if array.shape != expected_shape:
        raise ValueError(f"{name} has shape {array.shape}, expected {expected_shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains {array[~np.isfinite(array)][0]}, expected finite values")
    return array


def _validate_precision(value: ArrayLike | None, units: VisibleUnits) -> np.ndarray:
    precision = np.ones(units.unit_count)
    if value is not None:
        precision = _validate_array("precision", value, units.unit_count)
    invalid_units = np.flatnonzero(units.is_gaussian & (precision <= 0))
    if invalid_units.size:
        unit = invalid_units[0]
        raise ValueError(
            f"precision[{unit}] is {precision[unit]:g}, but a Gaussian unit's must be positive"
        )
    return np.where(units.is_gaussian, precision, 0.0)


def _validate_couplings(value: ArrayLike, units: VisibleUnits) -> np.ndarray:
    couplings = _validate_array("couplings", value, units.unit_count, units.unit_count)
    is_invalid = (couplings != couplings.T) | ((couplings != 0) & ~units.compute_coupling_mask())
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise ValueError(
            f"couplings[{row}, {column}] is {couplings[row, column]:g}, but couplings must be "
            "symmetric, and zero within a variable and at Gaussian units"
        )
    return couplings


def _validate_flip_clusters(value: ArrayLike, units: VisibleUnits) -> np.ndarray:
    """Return the distinct (cluster label, unit) pairs in `value`, sorted."""
    pairs = np.asarray(value)
    if pairs.dtype.kind != "i" or pairs.shape[1:] != (2,):
        raise ValueError(
            f"flip_clusters has dtype {pairs.dtype} and shape {pairs.shape}, expected integer pairs"
        )
    invalid_units = np.setdiff1d(pairs[:, 1], np.flatnonzero(units.is_binary))
    if invalid_units.size:
        raise ValueError(f"flip_clusters contains unit {invalid_units[0]}, expected a binary unit")
    return np.unique(pairs, axis=0).astype(np.int64)
