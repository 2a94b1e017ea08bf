import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from support.hopfield_fixtures import draw_normal, ignore_unstable_patterns

from conca import ModernHopfield
from conca.hopfield import UnstablePatternWarning, attention


def compute_reference_energies(states, patterns, similarity, beta):
    if similarity == "dot":
        similarities = states @ patterns.T
        norm_terms = (states**2).sum(axis=1) / 2
    else:
        similarities = -cdist(states, patterns, "sqeuclidean") / 2
        norm_terms = 0
    if beta is None:
        return norm_terms - similarities.max(axis=1)
    return norm_terms - logsumexp(beta * similarities, axis=1) / beta


@ignore_unstable_patterns
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("beta", [0.25, 20.0])
def test_one_dot_product_update_equals_torch_attention(dtype, tolerance, beta):
    torch = pytest.importorskip("torch")
    patterns = draw_normal((5000, 16), seed=0).astype(dtype)
    cues = draw_normal((300, 16), seed=1).astype(dtype)
    keys = torch.tensor(patterns)
    expected = torch.nn.functional.scaled_dot_product_attention(
        torch.tensor(cues), keys, keys, scale=beta
    )
    actual = ModernHopfield("dot", beta).fit(patterns).recall(cues, max_steps=1)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected.numpy(), atol=tolerance * max(1, beta))


@ignore_unstable_patterns
def test_unknown_cells_are_initialized_by_attention_over_known_cells():
    patterns = draw_normal((50, 6), seed=0) + 3
    known_values = draw_normal(4, seed=1) + 3
    weights = softmax(-0.7 / 2 * ((patterns[:, :4] - known_values) ** 2).sum(axis=1))
    trace = ModernHopfield(beta=0.7).fit(patterns).trace([*known_values, np.nan, np.nan])
    np.testing.assert_allclose(trace.states[0], [*known_values, *(weights @ patterns[:, 4:])])


@ignore_unstable_patterns
@pytest.mark.parametrize("similarity", ["distance", "dot"])
@pytest.mark.parametrize("beta", [0.1, 1.0, 8.0, None])
def test_updates_never_increase_energy(similarity, beta):
    patterns = draw_normal((30, 5), seed=0) + 1
    memory = ModernHopfield(similarity, beta).fit(patterns)
    for index, cue in enumerate(2 * draw_normal((8, 5), seed=1)):
        cue[: index % 3] = np.nan
        trace = memory.trace(cue)
        expected = compute_reference_energies(trace.states, patterns, similarity, beta)
        np.testing.assert_allclose(trace.energies, expected, atol=1e-10)
        assert np.diff(trace.energies).max() < 1e-12
        assert trace.settled


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1e20, 0), (5, 1000)])
def test_default_recall_is_invariant_to_scale_and_offset(scale, offset):
    vectors = draw_normal((3000, 24), seed=0) * np.exp(draw_normal((3000, 1), seed=1))
    # A float32 matrix product cannot distinguish the members of these near-duplicate pairs.
    vectors[1::2] = vectors[::2] + 1e-3 * draw_normal((1500, 24), seed=2)
    noisy_vectors = vectors[:300] + 1e-4 * draw_normal((300, 24), seed=3)
    patterns = (offset + scale * vectors).astype(np.float32)
    cues = (offset + scale * noisy_vectors).astype(np.float32)
    memory = ModernHopfield().fit(patterns)
    assert np.array_equal(memory.recall(cues), patterns[:300])
    cues[draw_normal((300, 24), seed=4) > 0.5] = np.nan
    assert np.array_equal(memory.recall(cues), patterns[:300])


def test_equidistant_patterns_resolve_to_lowest_index():
    memory = ModernHopfield().fit([[1.0, 2, 3], [1, 2, 9], [1, 2, -4]])
    assert memory.recall([1, 2, np.nan]).tolist() == [1, 2, 3]
    assert memory.recall([1, 2, 6]).tolist() == [1, 2, 3]


def test_large_norms_dominate_only_under_dot_product():
    patterns = np.array([[1.0, 0.1], [5, 0], [0, 5]])
    assert np.array_equal(ModernHopfield().fit(patterns).recall(patterns), patterns)
    with pytest.warns(UnstablePatternWarning, match=r"1 of 3 .* \(0\): patterns with a larger"):
        assert ModernHopfield("dot").fit(patterns).trace(patterns[0]).pattern == 1


def test_merged_patterns_are_reported_as_unstable_and_spurious():
    with pytest.warns(UnstablePatternWarning, match="2 of 3"):
        memory = ModernHopfield(beta=0.1).fit([[0.0], [4], [40]])
    matches = memory.identify(memory.recall([[1.0], [35]]))
    assert matches.outcome.tolist() == ["spurious", "recalled"]


@ignore_unstable_patterns
@pytest.mark.parametrize("beta", [None, 0.3])
def test_recall_does_not_allocate_full_similarity_matrix(beta):
    patterns = draw_normal((30_000, 8), seed=0).astype(np.float32)
    memory = ModernHopfield(beta=beta, n_jobs=1).fit(patterns)
    tracemalloc.start()
    memory.recall(draw_normal((1000, 8), seed=1), max_steps=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    full_matrix_bytes = 30_000 * 1000 * 4
    assert peak_bytes < full_matrix_bytes / 10


def test_masked_digits_are_completed_exactly(data):
    digits = np.load(data / "mnist" / "mnist.npz")["x_test"]
    cues = np.ma.masked_array(digits[:500].copy())
    cues[:, 14:] = np.ma.masked
    recalled = ModernHopfield().fit(digits).recall(cues)
    assert recalled.dtype == np.uint8
    assert np.array_equal(recalled, digits[:500])


@ignore_unstable_patterns
@pytest.mark.parametrize("beta", [0.05, 3.0, 30.0])
def test_tiled_softmax_skips_only_negligible_weights(monkeypatch, beta):
    # With several groups of small tiles, the running maximum rises after some are accumulated.
    small_tiles = attention.TilingConfig(scores_per_tile=40 * 45, max_buffered_tiles=4)
    monkeypatch.setattr(attention, "TILING_CONFIG", small_tiles)
    patterns = draw_normal((1000, 8), seed=0)
    cues = draw_normal((40, 8), seed=1)
    memory = ModernHopfield("dot", beta).fit(patterns)
    expected_states = softmax(beta * cues @ patterns.T, axis=1) @ patterns
    states = memory.recall(cues, max_steps=1)
    np.testing.assert_allclose(states, expected_states, rtol=0, atol=1e-12)
    expected_energies = compute_reference_energies(cues, patterns, "dot", beta)
    np.testing.assert_allclose(memory.energy(cues), expected_energies, rtol=0, atol=1e-12)


def test_cue_that_knows_only_constant_cells_gets_the_mean_pattern():
    patterns = np.array([[5.0, 0, 2], [5, 4, 6]])
    state = ModernHopfield(beta=1).fit(patterns).trace([7, np.nan, np.nan]).states[0]
    np.testing.assert_allclose(state, [7, 2, 4])
