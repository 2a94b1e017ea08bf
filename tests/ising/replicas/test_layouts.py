"""The energies that the kernels track in each storage format, against naive energies."""

import numpy as np
import pytest
from support.ising_oracles import compute_naive_energies, create_spin_glass, create_torus

from conca import Ising
from conca.ising.replicas.batch import ReplicaBatch
from conca.ising.replicas.single import SingleReplica
from conca.ising.solvers.local_search import GraphSearcher
from conca.kernels.ising.replica_batch import LANES

ALL_LANES = np.arange(LANES)


@pytest.mark.parametrize(
    ("scale", "batch_dtype", "single_dtype"),
    [(1, np.int8, np.int16), (20, np.int16, np.int16), (9000, np.float32, np.float32)],
)
@pytest.mark.parametrize("density", [0.02, 0.08])
def test_kernels_track_integer_energies_exactly(scale, density, batch_dtype, single_dtype):
    J, h = create_spin_glass(400, 0, density=density, integer=True)
    J *= scale
    J[:100] = np.sign(J[:100])
    J[0, 1:] = 1  # spin 0 is a hub
    searcher = GraphSearcher(Ising(J, h).condition_on().graph)
    assert searcher.batch_layout.dtype == batch_dtype
    assert searcher.single_layout.dtype == single_dtype

    rng = np.random.default_rng(0)
    batch = ReplicaBatch(searcher.batch_layout, rng)
    replica = SingleReplica(searcher.single_layout, rng)
    for temperature in 1e6, 3.0, 0.0:
        batch.run_sweeps(np.full(5, temperature))
        expected = compute_naive_energies(J, h, batch.get_states(ALL_LANES)[:, :-1])
        np.testing.assert_allclose(batch.compute_energies(), expected, rtol=1e-12)

        replica.run_all_sweeps(np.full(5, temperature))
        replica.run_tabu_moves(move_count=50, mean_tenure=5)
        assert replica.best_energy == compute_naive_energies(J, h, replica.get_best_state()[:-1])


def test_resampling_copies_replicas_across_batches_in_proportion_to_their_weights():
    layout = GraphSearcher(Ising(create_torus(20)).condition_on().graph).batch_layout
    batch = ReplicaBatch(layout, np.random.default_rng(0), batch_count=2)
    replica_indices = np.arange(2 * LANES)
    original_states = batch.get_states(replica_indices)
    log_weights = np.full(2 * LANES, -50.0)
    log_weights[[4, 41]] = np.log([3, 1])
    batch.resample_replicas(log_weights)
    is_copy = (batch.get_states(replica_indices)[:, None] == original_states).all(axis=2)
    assert is_copy.sum(axis=0)[[4, 41]].tolist() == [48, 16]
    assert not log_weights.any()
