import numpy as np
import pytest
from PIL import Image
from support.hopfield_fixtures import LETTER_GRIDS, LETTERS, ignore_unstable_patterns

from conca import Hopfield, ModernHopfield
from conca.hopfield import LOOK_ALIKES, damage, letters
from conca.plots import hopfield as plots


@pytest.fixture
def trace():
    return Hopfield().fit(LETTERS).trace(damage(LETTER_GRIDS, 3, seed=0)[0])


def test_recall_plots_final_state_and_energies(trace):
    _, state_ax, energy_ax = plots.recall(trace).axes
    assert np.array_equal(state_ax.images[0].get_array(), LETTER_GRIDS[0])
    assert np.array_equal(energy_ax.lines[0].get_ydata(), trace.energies)


def test_animation_has_one_frame_per_state(trace, tmp_path):
    plots.save_recall(trace, tmp_path / "recall.gif")
    with Image.open(tmp_path / "recall.gif") as animation:
        assert animation.n_frames == len(trace.states) == 4


@ignore_unstable_patterns
def test_patterns_are_titled_and_labeled_if_unstable():
    axes = plots.patterns(ModernHopfield().fit(LETTERS)).axes
    assert [ax.get_title() for ax in axes] == ["T", "L", "X"]
    assert {ax.get_xlabel() for ax in axes} == {""}
    axes = plots.patterns(Hopfield("hebb").fit(letters(LOOK_ALIKES))).axes
    assert {ax.get_xlabel() for ax in axes} == {"not stable"}


def test_capacity_plots_one_curve_per_rule():
    curves = plots.capacity(n_neurons=32, loads=[0.1, 0.8, 1.1], trials=1, seed=0).lines
    recalled_load_counts = {curve.get_label(): (curve.get_ydata() > 0.9).sum() for curve in curves}
    assert recalled_load_counts == {"hebb": 1, "storkey": 1, "pseudo_inverse": 2, "mpf": 3}
