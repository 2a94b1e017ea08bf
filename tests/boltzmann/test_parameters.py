"""Validation of `RBMParameters`."""

import numpy as np
import pytest
from support.boltzmann_oracles import create_random_rbm


@pytest.mark.parametrize("flip_clusters", [[(0, 9)], [(0, -1)], [(0, 0)], [(0.5, 3)], [0, 3]])
def test_flip_clusters_must_be_pairs_of_labels_and_binary_units(flip_clusters):
    with pytest.raises(ValueError, match="flip_clusters"):
        create_random_rbm([3, 1], 2, seed=0).replace_arrays(flip_clusters=flip_clusters)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weights": np.zeros((2, 2))}, r"weights has shape \(2, 2\), expected \(3, 2\)"),
        ({"visible_bias": [0, np.inf, 0]}, "visible_bias contains inf"),
        ({"precision": [-2, 1, 1]}, r"precision\[0\] is -2"),
        ({"couplings": np.diag([0, 3], k=1)}, r"couplings\[1, 2\] is 3"),
        ({"couplings": 1 - np.eye(3)}, r"couplings\[0, 1\] is 1"),
    ],
)
def test_invalid_arrays_are_reported_with_name_and_value(arrays, message):
    with pytest.raises(ValueError, match=message):
        create_random_rbm([0, 1, 1], 2, seed=0).replace_arrays(**arrays)
