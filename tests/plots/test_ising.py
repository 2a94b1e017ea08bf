import numpy as np
import pytest

import conca
from conca.plots.ising import energy_trace, lattice


def test_energy_trace_ends_at_solution_energy():
    solution = conca.minimize(conca.Ising(-np.eye(4, k=1)), seed=0)
    ax = energy_trace(solution, label="chain")
    assert ax.lines[0].get_xydata()[-1].tolist() == [solution.seconds, -3]
    assert [text.get_text() for text in ax.get_legend().texts] == ["chain"]


def test_lattice_reshapes_state_in_row_major_order():
    state = [1, -1, -1, 1, 1, -1]
    assert lattice(state, (2, 3)).images[0].get_array().tolist() == [[1, 0, 0], [1, 1, 0]]
    with pytest.raises(ValueError, match=r"state has 6 variables, but shape=\(2, 2\)"):
        lattice(state)
