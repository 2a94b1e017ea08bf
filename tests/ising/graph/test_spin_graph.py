from support.ising_oracles import create_spin_glass, create_torus

from conca import Ising


def test_torus_is_lattice_like():
    assert Ising(create_torus(20)).condition_on().graph.is_lattice_like


def test_random_graph_is_not_lattice_like():
    J = create_spin_glass(400, 0, density=0.02).J
    assert not Ising(J).condition_on().graph.is_lattice_like
