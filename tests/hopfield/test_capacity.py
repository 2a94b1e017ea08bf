import numpy as np
from support.hopfield_fixtures import LETTER_GRIDS, LETTERS

from conca import Hopfield
from conca.hopfield import capacity_curve, damage


def test_damage_inverts_exactly_the_requested_cell_count():
    for patterns in LETTERS, LETTER_GRIDS:
        assert (damage(patterns, 6, seed=0) != LETTER_GRIDS).sum(axis=(1, 2)).tolist() == [6, 6, 6]
    assert damage(LETTER_GRIDS[0].ravel(), 6, seed=0).shape == (25,)


def test_hebbian_recall_rates_on_25_neurons_match_published_values():
    rates = capacity_curve(Hopfield("hebb"), 25, [3, 4, 5, 6], flips=6, trials=250, seed=0)
    # Cues of one network are correlated, so each network counts as about two independent trials.
    assert np.abs(rates - [0.88, 0.72, 0.54, 0.36]).max() < 3 * np.sqrt(0.25 / 500)


def test_hebbian_recall_fails_above_critical_load():
    subcritical_rate, supercritical_rate = capacity_curve(
        Hopfield("hebb"), 2000, [240, 380], tolerance=0.05, trials=1, seed=0
    )
    assert subcritical_rate > 0.95
    assert supercritical_rate < 0.1
