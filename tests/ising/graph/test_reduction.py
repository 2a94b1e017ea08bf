import math

import numpy as np
import pytest
from support.ising_oracles import compute_naive_energies, create_spin_glass, enumerate_states

from conca import Ising
from conca.ising.graph.reduction import reduce_graph
from conca.runtime.budget import Budget


@pytest.mark.parametrize("seed", range(12))
def test_reduction_preserves_the_minimum_and_all_expanded_energies(seed):
    J, h = create_spin_glass(13, seed, density=0.3, integer=seed % 2 == 1, fields=seed % 3 == 0)
    budget = Budget(np.random.default_rng(0), math.inf)
    reduction = reduce_graph(Ising(J, h).condition_on().graph, budget)
    assert reduction.graph.spin_count < 13

    spins = enumerate_states(reduction.graph.spin_count)
    states = np.column_stack([spins, np.ones(len(spins))]).astype(np.int8)
    expected = compute_naive_energies(J, h, reduction.expand_states(states)[:, :-1])
    np.testing.assert_allclose(reduction.graph.compute_energies(states), expected, atol=1e-12)
    assert expected.min() == pytest.approx(compute_naive_energies(J, h, enumerate_states(13)).min())
