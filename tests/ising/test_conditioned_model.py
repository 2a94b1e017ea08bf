import pickle

import numpy as np
import pytest
from support.ising_oracles import compute_naive_energies, create_spin_glass

from conca import Ising


def decode_as_letters(spins):
    return np.where(spins > 0, "u", "d")


@pytest.mark.parametrize("device", [None, "cpu:0"])
def test_output_decoder_changes_the_states_but_not_the_energies(device):
    J, h = create_spin_glass(3, 0)
    model = Ising(J, h).condition_on({1: -1}, output_decoder=decode_as_letters)
    if device is not None:
        model = model.to_device(pytest.importorskip("torch").device(device))
    states = np.array([[1, -1, 1]], np.int8)  # two free spins and the ghost spin
    assert model.insert_fixed_values(states).tolist() == [["u", "d", "d"]]
    expected = compute_naive_energies(J, h, [[1, -1, -1]])
    np.testing.assert_allclose(model.compute_energies(states), expected)


def test_conditioned_model_survives_pickling():
    model = Ising.from_qubo({("b", "a"): -2, ("c", "c"): 1}).condition_on({"a": 1})
    restored = pickle.loads(pickle.dumps(model))
    states = np.array([[1, -1, 1]], np.int8)  # b and c in sorted order, and the ghost spin
    assert restored.insert_fixed_values(states).tolist() == [[1, 1, 0]]
    assert restored.compute_energies(states).tolist() == [-2]


def test_to_device_leaves_the_original_on_the_cpu():
    torch = pytest.importorskip("torch")
    model = Ising(*create_spin_glass(3, 0)).condition_on()
    assert "bifurcation" in model.to_device(torch.device("cpu:0")).optimizer_names
    assert "bifurcation" not in model.optimizer_names
