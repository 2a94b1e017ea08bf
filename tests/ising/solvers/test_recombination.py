import math

import numpy as np
from support.ising_oracles import create_torus

from conca import Ising
from conca.ising.solvers.local_search import GraphSearcher
from conca.ising.solvers.recombination import recombine_states
from conca.runtime.budget import Budget


def test_recombination_removes_the_disjoint_defects_of_both_parents():
    graph = Ising(create_torus(20)).condition_on().graph
    parents = np.ones((2, 401), np.int8)
    parents[0, [21, 22, 41]] = -1
    parents[1, [210, 211, 230, 231]] = -1
    budget = Budget(np.random.default_rng(0), math.inf)
    child = recombine_states(GraphSearcher(graph), parents, budget)
    assert graph.compute_energies(child[None]) == -800
