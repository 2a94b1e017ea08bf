import dimod
import numpy as np
import pytest
from scipy import sparse
from support.ising_oracles import (
    compute_naive_energies,
    compute_qubo_energies,
    create_spin_glass,
    enumerate_states,
)

import conca
from conca import Ising


@pytest.mark.parametrize(
    "convert_matrix", [np.asarray, sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist]
)
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_each_coupling_counts_once_in_any_matrix_form(convert_matrix, is_symmetric):
    J, h = create_spin_glass(7, 0)
    model = Ising(convert_matrix(J + J.T if is_symmetric else J), h, offset=2.5)
    states = enumerate_states(7)
    expected = compute_naive_energies(J, h, states) + 2.5
    np.testing.assert_allclose(model.energy(states), expected, atol=1e-12)
    assert model.energy(states[3]) == pytest.approx(expected[3])
    np.testing.assert_array_equal(model.J.toarray(), J)
    np.testing.assert_array_equal(model.h, h)


@pytest.mark.parametrize("seed", range(5))
def test_qubo_and_its_spin_form_have_the_quadratic_form_as_energy(seed):
    Q = np.random.default_rng(seed).normal(size=(6, 6))
    model = Ising.from_qubo(Q)
    states = enumerate_states(6, (0, 1))
    expected = compute_qubo_energies(Q, states)
    np.testing.assert_allclose(model.energy(states), expected, atol=1e-12)
    spin_model = Ising(model.J, model.h, model.offset)
    np.testing.assert_allclose(spin_model.energy(2 * states - 1), expected, atol=1e-12)


def test_maxcut_energy_is_the_negative_cut_weight():
    assert Ising.from_maxcut([[0, 2, 3], [2, 0, 5], [3, 5, 0]]).energy([1, -1, 1]) == -7
    labeled_model = Ising.from_maxcut({("a", "b"): 2, ("b", "c"): 5, ("c", "c"): 9})
    assert labeled_model.energy({"a": 1, "b": -1, "c": -1}) == -2


@pytest.mark.parametrize(
    ("make_invalid_call", "message"),
    [
        (lambda: Ising([[0, 1], [2, 0]]), "transpose by up to 1: .*from_qubo"),
        (lambda: Ising([[0, 0], [2, 0]]), "transpose by up to 2: .*from_qubo"),
        (lambda: Ising([[1, 1], [1, 0]]), r"diagonal at \(0, 0\).*from_qubo"),
        (lambda: Ising([[0, np.nan], [0, 0]]), r"J is NaN at \(0, 1\)"),
        (lambda: Ising(np.zeros((2, 2)), [0, np.inf]), "h is infinite at 1"),
        (lambda: Ising(np.zeros((2, 2)), [0, 1, 2]), r"h has shape \(3,\)"),
        (lambda: Ising(np.zeros((2, 2)), offset=np.nan), "offset"),
        (lambda: Ising(np.zeros((2, 3))), r"J has shape \(2, 3\).*square"),
        (lambda: Ising([[0, 1j], [0, 0]]), "real numbers.*complex128"),
        (lambda: Ising([[0, 1], [0]]), "equal length"),
        (lambda: Ising(sparse.coo_array((10**8, 10**8))), "100,000,000 variables, above the limit"),
        (lambda: Ising.from_qubo([[1e308, 1e308], [0, 0]]), "at most 1e"),
        (lambda: Ising.from_qubo({"x": 1}), "key 'x', expected pairs"),
        (lambda: Ising.from_bqm(dimod.BQM({"a": np.nan}, {}, 0, "SPIN")), "NaN at 'a'"),
        (lambda: Ising(np.zeros((2, 2))).energy([0, 1]), "contains 0.*-1 or 1"),
        (lambda: Ising(np.zeros((2, 2))).energy([1, 1, 1]), r"states has shape \(3,\)"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(make_invalid_call, message):
    with pytest.raises(ValueError, match=message):
        make_invalid_call()


def test_asymmetry_within_rounding_error_is_accepted():
    J = np.array([[0, 0.1 + 0.2], [0.3, 0]])
    assert Ising(J).energy([1, 1]) == pytest.approx(0.3)


def test_input_arrays_are_neither_modified_nor_aliased():
    J, h = create_spin_glass(20, 1)
    given = np.where(np.arange(20) < 3, 1.0, np.nan)
    inputs = [J, h, given]
    copies = [array.copy() for array in inputs]
    model = Ising(J, h)
    solution = conca.minimize(model, given=given, seed=0)
    for array, copy in zip(inputs, copies, strict=True):
        np.testing.assert_array_equal(array, copy)
    J.fill(0)
    h.fill(0)
    assert model.energy(solution.state) == solution.energy


def test_save_and_load_preserve_labels_and_domain(tmp_path):
    model = Ising.from_qubo({(("x", 1), np.int64(3)): -2.5, ("y", "y"): 1}, offset=4)
    conca.save(model, tmp_path / "model")
    loaded = conca.load(tmp_path / "model")
    assert loaded.variables == (("x", 1), 3, "y")
    states = enumerate_states(3, (0, 1))
    np.testing.assert_array_equal(loaded.energy(states), model.energy(states))
