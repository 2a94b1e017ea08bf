"""`Samples.to_arviz` for each layout of draws."""

import numpy as np
import pytest

import conca


def test_to_arviz_groups_interleaved_rows_by_chain():
    values = np.arange(14.0)
    samples = conca.Samples(np.stack([values, -values], 1), values, 14, 1, "chains", n_chains=4)
    tree = samples.to_arviz()
    expected = [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]
    assert tree.posterior["state"].dims[:2] == ("chain", "draw")
    assert tree.posterior["state"].values[..., 0].tolist() == expected
    assert tree.sample_stats["model_energy"].values.tolist() == expected


def test_to_arviz_labels_named_variables_of_exact_draws():
    samples = conca.sample(conca.Ising.from_qubo({("a", ("b", 1)): -1.0}), 400, seed=0)
    states = samples.to_arviz().posterior["state"]
    assert states.shape == (4, 100, 2)
    assert states["variable"].values.tolist() == list(samples.variables)


@pytest.mark.parametrize(("sample_count", "expected_shape"), [(1, (1, 1)), (9, (4, 2))])
def test_to_arviz_accepts_tensors_with_one_draw_per_chain(sample_count, expected_shape):
    torch = pytest.importorskip("torch")
    states = torch.zeros(sample_count, 3, 2, dtype=torch.bfloat16)
    samples = conca.Samples(states, np.zeros(sample_count), 1, 1, "chains", n_chains=32)
    assert samples.to_arviz().posterior["state"].shape == (*expected_shape, 3, 2)
