"""`minimize`, `sample` and `log_partition` on a table model, against enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import conca


@pytest.fixture(scope="module")
def small_table(customer_table):
    return customer_table[["plan", "streaming", "leaves"]][:300]


@pytest.fixture(scope="module")
def small_model(small_table):
    return conca.TableModel(random_state=0).fit(small_table)


@pytest.fixture(params=[None, {"leaves": "yes"}], ids=["unconditional", "conditional"])
def given(request):
    return request.param


@pytest.fixture
def all_rows(small_table, given):
    """Every combination of levels that agrees with `given`."""
    levels = [cells.unique() for _, cells in small_table.items()]
    rows = pd.DataFrame(itertools.product(*levels), columns=small_table.columns)
    return rows if given is None else rows[rows["leaves"] == "Yes"]


def test_minimize_matches_enumeration(small_model, given, all_rows):
    expected_state = all_rows.iloc[small_model.energy(all_rows).argmin()].to_dict()
    assert conca.minimize(small_model, given=given, seed=0).state == expected_state


def test_log_partition_matches_enumeration(small_model, given, all_rows):
    energies = small_model.energy(all_rows)
    exact = conca.log_partition(small_model, given=given)
    assert exact.value == pytest.approx(logsumexp(-energies))
    estimate = conca.log_partition(small_model, given=given, method="ais", temperature=2, seed=0)
    assert abs(estimate.value - logsumexp(-energies / 2)) < 4 * estimate.stderr


@pytest.mark.parametrize("method", ["exact", "chains"])
def test_sample_frequencies_match_enumeration(small_model, given, all_rows, method):
    energies = small_model.energy(all_rows)
    samples = conca.sample(small_model, 1500, given=given, method=method, temperature=3, seed=0)
    np.testing.assert_allclose(small_model.energy(samples.states), samples.energies)
    frequencies = [(samples.states == row).all(axis=1).mean() for row in all_rows.to_numpy()]

    def compute_max_z_score(temperature):
        probabilities = softmax(-energies / temperature)
        standard_errors = np.sqrt((probabilities + 1e-3) / samples.ess)
        return np.max(np.abs(frequencies - probabilities) / standard_errors)

    assert compute_max_z_score(temperature=3) < 4 < compute_max_z_score(temperature=1.7)


def test_annealing_reaches_a_lower_energy_than_every_training_row(customer_model, customer_table):
    solution = conca.minimize(customer_model, time_limit=0.5, seed=0, n_jobs=1)
    assert solution.energy == pytest.approx(customer_model.energy(solution.state))
    assert solution.energy <= customer_model.energy(customer_table.dropna()).min()
