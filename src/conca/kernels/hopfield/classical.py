"""Asynchronous sweeps of a classical network.

Each kernel sweeps the active cues once, and sets `is_active` to whether a cue changed. Neurons are
visited in `order`, and one flips if its opposing local field exceeds its threshold. That single
comparison implements ties (a threshold just above zero), clamped neurons (infinity) and temperature
(logistic noise). `thresholds` has one row per cue, or a single row for all cues.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.ising.single_replica import CouplingArrays, ReplicaState, flip_spin
from conca.kernels.jit import kernel
from conca.kernels.simd import load, reduce_sum, splat, store

RANK_LANES = 8


class Factors(NamedTuple):
    """The weights left @ right.T - diag(diagonal), with the rank padded to `RANK_LANES`."""

    #: Shape (neuron_count, rank).
    left: np.ndarray
    #: Shape (neuron_count, rank).
    right: np.ndarray
    #: The diagonal of left @ right.T.
    diagonal: np.ndarray


@kernel
def run_matrix_sweep(
    couplings: CouplingArrays,
    spins: np.ndarray,
    fields: np.ndarray,
    scratch_energies: np.ndarray,
    order: np.ndarray,
    thresholds: np.ndarray,
    is_active: np.ndarray,
) -> None:
    """Sweep with cached local `fields`, which have the sign and layout of the Ising kernels."""
    for cue in range(len(spins)):
        if not is_active[cue]:
            continue
        is_active[cue] = False
        # `flip_spin` does not access the best spins, and the energy that it tracks is discarded.
        replica = ReplicaState(spins[cue], fields[cue], spins[cue], scratch_energies)
        cue_thresholds = thresholds[cue % len(thresholds)]
        for neuron in order:
            if replica.spins[neuron] * replica.fields[neuron] > cue_thresholds[neuron]:
                flip_spin(couplings, replica, neuron)
                is_active[cue] = True


@kernel
def run_factored_sweep(
    factors: Factors,
    spins: np.ndarray,
    overlaps: np.ndarray,
    order: np.ndarray,
    thresholds: np.ndarray,
    is_active: np.ndarray,
) -> None:
    """Sweep with cached `overlaps` = spins @ right, from which a local field costs O(rank)."""
    left, right, diagonal = factors
    rank = left.shape[1]
    for cue in range(len(spins)):
        if not is_active[cue]:
            continue
        is_active[cue] = False
        state = spins[cue]
        cue_overlaps = overlaps[cue]
        cue_thresholds = thresholds[cue % len(thresholds)]
        for neuron in order:
            products = splat(0, np.float64, RANK_LANES)
            for k in range(0, rank, RANK_LANES):
                products += load(left[neuron], k, RANK_LANES) * load(cue_overlaps, k, RANK_LANES)
            opposing_field = diagonal[neuron] - state[neuron] * reduce_sum(products)
            if opposing_field > cue_thresholds[neuron]:
                state[neuron] = -state[neuron]
                for k in range(0, rank, RANK_LANES):
                    delta = load(right[neuron], k, RANK_LANES) * (2 * state[neuron])
                    store(cue_overlaps, k, load(cue_overlaps, k, RANK_LANES) + delta)
                is_active[cue] = True
