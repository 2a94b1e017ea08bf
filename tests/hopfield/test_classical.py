import itertools
import pickle

import numpy as np
import pytest
from scipy.special import softmax
from support.hopfield_fixtures import LETTER_GRIDS, draw_spins, ignore_unstable_patterns

import conca
from conca import Hopfield
from conca.hopfield import LOOK_ALIKES, UNLIKE, UnstablePatternWarning, damage, letters
from conca.io.model_file import write_model


def enumerate_spins(neuron_count):
    return np.array(list(itertools.product([-1, 1], repeat=neuron_count)))


def compute_reference_energies(memory, states):
    return -(states @ memory.weights_ * states).sum(axis=1) / 2 - states @ memory.bias_


@ignore_unstable_patterns
@pytest.mark.parametrize("rule", ["hebb", "storkey", "pseudo_inverse", "mpf"])
# These shapes select the float64 matrix, the float32 matrix and the factored layout.
@pytest.mark.parametrize(
    ("pattern_count", "neuron_count"), [(6, 25), (20, 16), (70, 520), (4, 600)]
)
def test_recall_descends_to_fixed_point(rule, pattern_count, neuron_count):
    memory = Hopfield(rule, random_state=1).fit(draw_spins((pattern_count, neuron_count), seed=0))
    cues = draw_spins((8, neuron_count), seed=1)
    recalled = memory.recall(cues)
    alignments = recalled * (recalled @ memory.weights_ + memory.bias_)
    assert alignments.min() > -1e-4 * np.abs(memory.weights_).max() - 1e-12
    for cue, final_state in zip(cues[:3], recalled[:3], strict=True):
        trace = memory.trace(cue)
        expected_energies = compute_reference_energies(memory, trace.states)
        np.testing.assert_allclose(trace.energies, expected_energies, atol=1e-8)
        assert (np.diff(expected_energies) < 0).all()
        assert trace.settled
        assert np.array_equal(trace.states[[0, -1]], [cue, final_state])


@ignore_unstable_patterns
@pytest.mark.parametrize("synchronous", [False, True])
def test_zero_field_leaves_neuron_unchanged(synchronous):
    patterns = draw_spins((4, 13), seed=2)
    states = enumerate_spins(13)
    integer_weights = patterns.T @ patterns - 4 * np.eye(13, dtype=int)
    min_alignments = (states * (states @ integer_weights)).min(axis=1)
    assert (min_alignments == 0).sum() > 4
    updated = Hopfield("hebb").fit(patterns).recall(states, synchronous=synchronous, max_steps=1)
    assert np.array_equal((updated == states).all(axis=1), min_alignments >= 0)


@ignore_unstable_patterns
def test_hebbian_fields_beyond_int16_range_do_not_overflow():
    patterns = draw_spins((3, 40), seed=3)
    memory = Hopfield("hebb").fit(np.repeat(patterns, 1500, axis=0))
    assert np.array_equal(memory.recall(damage(patterns, 4, seed=0)), patterns)


def test_synchronous_cycles_are_detected():
    memory = Hopfield("hebb").fit([1, 1, -1, -1])
    trace = memory.trace([1, 1, 1, 1], synchronous=True)
    assert trace.outcome == "cycle"
    assert not trace.settled
    assert trace.states[:, 0].tolist() == [1, -1, 1]
    with pytest.warns(conca.ConvergenceWarning, match="1 of 2 cues alternate") as records:
        memory.recall([[1, 1, 1, 1], [1, 1, -1, 1]], synchronous=True)
    assert records[0].filename == __file__
    assert memory.trace([1, 1, 1, 1]).outcome in ("recalled", "inverted")


@ignore_unstable_patterns
@pytest.mark.parametrize("rule", ["hebb", "mpf"])
def test_glauber_dynamics_converge_to_boltzmann_distribution(rule):
    cue_count = 20_000
    memory = Hopfield(rule, random_state=0).fit(draw_spins((3, 6), seed=4))
    temperature = 3 * np.abs(memory.weights_).max()
    energies = compute_reference_energies(memory, enumerate_spins(6))
    final_states = memory.recall(np.ones((cue_count, 6)), temperature=temperature, max_steps=40)
    counts = np.bincount((final_states > 0) @ 2 ** np.arange(5, -1, -1), minlength=64)

    def compute_chi_square(temperature):
        expected_counts = cue_count * softmax(-energies / temperature)
        return ((counts - expected_counts) ** 2 / expected_counts).sum()

    threshold = 63 + 4 * np.sqrt(2 * 63)
    assert compute_chi_square(temperature) < threshold < compute_chi_square(1.3 * temperature)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_random_state_determines_order_and_noise(temperature):
    cues = draw_spins((300, 25), seed=0)

    def recall_cues(random_state, n_jobs):
        memory = Hopfield(random_state=random_state, n_jobs=n_jobs).fit(LETTER_GRIDS)
        return memory.recall(cues, temperature=temperature)

    expected = recall_cues(random_state=1, n_jobs=1)
    assert np.array_equal(recall_cues(random_state=1, n_jobs=2), expected)
    assert not np.array_equal(recall_cues(random_state=2, n_jobs=1), expected)


def test_warning_names_unstable_patterns_and_sufficient_rule():
    assert Hopfield("hebb").fit(letters(UNLIKE)).stable_.all()
    with pytest.warns(UnstablePatternWarning) as records:
        memory = Hopfield("hebb").fit(letters(LOOK_ALIKES))
    (record,) = records
    assert record.filename == __file__
    for warning in record.message, pickle.loads(pickle.dumps(record.message)):
        assert str(warning) == (
            "5 of 5 patterns are not stable (E, F, H, P, R): rule='pseudo_inverse' makes them all "
            "stable"
        )
    assert not memory.stable_.any()
    assert memory.set_params(rule="pseudo_inverse").fit(letters(LOOK_ALIKES)).stable_.all()


def test_no_pattern_is_stable_under_zero_weights():
    with pytest.warns(UnstablePatternWarning, match="rule='mpf'"):
        memory = Hopfield().fit(draw_spins((40, 32), seed=6))
    assert not memory.stable_.any()
    assert not memory.weights_.any()


def test_identify_distinguishes_recalled_inverted_and_spurious_states():
    memory = Hopfield("hebb").fit(letters(UNLIKE))
    patterns = memory.patterns_
    mixture_state = np.sign(patterns.sum(axis=0))
    matches = memory.identify(memory.recall([patterns[1], -patterns[2], mixture_state]))
    assert matches.outcome.tolist() == ["recalled", "inverted", "spurious"]
    assert matches.pattern[:2].tolist() == [1, 2]
    assert matches.distance[2] == (mixture_state != patterns).sum(axis=(1, 2)).min()
    assert memory.trace(-patterns[2]).summary == "inverted X"


def test_large_images_are_recalled_without_weight_matrix():
    patterns = draw_spins((4, 300, 300), seed=7)
    memory = Hopfield().fit(patterns)
    assert np.array_equal(memory.recall(damage(patterns, 25_000, seed=0)), patterns)
    with pytest.raises(ValueError, match="above the limit of 10,000"):
        conca.minimize(memory)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.zeros((20, 20)), r"weights has shape \(20, 20\), expected \(25, 25\)"),
        (np.full((25, 25), np.nan), "weights contains NaN"),
        (np.tri(25), "weights is not symmetric"),
    ],
)
def test_load_rejects_invalid_weights(tmp_path, weights, message):
    saved = Hopfield("mpf").fit(LETTER_GRIDS).to_saved()
    saved.arrays["weights"] = weights
    write_model(tmp_path / "corrupt.conca", "Hopfield", saved)
    with pytest.raises(ValueError, match=message):
        conca.load(tmp_path / "corrupt.conca")
