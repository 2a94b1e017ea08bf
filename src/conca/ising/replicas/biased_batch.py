"""Replica batches whose flips are biased by the Onsager reaction field.

A spin's neighbors relax toward it, so part of its local field is a reaction to its own value. That
part holds it in place, most of all at hubs. Adding the estimated reaction to the gain of each flip
lets annealing run with little noise, and reach a given energy in fewer sweeps. These dynamics have
no Boltzmann distribution, so only the optimizers use them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conca.ising.graph.spin_graph import SpinGraph, find_outliers
from conca.ising.replicas.batch import (
    Precision,
    ReplicaBatch,
    SimdGraphLayout,
    SweepResult,
)
from conca.kernels.ising import biased_batch as kernels
from conca.kernels.ising.biased_batch import SpinFactors
from conca.kernels.ising.replica_batch import LANES
from conca.kernels.ising.thresholds import create_threshold_table, draw_seed

_TINY = 1e-280  # keeps the row of an isolated spin from dividing by zero


@dataclass(frozen=True)
class BiasConfig:
    """The split of a nominal temperature into bias and noise.

    The values lie near an evolution strategy's optima for population annealing on generated graphs:
    regular, random and planar, with unit, uniform, Gaussian and log-normal weights.
    """

    bias_per_temperature: float = 0.52
    #: The noise level has a part that follows the temperature, and a part that follows `hot`.
    noise_per_temperature: float = 0.88
    noise_per_hot: float = 0.07
    #: The gain of a typical uphill flip is minus `hot`, or minus this multiple of `cold`.
    barrier_per_cold: float = 2.6
    #: A spin's bias is a power of its reaction field, and its noise a power of its RMS field.
    reaction_exponent: float = 1.08
    amplitude_exponent: float = 0.25
    #: The arguments of `create_threshold_table`.
    rejection_period: int = 64
    noise_exponent: float = 0.8


@dataclass(frozen=True)
class RowScalingConfig:
    """The resolution of weights that are rounded row by row. All values are heuristic."""

    #: int8 resolves the weights of a row up to this mean degree, and up to this maximum degree.
    max_int8_mean_degree: int = 16
    max_int8_degree: int = 48
    #: The range of an int16 row, which leaves headroom for the kernel's fixed-point thresholds.
    max_int16_field: int = 4000
    #: A row of very high degree exceeds that range, to keep this many units per RMS weight.
    min_int16_resolution: int = 4


BIAS = BiasConfig()
ROW_SCALING = RowScalingConfig()


def _create_noise_table() -> np.ndarray:
    table = create_threshold_table(BIAS.rejection_period, BIAS.noise_exponent)
    table *= 2**kernels.NOISE_FRACTION_BITS
    return table.clip(-(2**15), 2**15 - 1).astype(np.int16)


_NOISE_TABLE = _create_noise_table()


def _choose_coarse_dtype(graph: SpinGraph) -> type[np.integer]:
    """Return int8 if it resolves the weights of every row, and otherwise int16."""
    degrees = graph.statistics.degrees[:-1]
    has_short_rows = (
        degrees.mean() <= ROW_SCALING.max_int8_mean_degree
        and degrees.max() <= ROW_SCALING.max_int8_degree
    )
    return np.int8 if has_short_rows else np.int16


class BiasedLayout:
    """The coarse weights and the per-spin factors of biased sweeps.

    Unless `exact_layout` is already int8, each spin's row is rounded in a unit of its own. The
    rounding errors are far below the noise of a sweep, and int8 halves the loads.
    """

    def __init__(self, exact_layout: SimdGraphLayout) -> None:
        graph = exact_layout.graph
        max_weight = graph.statistics.max_abs_weight
        squared_weights = np.square(graph.edges.weights / max_weight)
        rms_fields = np.sqrt(_sum_at_endpoints(graph, squared_weights, squared_weights) + _TINY)
        self.exact_layout = exact_layout
        self.coarse_layout = exact_layout
        if exact_layout.dtype != np.int8:
            dtype = _choose_coarse_dtype(graph)
            precision = Precision(dtype, max_weight, _choose_row_scales(graph, dtype, rms_fields))
            self.coarse_layout = SimdGraphLayout(graph, precision, fix_ghost_spin=True)

        reactions = _estimate_reaction_fields(graph, squared_weights, rms_fields)
        self.amplitudes = self._to_kernel_units(rms_fields[:-1] ** BIAS.amplitude_exponent)
        self.biases = self._to_kernel_units(reactions**BIAS.reaction_exponent)

    def _to_kernel_units(self, values: np.ndarray) -> np.ndarray:
        """Return `values` over their typical one, in the order and units of `coarse_layout`."""
        layout = self.coarse_layout
        typical_value = values.mean(where=~find_outliers(values)) or 1.0
        fraction_bits = kernels.INT8_FRACTION_BITS if layout.dtype == np.int8 else 0
        indices = layout.node_indices[:-1]
        scaled_values = values / typical_value * 2**fraction_bits / layout.row_scales[indices]
        padded = np.zeros(math.ceil(len(values) / LANES) * LANES, np.float32)
        padded[indices] = np.minimum(scaled_values, 1e30)
        return padded


def _choose_row_scales(
    graph: SpinGraph, dtype: type[np.integer], rms_fields: np.ndarray
) -> np.ndarray:
    """Return each node's unit. It and `rms_fields` are relative to the maximum absolute weight."""
    degrees, strengths, _, max_abs_weight, _ = graph.statistics
    max_fields = strengths / max_abs_weight + _TINY
    if dtype is np.int8:
        # Rounding adds up to half a unit per edge to the largest field.
        rounding_margins = np.minimum(degrees, ROW_SCALING.max_int8_degree) / 2
        return max_fields / (np.iinfo(np.int8).max - rounding_margins)
    rms_weights = rms_fields / np.sqrt(np.maximum(degrees, 1))
    max_scales = rms_weights / ROW_SCALING.min_int16_resolution
    return np.minimum(max_fields / ROW_SCALING.max_int16_field, max_scales)


def _estimate_reaction_fields(
    graph: SpinGraph, squared_weights: np.ndarray, rms_fields: np.ndarray
) -> np.ndarray:
    """Return each spin's sum of J_ij ** 2 times the susceptibility of neighbor j.

    A susceptibility is taken to be the reciprocal of the RMS field.
    """
    susceptibilities = 1 / rms_fields
    susceptibilities[-1] = 0  # the ghost spin is fixed
    row_terms = squared_weights * susceptibilities.take(graph.edges.columns)
    column_terms = squared_weights * susceptibilities.take(graph.edges.rows)
    return _sum_at_endpoints(graph, row_terms, column_terms)[:-1]


def _sum_at_endpoints(
    graph: SpinGraph, row_values: np.ndarray, column_values: np.ndarray
) -> np.ndarray:
    """Return each node's sum of the values of its edges."""
    node_count = graph.spin_count + 1
    row_sums = np.bincount(graph.edges.rows, row_values, node_count)
    return row_sums + np.bincount(graph.edges.columns, column_values, node_count)


class BiasVariation(NamedTuple):
    """A change of the biases, which makes a run prefer other basins."""

    #: The factor on all biases. The noise rises to compensate for a weaker bias.
    strength: float = 1.0
    #: Each spin's bias has a further random factor, uniform within 1 ± `spread`.
    spread: float = 0.0


NO_VARIATION = BiasVariation()


class BiasedReplicaBatch(ReplicaBatch):
    """A batch that runs biased sweeps down to `cold`, and Metropolis sweeps from then on.

    `hot` and `cold` bound the freezing range. The temperatures of successive sweeps must not rise.
    """

    def __init__(
        self,
        layout: BiasedLayout,
        hot: float,
        cold: float,
        rng: np.random.Generator,
        *,
        initial_states: np.ndarray | None = None,
        batch_count: int = 1,
        variation: BiasVariation = NO_VARIATION,
    ) -> None:
        super().__init__(layout.coarse_layout, rng, initial_states, batch_count)
        self._exact_layout = layout.exact_layout
        self._hot = hot
        self._cold = cold
        self._bias_per_temperature = variation.strength * BIAS.bias_per_temperature
        self._amplitudes = SpinFactors(layout.amplitudes, np.empty_like(layout.biases, np.int16))
        biases = layout.biases
        if variation.spread:
            factors = 1 + variation.spread * rng.uniform(-1, 1, len(biases))
            biases = biases * factors.astype(np.float32)
        self._biases = SpinFactors(biases, np.empty_like(layout.biases, np.int16))

    def run_sweeps(self, temperatures: np.ndarray) -> SweepResult:
        """Run one sweep per entry of `temperatures`, but stop where they fall below `cold`."""
        if temperatures[0] < self._cold:
            self._convert_layout(self._exact_layout)
            return super().run_sweeps(temperatures)
        temperatures = temperatures[temperatures >= self._cold]
        bias_levels = self._bias_per_temperature * np.minimum(temperatures, self._hot)
        # Bias and noise together cross a typical barrier about as often as Metropolis would.
        barrier = max(self._hot, BIAS.barrier_per_cold * self._cold)
        noise_levels = BIAS.noise_per_temperature * temperatures * (1 - bias_levels / barrier)
        noise_levels += BIAS.noise_per_hot * self._hot
        layout = self.layout
        for batch in self._batches:
            kernels.run_biased_sweeps(
                layout.adjacency,
                batch[:-1],
                noise_levels / layout.scale,
                bias_levels / layout.scale,
                self._amplitudes,
                self._biases,
                _NOISE_TABLE,
                layout.max_field,
                draw_seed(self._rng),
            )
        return SweepResult(len(temperatures), len(temperatures) * self.sweep_cost)
