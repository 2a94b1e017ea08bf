"""Samples and log Z of Ising models against exact results, and biased variants that must fail."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from support.ising_oracles import (
    compute_chi_square_p_value,
    compute_kaufman_log_z,
    compute_naive_energies,
    compute_qubo_energies,
    create_ring,
    create_spin_glass,
    create_torus,
    enumerate_states,
)

import conca
from conca import Ising
from conca.inference import mcmc
from conca.inference.tempering import ParallelTempering
from conca.ising.replicas.chains import SpinChains
from conca.ising.replicas.clusters import ClusterChainFactory

CRITICAL_TEMPERATURE = 2 / np.log(1 + np.sqrt(2))


@pytest.fixture(autouse=True)
def heat_bath_only(monkeypatch):
    """Disable cluster updates, which unfrustrated models would otherwise use."""
    monkeypatch.setattr(ClusterChainFactory, "from_graph", lambda graph, temperature: None)


@pytest.fixture
def biased_temperature(monkeypatch):
    """Make all chains run at an inverse temperature that is 8% too high."""
    advance = SpinChains.advance
    monkeypatch.setattr(SpinChains, "advance", lambda self, betas: advance(self, 1.08 * betas))


def compute_sampling_p_value(method, given=None, temperature=1.5):
    J, h = create_spin_glass(7, 2)
    states = enumerate_states(7)
    for variable, value in (given or {}).items():
        states = states[states[:, variable] == value]
    samples = conca.sample(
        Ising(J, h), 20_000, temperature=temperature, given=given, method=method, seed=0
    )
    expected_energies = compute_naive_energies(J, h, samples.states)
    np.testing.assert_allclose(samples.energies, expected_energies, atol=1e-12)
    energies = compute_naive_energies(J, h, states)
    return compute_chi_square_p_value(samples.states, states, energies, temperature)


def compute_energy_stderr(samples):
    return samples.energies.std() / np.sqrt(samples.ess)


def compute_log_z_score(spin_count, seed):
    """Return the error of the AIS estimate for a random model, in reported standard errors."""
    J, h = create_spin_glass(spin_count, seed)
    estimate = conca.log_partition(Ising(J, h), method="ais", seed=seed)
    expected = special.logsumexp(-compute_naive_energies(J, h, enumerate_states(spin_count)))
    return (estimate.value - expected) / estimate.stderr


def compute_positive_magnetization_probability(spin_count, coupling, field):
    """Return the exact P(magnetization > 0) of a Curie-Weiss ferromagnet at temperature 1."""
    magnetizations = np.arange(-spin_count, spin_count + 1, 2)
    log_multiplicities = np.log(special.comb(spin_count, (spin_count + magnetizations) // 2))
    energies = field * magnetizations - coupling * (magnetizations**2 - spin_count) / 2
    return special.softmax(log_multiplicities - energies)[magnetizations > 0].sum()


@pytest.mark.parametrize("method", ["auto", "chains", "tempering"])
@pytest.mark.parametrize("given", [None, {1: -1, 4: 1}])
def test_sample_frequencies_match_enumeration(method, given):
    assert compute_sampling_p_value(method, given) > 1e-3


@pytest.mark.usefixtures("biased_temperature")
def test_biased_temperature_fails_the_chi_square_test():
    assert compute_sampling_p_value("chains") < 1e-6


def test_biased_swap_acceptance_fails_the_chi_square_test(monkeypatch):
    compute_log_density = SpinChains.compute_log_density

    def compute_biased_log_density(self, betas):
        return 0.6 * compute_log_density(self, betas)

    monkeypatch.setattr(SpinChains, "compute_log_density", compute_biased_log_density)
    assert compute_sampling_p_value("tempering") < 1e-6


@pytest.mark.parametrize("method", ["auto", "chains"])
def test_ring_samples_match_enumeration_and_are_nearly_independent(method):
    J = create_ring(10)
    samples = conca.sample(Ising(J), 40_000, temperature=2, method=method, seed=1)
    assert abs(samples.energies.mean() + 4.629) < 4 * compute_energy_stderr(samples)
    states = enumerate_states(10)
    energies = compute_naive_energies(J, np.zeros(10), states)
    assert compute_chi_square_p_value(samples.states, states, energies, 2) > 1e-3
    assert samples.ess > 30_000
    assert samples.r_hat < 1.01


def test_auto_method_weights_the_modes_of_two_ordered_ferromagnets_correctly():
    """Neither a single flip nor a global flip reverses only one of the two ferromagnets."""
    spin_count = 24
    coupling = 0.12
    fields = [0.02, -0.03]
    J = np.kron(np.eye(2), -coupling * np.triu(np.ones((spin_count, spin_count)), 1))
    samples = conca.sample(Ising(J, np.repeat(fields, spin_count)), 3000, seed=0)
    assert samples.method == "tempering"
    for spins, field in zip(np.split(samples.states, 2, axis=1), fields, strict=True):
        expected = compute_positive_magnetization_probability(spin_count, coupling, field)
        stderr = np.sqrt(expected * (1 - expected) / samples.ess)
        assert abs((spins.sum(axis=1) > 0).mean() - expected) < 4 * stderr


def test_chains_that_do_not_mix_warn_and_report_a_low_ess(monkeypatch):
    J = np.kron(np.eye(2), -np.triu(np.ones((20, 20)), 1))
    config = replace(mcmc.MCMC_CONFIG, max_burn_in_cost=0.05, max_sampling_cost=0.05)
    monkeypatch.setattr(mcmc, "MCMC_CONFIG", config)
    with pytest.warns(conca.ConvergenceWarning, match="R-hat"):
        samples = conca.sample(Ising(J), 2000, method="chains", seed=0)
    assert samples.ess < 300


@pytest.mark.parametrize("temperature", [1.5, CRITICAL_TEMPERATURE])
def test_mean_energy_of_a_torus_matches_kaufman(temperature):
    samples = conca.sample(Ising(create_torus(16)), 2000, temperature=temperature, seed=0)
    # The mean energy is -d log Z / d beta, here by a central difference.
    beta_step = 1e-5
    lower_log_z = compute_kaufman_log_z(16, 1 / (1 / temperature - beta_step))
    upper_log_z = compute_kaufman_log_z(16, 1 / (1 / temperature + beta_step))
    expected = (lower_log_z - upper_log_z) / (2 * beta_step)
    assert abs(samples.energies.mean() - expected) < 4 * compute_energy_stderr(samples)
    positive_fraction = np.mean(samples.states.sum(axis=1) > 0)
    assert abs(positive_fraction - 0.5) < 4 * 0.5 / np.sqrt(samples.ess)


def test_samples_and_log_z_do_not_depend_on_n_jobs():
    model = Ising(*create_spin_glass(150, 0, density=0.05))
    options = {"temperature": 3, "seed": 2}
    serial = conca.sample(model, 300, n_jobs=1, **options)
    parallel = conca.sample(model, 300, n_jobs=3, **options)
    np.testing.assert_array_equal(serial.states, parallel.states)
    serial_log_z = conca.log_partition(model, n_jobs=1, **options)
    assert conca.log_partition(model, n_jobs=3, **options) == serial_log_z


@pytest.mark.parametrize("spin_count", [0, 1, 5, 18])
@pytest.mark.parametrize("temperature", [1e-3, 2.0])
def test_exact_log_z_matches_naive_enumeration(spin_count, temperature):
    J, h = create_spin_glass(spin_count, seed=spin_count)
    energies = compute_naive_energies(J, h, enumerate_states(spin_count)) + 3
    log_z = conca.log_partition(Ising(J, h, offset=3), temperature=temperature)
    assert log_z.value == pytest.approx(special.logsumexp(-energies / temperature))
    assert log_z.stderr == 0
    assert log_z.exact


@pytest.mark.parametrize("method", ["exact", "ais"])
def test_conditional_log_z_sums_over_the_states_that_match_given(method):
    Q = np.random.default_rng(0).normal(size=(8, 8))
    states = enumerate_states(8, (0, 1))
    states = states[(states[:, 0] == 0) & (states[:, 5] == 1)]
    expected = special.logsumexp(-compute_qubo_energies(Q, states))
    log_z = conca.log_partition(Ising.from_qubo(Q), given={0: 0, 5: 1}, method=method, seed=0)
    assert abs(log_z.value - expected) <= 4 * log_z.stderr + 1e-12


def test_ais_standard_errors_are_calibrated():
    model_count = 30
    z_scores = [compute_log_z_score(12, seed) for seed in range(model_count)]
    assert abs(np.mean(z_scores)) < 4 / np.sqrt(model_count)
    assert abs(np.std(z_scores) - 1) < 4 / np.sqrt(2 * model_count)


@pytest.mark.usefixtures("biased_temperature")
def test_biased_temperature_gives_a_significantly_wrong_log_z():
    assert abs(compute_log_z_score(12, seed=0)) > 6


def test_kaufman_oracle_matches_enumeration():
    energies = compute_naive_energies(create_torus(4).toarray(), np.zeros(16), enumerate_states(16))
    expected = special.logsumexp(-energies / CRITICAL_TEMPERATURE)
    assert compute_kaufman_log_z(4, CRITICAL_TEMPERATURE) == pytest.approx(expected)


def test_log_z_of_a_critical_torus_matches_kaufman():
    log_z = conca.log_partition(Ising(create_torus(16)), temperature=CRITICAL_TEMPERATURE, seed=0)
    expected = compute_kaufman_log_z(16, CRITICAL_TEMPERATURE)
    assert abs(log_z.value - expected) < 3 * log_z.stderr < 0.3
    assert not log_z.exact


@pytest.mark.parametrize("scale", [1e-20, 1e9])
def test_sampling_is_invariant_to_scaling_the_energy_and_the_temperature(scale):
    J, h = create_spin_glass(6, 1)
    model = Ising(J * scale, h * scale)
    samples = conca.sample(model, 5000, temperature=scale, method="chains", seed=0)
    states = enumerate_states(6)
    energies = compute_naive_energies(J, h, states)
    assert compute_chi_square_p_value(samples.states, states, energies, 1) > 1e-3


@pytest.mark.parametrize("method", ["auto", "chains", "tempering"])
def test_empty_and_uncoupled_models_can_be_sampled(method):
    assert conca.sample(Ising(np.zeros((0, 0))), 3, method=method).states.shape == (3, 0)
    spins = conca.sample(Ising(np.zeros((40, 40))), 500, method=method, seed=0).states
    assert abs(spins.mean()) < 4 / np.sqrt(spins.size)


def test_temperature_adaptation_equalizes_swap_rejection_rates():
    ladder_count = 8
    betas = np.linspace(0, 1, 12)
    rng = np.random.default_rng(0)
    factory = Ising(create_torus(8)).condition_on().run_warmup(1.0, "auto", rng)
    chains = factory.create_chains(ladder_count * len(betas), rng)
    tempering = ParallelTempering(chains, ladder_count, betas, rng)
    rejection_ranges = []
    for _ in range(4):
        tempering.adapt_betas()
        for _ in range(300):
            tempering.run_round(step_count=2)
        rejection_ranges.append(np.ptp(tempering.rejection_sums))
    assert rejection_ranges[-1] < rejection_ranges[0] / 3
