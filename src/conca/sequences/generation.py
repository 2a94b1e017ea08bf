"""Chains of a fitted model, and independent draws from chains that start at random sequences."""

import numpy as np

from conca.inference.annealing_path import get_steps_per_call
from conca.kernels.potts.pairs import fill_slab
from conca.potts.dense_chains import DenseChainBatch, DenseLayout
from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import track_progress
from conca.sequences.parameters import PottsParameters

#: The chains per unit of parallel work. Each batch reads all couplings once per sweep.
CHAIN_BATCH_SIZE = 256


def copy_to_layout(parameters: PottsParameters, layout: DenseLayout) -> None:
    """Replace the fields and couplings of `layout` by `parameters`."""
    layout.fields[:, : layout.state_count] = parameters.fields
    for column, slab in enumerate(layout.slabs):
        fill_slab(parameters.couplings, column, slab)


def create_random_batch(
    layout: DenseLayout, chain_count: int, rng: np.random.Generator
) -> DenseChainBatch:
    """Return chains in uniformly random states."""
    states = rng.integers(layout.state_count, size=(chain_count, layout.variable_count))
    return DenseChainBatch(states, layout.state_count, rng)


def sweep_batch(layout: DenseLayout, sweep_count: int, batch: DenseChainBatch) -> Task[np.ndarray]:
    """Advance `batch` at temperature 1, and return its states."""
    sweeps_per_call = get_steps_per_call(batch.chain_count * layout.sweep_cost)
    for start in range(0, sweep_count, sweeps_per_call):
        batch.run_sweeps(layout, np.ones((min(sweeps_per_call, sweep_count - start), 1)))
        yield start / sweep_count
    return batch.states


def draw_independent_states(
    parameters: PottsParameters,
    sample_count: int,
    sweep_count: int,
    rng: np.random.Generator,
    executor: ThreadExecutor,
) -> np.ndarray:
    """Return the final states of `sample_count` new chains after `sweep_count` sweeps."""
    layout = DenseLayout(*parameters.fields.shape)
    copy_to_layout(parameters, layout)
    starts = range(0, sample_count, CHAIN_BATCH_SIZE)
    batch_rngs = rng.spawn(len(starts))

    def run_batch(batch_index: int) -> Task[np.ndarray]:
        chain_count = min(CHAIN_BATCH_SIZE, sample_count - starts[batch_index])
        batch = create_random_batch(layout, chain_count, batch_rngs[batch_index])
        return sweep_batch(layout, sweep_count, batch)

    with track_progress("sampling") as report_progress:
        return np.concatenate(executor.run_tasks(run_batch, range(len(starts)), report_progress))
