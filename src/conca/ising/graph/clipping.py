"""Clipping of big-M coefficients, which keeps the ground states and their energy.

A huge coefficient absorbs small ones in sums, and makes narrow weight formats unusable.
"""

from dataclasses import dataclass, replace

import numpy as np

from conca.ising.graph.quadratic_model import QuadraticModel
from conca.ising.graph.spin_graph import SpinGraph


@dataclass(frozen=True)
class ClippingConfig:
    """Which coefficients are clipped. All values are heuristic, and none affects the minimum."""

    #: A model is inspected only if its largest magnitude exceeds its small ones by this factor.
    min_dynamic_range: float = 1e3
    #: A coefficient is clipped only if it exceeds its bound by this factor.
    min_excess_ratio: float = 30
    #: The bound relative to the total of the terms that can oppose the coefficient.
    bound_factor: float = 2
    #: The number of weights from which the typical one is estimated.
    sample_size: int = 500


CLIPPING = ClippingConfig()


def clip_penalties(model: QuadraticModel, is_fixed_on: np.ndarray, margin: float) -> QuadraticModel:
    """Clip the positive terms of a QUBO that outweigh all negative terms of one of their variables.

    Setting that variable to 0 then still lowers the energy by more than `margin`, so such a term is
    zero at every minimum. The mask `is_fixed_on` marks variables that cannot be set to 0.
    """
    small, maximum, _ = model.magnitudes
    if not model.is_binary or maximum < CLIPPING.min_dynamic_range * small:
        return model
    rows, columns, weights = model.edges
    negative_weights = np.minimum(weights, 0)
    negative_sums = np.minimum(model.linear, 0)
    for endpoints in rows, columns:
        negative_sums += np.bincount(endpoints, negative_weights, model.variable_count)
    bounds = np.maximum(-CLIPPING.bound_factor * negative_sums, small) + margin
    bounds[is_fixed_on] = np.inf
    edge_bounds = np.minimum(bounds[rows], bounds[columns])
    is_edge_clipped = weights > CLIPPING.min_excess_ratio * edge_bounds
    is_linear_clipped = model.linear > CLIPPING.min_excess_ratio * bounds
    if not (is_edge_clipped.any() or is_linear_clipped.any()):
        return model
    edges = model.edges._replace(weights=np.where(is_edge_clipped, edge_bounds, weights))
    return replace(model, edges=edges, linear=np.where(is_linear_clipped, bounds, model.linear))


def clip_dominant_edges(graph: SpinGraph) -> SpinGraph:
    """Clip each huge edge that outweighs all other edges of one of its spins.

    Such an edge is satisfied at every local minimum, so the offset compensates for the change.
    """
    statistics = graph.statistics
    if statistics.max_abs_weight < CLIPPING.min_dynamic_range * statistics.min_abs_weight:
        return graph
    rows, columns, weights = graph.edges
    magnitudes = np.abs(weights)
    sample = np.sort(magnitudes[:: 1 + graph.edge_count // CLIPPING.sample_size])
    typical_weight = sample[len(sample) // 2]
    is_huge = magnitudes > CLIPPING.min_excess_ratio * typical_weight
    if not is_huge.any():
        return graph

    node_count = graph.spin_count + 1
    endpoints = np.concatenate([rows, columns])
    huge_counts = np.bincount(endpoints, np.tile(is_huge, 2), node_count)
    other_sums = np.bincount(endpoints, np.tile(np.where(is_huge, 0, magnitudes), 2), node_count)
    bounds = np.maximum(CLIPPING.bound_factor * other_sums, typical_weight)
    bounds[huge_counts != 1] = np.inf
    edge_bounds = np.minimum(bounds[rows], bounds[columns])
    is_clipped = is_huge & (magnitudes > CLIPPING.min_excess_ratio * edge_bounds)
    if not is_clipped.any():
        return graph
    offset = graph.offset - magnitudes[is_clipped].sum() + edge_bounds[is_clipped].sum()
    clipped_weights = np.where(is_clipped, np.copysign(edge_bounds, weights), weights)
    return SpinGraph(graph.spin_count, graph.edges._replace(weights=clipped_weights), float(offset))
