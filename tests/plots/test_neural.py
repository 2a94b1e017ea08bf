import numpy as np
import pytest

pytest.importorskip("torch")

from conca.neural import EBM, Energy
from conca.plots.neural import landscape


def compute_double_well_energy(states):
    return ((states**2 - 1) ** 2).sum(1)


def test_landscape_shows_points_and_monotone_descents():
    rng = np.random.default_rng(0)
    rows = 2 * rng.choice([-1, 1], (400, 2)) + 0.15 * rng.normal(size=(400, 2))
    model = EBM(n_steps=20, batch_size=32, random_state=0).fit(rows)
    ax = landscape(model, data=rows, samples=rows[:9], descents=3, annealings=2)
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert labels == ["data", "samples", "annealing", "descent"]
    assert len(ax.lines) == 5
    for descent in ax.lines[2:]:
        energies = model.energy(descent.get_xydata())
        assert (np.diff(energies) <= 1e-4).all()
        assert energies[-1] < energies[0]


def test_descents_over_one_free_variable_end_at_minima():
    ax = landscape(Energy(compute_double_well_energy, 2), given={1: 1.0}, descents=2)
    end_points = [abs(descent.get_xdata()[-1]) for descent in ax.lines[1:]]
    np.testing.assert_allclose(end_points, [1, 1], atol=0.01)


def test_landscape_rejects_three_free_variables():
    with pytest.raises(ValueError, match=r"3 free variables, expected 1 or 2.*given="):
        landscape(Energy(compute_double_well_energy, 3))


def test_landscape_rejects_decreasing_limits():
    with pytest.raises(ValueError, match=r"limits is \[\[2.0, -2.0\]\]"):
        landscape(Energy(compute_double_well_energy, 1), limits=(2, -2))
