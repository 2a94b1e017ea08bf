"""The estimator contract, checked on every kind of memory."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from support.hopfield_fixtures import LETTER_GRIDS, LETTERS

import conca
from conca import DenseHopfield, Hopfield, ModernHopfield
from conca.hopfield import damage

CUES = damage(np.repeat(LETTER_GRIDS, 20, axis=0), 7, seed=0)
BINARY_FACTORIES = {
    "hebb": partial(Hopfield, "hebb"),
    "storkey": partial(Hopfield, "storkey"),
    "pseudo_inverse": Hopfield,
    "mpf": partial(Hopfield, "mpf"),
    "exponential": DenseHopfield,
    "soft exponential": partial(DenseHopfield, beta=1),
    "polynomial": partial(DenseHopfield, degree=3),
}
ALL_FACTORIES = BINARY_FACTORIES | {
    "modern": ModernHopfield,
    "attention": partial(ModernHopfield, "dot", beta=4),
}
ENCODERS = {
    "0/1": lambda spins: (spins > 0).astype(int),
    "bool": lambda spins: spins > 0,
    "int8": lambda spins: spins.astype(np.int8),
    "float32": lambda spins: spins.astype(np.float32),
    "0/255": lambda spins: (spins > 0).astype(np.uint8) * 255,
    "flat": lambda spins: spins.reshape(len(spins), 25),
    "fortran": lambda spins: np.asfortranarray(spins.reshape(len(spins), 25)),
}
parametrize_binary_memories = pytest.mark.parametrize(
    "create_memory", BINARY_FACTORIES.values(), ids=BINARY_FACTORIES
)
parametrize_all_memories = pytest.mark.parametrize(
    "create_memory", ALL_FACTORIES.values(), ids=ALL_FACTORIES
)


@parametrize_binary_memories
def test_recall_is_independent_of_encoding_and_does_not_modify_inputs(create_memory):
    reference_memory = create_memory().fit(LETTER_GRIDS.reshape(3, 25).astype(float))
    expected = reference_memory.recall(CUES.reshape(-1, 25)).reshape(CUES.shape)
    for encode_patterns in ENCODERS.values():
        patterns = encode_patterns(LETTER_GRIDS.copy())
        memory = create_memory().fit(patterns)
        assert np.array_equal(memory.patterns_, encode_patterns(LETTER_GRIDS))
        assert np.array_equal(patterns, encode_patterns(LETTER_GRIDS))
        patterns[:] = 0  # The memory must have its own copy.
        for encode_cues in ENCODERS.values():
            cues = encode_cues(CUES.copy())
            recalled = memory.recall(cues)
            assert recalled.dtype == cues.dtype
            assert np.array_equal(recalled, encode_cues(expected))
            assert np.array_equal(cues, encode_cues(CUES))


@parametrize_binary_memories
def test_grayscale_images_are_thresholded_at_midpoint(create_memory):
    contrasts = np.random.default_rng(0).integers(5, 120, LETTER_GRIDS.shape)
    images = (128 + LETTER_GRIDS * contrasts).astype(np.uint8)
    memory = create_memory().fit(images)
    assert np.array_equal(memory.recall(images), np.where(LETTER_GRIDS > 0, 255, 0))
    assert np.array_equal(memory.recall(images / 255), LETTER_GRIDS > 0)


@parametrize_all_memories
def test_output_shapes_match_input_shapes(create_memory):
    memory = create_memory().fit(LETTER_GRIDS)
    grid = LETTER_GRIDS[0]
    for cues in grid, grid.ravel(), LETTER_GRIDS[:1], LETTER_GRIDS[:0], CUES.reshape(6, 10, 5, 5):
        assert memory.recall(cues).shape == cues.shape
    assert memory.energy(CUES.reshape(6, 10, 25)).shape == (6, 10)
    assert isinstance(memory.energy(grid), float)
    assert memory.identify(LETTER_GRIDS[1])[:2] == ("recalled", 1)
    assert memory.identify(LETTER_GRIDS[:0]).pattern.shape == (0,)


@parametrize_all_memories
def test_nan_and_masked_cells_are_completed(create_memory):
    memory = create_memory().fit(LETTER_GRIDS)
    unknown_mask = np.broadcast_to(np.arange(5)[:, None] > 2, LETTER_GRIDS.shape)
    nan_cues = np.where(unknown_mask, np.nan, LETTER_GRIDS)
    for cues in nan_cues, np.ma.masked_array(LETTER_GRIDS, unknown_mask):
        np.testing.assert_allclose(memory.recall(cues), LETTER_GRIDS, atol=1e-9)
    cue = nan_cues[0]
    cue[0, 0] = -1
    assert memory.recall(cue)[0, 0] == pytest.approx(1)
    assert memory.recall(cue, hold=True)[0, 0] == -1
    assert np.array_equal(memory.trace(cue).cue, cue, equal_nan=True)


@parametrize_binary_memories
def test_zero_among_spins_marks_unknown_cell(create_memory):
    cues = LETTER_GRIDS.copy()
    cues[:, 3:] = 0
    assert np.array_equal(create_memory().fit(LETTER_GRIDS).recall(cues), LETTER_GRIDS)


@parametrize_all_memories
def test_recall_is_independent_of_thread_count_and_batch(create_memory):
    cues = np.random.default_rng(0).choice([-1, 1, np.nan], (600, 5, 5))
    serial_memory = create_memory(n_jobs=1).fit(LETTER_GRIDS)
    parallel_states = create_memory(n_jobs=2).fit(LETTER_GRIDS).recall(cues, max_steps=10)
    assert np.array_equal(serial_memory.recall(cues, max_steps=10), parallel_states)
    single_state = serial_memory.recall(cues[-1], max_steps=10)
    np.testing.assert_allclose(single_state, parallel_states[-1], atol=1e-5)


@parametrize_all_memories
def test_saving_and_pickling_preserve_results(create_memory, tmp_path):
    memory = create_memory().fit({name: grid > 0 for name, grid in LETTERS.items()})
    conca.save(memory, tmp_path / "memory.conca")
    for restored in conca.load(tmp_path / "memory.conca"), pickle.loads(pickle.dumps(memory)):
        assert repr(restored) == repr(memory)
        assert restored.names_ == ["T", "L", "X"]
        assert restored.patterns_.dtype == bool
        assert np.array_equal(restored.recall(CUES > 0), memory.recall(CUES > 0))
        assert np.array_equal(restored.energy(CUES), memory.energy(CUES))


@parametrize_all_memories
def test_unfitted_memory_raises_clear_error(create_memory):
    memory = create_memory()
    assert not hasattr(memory, "stable_")
    for method in memory.recall, memory.energy, memory.condition_on:
        with pytest.raises(ValueError, match="call fit first"):
            method(CUES)


@parametrize_all_memories
def test_invalid_input_raises_specific_error_and_preserves_fit(create_memory):
    memory = create_memory().fit(LETTER_GRIDS)
    for method, argument, message in [
        (memory.fit, [], "one or more"),
        (memory.fit, [[1, -1], [1]], "of one shape"),
        (memory.fit, [["a"]], "expected numbers"),
        (memory.fit, [[1, 1], [1, np.nan]], "pattern 1 has NaN"),
        (memory.fit, [[1, np.inf]], "infinite"),
        (memory.recall, np.ones(24), r"shape \(24,\)"),
        (memory.recall, np.full(25, np.nan), "no known cell"),
        (memory.energy, [np.nan, *np.ones(24)], "unknown cells"),
        (memory.trace, CUES, "expected one cue"),
        (partial(memory.recall, max_steps=0), CUES, "max_steps"),
        (partial(memory.recall, temperature=-1), CUES, "temperature"),
    ]:
        with pytest.raises(ValueError, match=message):
            method(argument)
    assert np.array_equal(memory.patterns_, LETTER_GRIDS)


def test_fit_with_invalid_parameter_preserves_previous_fit():
    memory = Hopfield().fit(LETTERS).set_params(rule="unknown")
    with pytest.raises(ValueError, match="rule must be one of"):
        memory.fit([[1, -1]])
    assert memory.names_ == ["T", "L", "X"]
    assert np.array_equal(memory.recall(LETTER_GRIDS), LETTER_GRIDS)


@parametrize_binary_memories
def test_binary_memory_rejects_non_binary_values_and_transposed_cues(create_memory):
    for patterns in [[0, 1, 2]], [[-1, 0, 1]], np.random.default_rng(0).random((3, 25)):
        with pytest.raises(ValueError, match="more than two values"):
            create_memory().fit(patterns)
    with pytest.raises(ValueError, match="cues has values from -7 to 7"):
        create_memory().fit(LETTER_GRIDS).recall(7 * LETTER_GRIDS)
    with pytest.raises(ValueError, match=r"cues has shape \(6, 4\)"):
        create_memory().fit(np.ones((1, 4, 6))).recall(np.ones((6, 4)))


def test_scikit_learn_clones_memory():
    assert repr(clone(DenseHopfield(degree=4).fit(LETTER_GRIDS))) == repr(DenseHopfield(degree=4))


def test_import_does_not_load_heavy_libraries():
    script = "import sys, conca.hopfield; print({'sklearn', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
