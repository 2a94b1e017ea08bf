"""Online training by `partial_fit`."""

import tracemalloc

import numpy as np
import pytest
from support.boltzmann_oracles import generate_clusters

from conca import RBM


def test_partial_fit_approaches_the_true_log_likelihood():
    data = generate_clusters(3000, 12, seed=0, noise=0.15)
    model = RBM(8, random_state=0)
    for chunk in np.split(data.rows[:2000], 8) * 40:
        model.partial_fit(chunk)
    assert model.score(data.rows[2000:]) > data.log_likelihoods[2000:].mean() - 0.15


def test_partial_fit_memory_does_not_grow_with_the_stream():
    rows = generate_clusters(1000, 50, seed=0).rows
    model = RBM(16, random_state=0).partial_fit(rows)
    allocated_bytes = []
    tracemalloc.start()
    for _ in range(40):
        model.partial_fit(rows.copy())
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[5] < rows.nbytes / 4


def test_partial_fit_continues_from_edited_weights():
    rows = generate_clusters(100, 12, seed=0).rows
    model = RBM(4, random_state=0).partial_fit(rows)
    model.components_[0, 0] = 5.0
    assert model.partial_fit(rows).components_[0, 0] == pytest.approx(5, abs=0.2)
