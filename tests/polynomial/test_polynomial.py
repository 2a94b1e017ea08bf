import dimod
import numpy as np
import pytest
from scipy import special
from support.ising_oracles import compute_chi_square_p_value, enumerate_states
from support.polynomial_oracles import (
    compute_polynomial_energies,
    create_labs_polynomial,
    create_random_polynomial,
)

import conca
from conca.polynomial.model import convert_polynomial
from conca.polynomial.replica import Replica, SearchLayout
from conca.runtime.budget import Budget

DOMAINS = {"SPIN": (-1, 1), "BINARY": (0, 1)}
parametrize_vartypes = pytest.mark.parametrize("vartype", DOMAINS)


@parametrize_vartypes
@pytest.mark.parametrize("method", ["auto", "annealing", "tabu", "exact"])
def test_method_matches_enumeration_with_and_without_given(method, vartype):
    states = enumerate_states(13, DOMAINS[vartype])
    low_value = DOMAINS[vartype][0]
    for seed in range(2):
        polynomial = create_random_polynomial(13, 60, vartype, seed)
        energies = compute_polynomial_energies(polynomial, states)
        solution = conca.minimize(polynomial, method=method, seed=seed)
        assert solution.energy == pytest.approx(energies.min())
        assert polynomial.energy(solution.state) == pytest.approx(solution.energy)
        assert solution.optimal == (method in ("auto", "exact"))

        conditional = conca.minimize(polynomial, method=method, given={2: low_value, 9: 1}, seed=0)
        matches_given = (states[:, 2] == low_value) & (states[:, 9] == 1)
        assert conditional.energy == pytest.approx(energies[matches_given].min())
        assert (conditional.state[2], conditional.state[9]) == (low_value, 1)


@parametrize_vartypes
def test_exact_log_z_over_several_blocks_matches_a_naive_sum(vartype):
    polynomial = create_random_polynomial(17, 25, vartype, 0)
    energies = compute_polynomial_energies(polynomial, enumerate_states(17, DOMAINS[vartype]))
    log_z = conca.log_partition(polynomial, temperature=0.7)
    assert log_z.exact
    assert log_z.value == pytest.approx(special.logsumexp(-energies / 0.7), abs=1e-9)
    estimate = conca.log_partition(polynomial, temperature=0.7, method="ais", seed=0)
    assert abs(estimate.value - log_z.value) < 4 * estimate.stderr < 0.3


@parametrize_vartypes
@pytest.mark.parametrize("method", ["exact", "chains", "tempering"])
def test_samples_follow_the_boltzmann_distribution(method, vartype):
    polynomial = create_random_polynomial(6, 12, vartype, 1)
    states = enumerate_states(6, DOMAINS[vartype])
    energies = compute_polynomial_energies(polynomial, states)
    samples = conca.sample(polynomial, 8000, temperature=2.0, method=method, seed=0)
    assert compute_chi_square_p_value(samples.states, states, energies, 2.0) > 1e-4
    assert compute_chi_square_p_value(samples.states, states, energies, 2.8) < 1e-6


@parametrize_vartypes
@pytest.mark.parametrize("integer", [False, True])
def test_incremental_energy_of_a_long_tabu_search_stays_exact(vartype, integer):
    polynomial = create_random_polynomial(21, 1500, vartype, 0, integer=integer)
    term_sum = convert_polynomial(polynomial).term_sum
    layout = SearchLayout(term_sum)
    assert (layout.packed_layout is not None) == (integer and vartype == "SPIN")
    rng = np.random.default_rng(0)
    replica = Replica(layout, np.zeros(21, np.int8), rng)
    replica.run_tabu_search(Budget(rng, cost_limit=0.005))
    values = np.where(replica.best_state, 1, DOMAINS[vartype][0])[None]
    assert replica.best_energy == pytest.approx(compute_polynomial_energies(polynomial, values)[0])


def test_quartic_labs_reaches_its_known_optimum_at_any_n_jobs():
    polynomial = create_labs_polynomial(27)
    serial = conca.minimize(polynomial, stop_at=37, seed=0, n_jobs=1)
    parallel = conca.minimize(polynomial, stop_at=37, seed=0, n_jobs=3)
    assert serial.energy == 37
    assert parallel.state == serial.state


def test_states_contain_all_four_barker_sequences_of_length_13():
    solution = conca.minimize(create_labs_polynomial(13))
    assert np.count_nonzero(solution.energies == 6) == 4


def test_small_terms_survive_beside_a_huge_one():
    polynomial = create_random_polynomial(9, 20, "BINARY", 0)
    states = enumerate_states(9, (0, 1))
    energies = compute_polynomial_energies(polynomial, states)[~states[:, :5].all(axis=1)]
    polynomial[range(5)] = 1e18
    assert conca.minimize(polynomial).energy == pytest.approx(energies.min())
    assert conca.log_partition(polynomial).value == pytest.approx(special.logsumexp(-energies))


@parametrize_vartypes
@pytest.mark.parametrize(
    "terms",
    [{}, {(): 2.5}, {"a": 1, "ab": -3, (): 1}, {(("x", 1), 7, "z"): -1, (7,): 0.5}, {"abc": 0}],
    ids=["empty", "constant", "quadratic", "mixed labels", "zero"],
)
def test_degenerate_polynomial_matches_its_own_energy(terms, vartype):
    polynomial = dimod.BinaryPolynomial(terms, vartype)
    variables = list(polynomial.variables)
    states = enumerate_states(len(variables), DOMAINS[vartype])
    expected = min(
        sum(
            bias * np.prod([state[variables.index(v)] for v in term])
            for term, bias in terms.items()
        )
        for state in states
    )
    solution = conca.minimize(polynomial)
    assert solution.energy == expected
    assert conca.minimize(polynomial, given=solution.state, method="tabu").energy == expected


def test_warm_start_is_improved_and_invalid_input_is_named():
    polynomial = create_random_polynomial(60, 300, "SPIN", 0)
    start = dict.fromkeys(range(60), 1)
    solution = conca.minimize(polynomial, initial_state=start, callback=lambda *_: True, seed=0)
    assert solution.energy < polynomial.energy(start) == pytest.approx(solution.trace[0, 1])
    with pytest.raises(ValueError, match="initial_state contains 0"):
        conca.minimize(polynomial, initial_state=start | {3: 0})
    polynomial[1, 2, 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN at frozenset\(\{1, 2, 3\}\)"):
        conca.minimize(polynomial)
