"""Block Gibbs sampling at any beta of the annealing path that `log_density` defines."""

import numpy as np

from conca.kernels.boltzmann.arrays import LANES, ChainBatch, NetworkArrays, get_beta
from conca.kernels.boltzmann.cluster_flips import run_cluster_flips
from conca.kernels.boltzmann.log_density import interpolate_parameter
from conca.kernels.boltzmann.sparse_matmul import (
    add_product,
    add_scaled,
    compress_matrix,
    fill_zeros,
    replace_state,
)
from conca.kernels.jit import inline, kernel
from conca.kernels.random import draw_uniform
from conca.kernels.simd import (
    Vector,
    convert,
    count_trailing_zeros,
    load,
    reinterpret,
    store,
    to_bitmask,
    where,
)
from conca.kernels.simd_shuffle import sqrt
from conca.kernels.vector_math import exp, log

_MAX_LOGIT_ERROR = 0.06  # of the logit that is read from the bit patterns of two floats


@inline
def _sample_bernoulli(field: Vector, uniform_draw: Vector) -> Vector:
    """Return the mask `uniform_draw < sigmoid(field)`, computed as `logit(uniform_draw) < field`.

    A float's bit pattern approximates its logarithm, so `exp` is evaluated only if a lane's margin
    is within `_MAX_LOGIT_ERROR` of zero.
    """
    logit_bits = reinterpret(uniform_draw, np.int32) - reinterpret(1 - uniform_draw, np.int32)
    margin = field - convert(logit_bits, np.float32) * (np.log(2) / 2**23)
    if to_bitmask(margin * margin < _MAX_LOGIT_ERROR**2):
        margin = 1 - (uniform_draw * exp(0 - field) + uniform_draw)
    return margin > 0


@inline
def _draw_standard_normal(rng_state: np.ndarray) -> Vector:
    """Draw `LANES` normal values by the Box-Muller transform, with a Taylor series for the sine."""
    radius = sqrt(-2 * log(draw_uniform(rng_state)))
    angle = (draw_uniform(rng_state) - 0.5) * np.pi
    square = angle * angle
    high_terms = 1 / 5040 - square * (1 / 362880 - square * (1 / 39916800))
    return radius * angle * (1 - square * (1 / 6 - square * (1 / 120 - square * high_terms)))


@inline
def _sample_binary_units(
    network: NetworkArrays, batch: ChainBatch, chain: int, beta: np.float32
) -> None:
    """Copy the visible state to `batch.scratch[0]` with its free binary units resampled."""
    old_state = batch.visible[chain]
    new_state = batch.scratch[0]
    rng_state = batch.rng_states[chain]
    is_free = batch.is_free[chain]
    visible_input = batch.visible_input[chain]
    coupling_input = batch.coupling_input[chain]
    for i in range(0, old_state.size, LANES):
        values = load(old_state, i, LANES)
        is_sampled = (load(is_free, i, LANES) & load(network.is_binary, i, LANES)) != 0
        pending_lanes = to_bitmask(is_sampled)
        if not pending_lanes:
            store(new_state, i, values)
            continue
        bias = interpolate_parameter(network.visible_bias, i, beta)
        field = bias + load(visible_input, i, LANES) * beta
        uniform_draw = draw_uniform(rng_state)
        if not coupling_input.size:
            samples = convert(_sample_bernoulli(field, uniform_draw), np.float32)
            store(new_state, i, where(is_sampled, samples, values))
            continue
        # Coupled units are updated sequentially. The draws of a vector are valid up to the first
        # lane that changes; the lanes after it are evaluated again with the new coupling input.
        store(new_state, i, values)
        while pending_lanes:
            coupled_field = field + load(coupling_input, i, LANES) * beta
            is_active = _sample_bernoulli(coupled_field, uniform_draw)
            changed_lanes = to_bitmask(convert(is_active, np.float32) != values) & pending_lanes
            if not changed_lanes:
                break
            lane = count_trailing_zeros(changed_lanes)
            unit = i + lane
            new_state[unit] = (to_bitmask(is_active) >> lane) & 1
            add_scaled(coupling_input, new_state[unit] - old_state[unit], network.couplings[unit])
            pending_lanes &= -2 << lane


@inline
def _sample_categorical_units(
    network: NetworkArrays, batch: ChainBatch, chain: int, beta: np.float32
) -> None:
    """Resample the free categorical variables in `batch.scratch[0]` by the Gumbel-max method."""
    new_state = batch.scratch[0]
    coupling_input = batch.coupling_input[chain]
    scores = batch.changes.values[chain]
    scored_count = 0  # variables that share a vector share one call to the generator
    for variable in range(len(network.categorical_ranges)):
        start = network.categorical_ranges[variable, 0]
        stop = network.categorical_ranges[variable, 1]
        if not batch.is_free[chain, start]:
            continue
        for i in range(max(scored_count, start - start % LANES), stop, LANES):
            field = interpolate_parameter(network.visible_bias, i, beta)
            field += load(batch.visible_input[chain], i, LANES) * beta
            store(scores, i, field - log(0 - log(draw_uniform(batch.rng_states[chain]))))
            scored_count = i + LANES
        best_level = start
        best_score = np.float32(-np.inf)
        for level in range(start, stop):
            unit = np.uint64(level)  # an unsigned index needs no wraparound check
            score = scores[unit]
            if coupling_input.size:
                score += coupling_input[unit] * beta
            if score > best_score:
                best_level = level
                best_score = score
        for level in range(start, stop):
            unit = np.uint64(level)
            value = np.float32(level == best_level)
            if coupling_input.size and new_state[unit] != value:
                add_scaled(coupling_input, value - new_state[unit], network.couplings[unit])
            new_state[unit] = value


@inline
def _sample_gaussian_units(
    network: NetworkArrays, batch: ChainBatch, chain: int, beta: np.float32
) -> None:
    """Resample the free Gaussian units in `batch.scratch[0]`."""
    new_state = batch.scratch[0]
    for i in range(0, network.precision.shape[1], LANES):
        precision = interpolate_parameter(network.precision, i, beta)
        is_sampled = (precision > 0) & (load(batch.is_free[chain], i, LANES) != 0)
        if to_bitmask(is_sampled):
            field = interpolate_parameter(network.visible_bias, i, beta)
            field += load(batch.visible_input[chain], i, LANES) * beta
            noise = _draw_standard_normal(batch.rng_states[chain])
            samples = (field + noise * sqrt(precision)) / precision
            store(new_state, i, where(is_sampled, samples, load(new_state, i, LANES)))


@inline
def update_hidden_input(network: NetworkArrays, batch: ChainBatch) -> None:
    """Add the visible units that are recorded in `batch.changes` to `batch.hidden_input`."""
    weights = network.weights
    add_product(batch.hidden_input, batch.changes, weights, network.is_packed, np.bool_(False))


@inline
def update_visible_input(network: NetworkArrays, batch: ChainBatch) -> None:
    """Add the hidden units that are recorded in `batch.changes` to `batch.visible_input`."""
    weights = network.transposed_weights
    add_product(batch.visible_input, batch.changes, weights, network.is_packed, np.bool_(False))


@inline
def recompute_coupling_input(network: NetworkArrays, batch: ChainBatch) -> None:
    """Recompute `batch.coupling_input`. `batch.changes` must contain the active visible units."""
    fill_zeros(batch.coupling_input)
    couplings = network.couplings
    add_product(batch.coupling_input, batch.changes, couplings, np.bool_(False), np.bool_(False))


@kernel
def recompute_inputs(network: NetworkArrays, batch: ChainBatch) -> None:
    """Recompute the cached inputs from `batch.visible`, and reset the hidden layer to zero."""
    compress_matrix(batch.visible, batch.changes)
    fill_zeros(batch.hidden)
    fill_zeros(batch.visible_input)
    fill_zeros(batch.hidden_input)
    update_hidden_input(network, batch)
    recompute_coupling_input(network, batch)


@kernel
def sample_visible_layer(
    network: NetworkArrays, batch: ChainBatch, betas: np.ndarray, force_recompute: bool
) -> None:
    """Resample the free visible units. The caller must then call `update_hidden_input`."""
    new_state = batch.scratch[0]
    for chain in range(len(batch.visible)):
        beta = get_beta(betas, chain)
        _sample_binary_units(network, batch, chain, beta)
        if len(network.categorical_ranges):
            _sample_categorical_units(network, batch, chain, beta)
        if network.precision.size:
            _sample_gaussian_units(network, batch, chain, beta)
        state = batch.visible[chain]
        hidden_input = batch.hidden_input[chain]
        replace_state(state, new_state, hidden_input, batch.changes, chain, force_recompute)


@kernel
def sample_both_layers(network: NetworkArrays, batch: ChainBatch, betas: np.ndarray) -> None:
    """Resample the hidden layer, then the visible layer as in `sample_visible_layer`."""
    new_state = batch.scratch[0]
    force_recompute = np.bool_(False)
    for chain in range(len(batch.visible)):
        beta = get_beta(betas, chain)
        hidden_input = batch.hidden_input[chain]
        for j in range(0, hidden_input.size, LANES):
            bias = interpolate_parameter(network.hidden_bias, j, beta)
            field = bias + load(hidden_input, j, LANES) * beta
            is_active = _sample_bernoulli(field, draw_uniform(batch.rng_states[chain]))
            store(new_state, j, convert(is_active, np.float32))
        state = batch.hidden[chain]
        visible_input = batch.visible_input[chain]
        replace_state(state, new_state, visible_input, batch.changes, chain, force_recompute)
    update_visible_input(network, batch)
    sample_visible_layer(network, batch, betas, force_recompute)


@kernel
def run_gibbs_steps(network: NetworkArrays, batch: ChainBatch, betas: np.ndarray) -> None:
    """Run one block Gibbs step, followed by any cluster flips, for each row of `betas`."""
    for step in range(len(betas)):
        sample_both_layers(network, batch, betas[step])
        update_hidden_input(network, batch)
        if network.flip_clusters.proposal_count:
            run_cluster_flips(network, batch, betas[step])
