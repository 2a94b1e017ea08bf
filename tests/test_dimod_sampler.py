import unittest

import dimod
import dimod.testing
import numpy as np
import pytest
from support.ising_oracles import (
    compute_chi_square_p_value,
    compute_naive_energies,
    create_ring,
    create_spin_glass,
    enumerate_states,
)

from conca import DimodSampler


@dimod.testing.load_sampler_bqm_tests(DimodSampler)
class TestDimodConformance(unittest.TestCase):
    def test_sampler_implements_the_dimod_api(self):
        dimod.testing.assert_sampler_api(DimodSampler())


def create_bqm(J, h=None, vartype="SPIN"):
    bqm = dimod.BQM(np.zeros(len(J)) if h is None else h, J, 0, "SPIN")
    return bqm.change_vartype(vartype, inplace=False)


@pytest.mark.parametrize("num_reads", [5, 500])
def test_nearly_every_read_finds_the_ground_state_of_a_ring(num_reads):
    sample_set = DimodSampler().sample(create_bqm(create_ring(30)), num_reads=num_reads, seed=0)
    assert len(sample_set) == num_reads
    assert np.mean(sample_set.record.energy == -30) > 0.97


@pytest.mark.parametrize("density", [0.02, 1.0])
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_reads_have_correct_energies_and_do_not_depend_on_n_jobs(density, vartype):
    bqm = create_bqm(*create_spin_glass(200, 0, density=density), vartype)
    options = {"num_reads": 70, "num_sweeps": 300, "seed": 3}
    serial = DimodSampler().sample(bqm, n_jobs=1, **options)
    parallel = DimodSampler().sample(bqm, n_jobs=3, **options)
    dimod.testing.assert_sampleset_energies(serial, bqm)
    np.testing.assert_array_equal(serial.record.sample, parallel.record.sample)
    assert serial.vartype is bqm.vartype
    assert len(np.unique(serial.record.sample, axis=0)) > 1


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize(
    "options",
    [
        {"beta_range": (0.6, 0.6), "num_sweeps": 100},
        {"beta_schedule": [0, 0.6, 0.6], "beta_schedule_type": "custom", "num_sweeps_per_beta": 50},
    ],
)
def test_reads_follow_the_boltzmann_distribution_at_the_final_beta(options, vartype):
    J, h = create_spin_glass(6, 0)
    bqm = create_bqm(J, h, vartype)
    sample_set = DimodSampler().sample(bqm, num_reads=10_000, seed=0, **options)
    spins = np.where(sample_set.record.sample > 0, 1, -1)
    states = enumerate_states(6)
    energies = compute_naive_energies(J, h, states)
    assert compute_chi_square_p_value(spins, states, energies, 1 / 0.6) > 1e-3
    assert compute_chi_square_p_value(spins, states, energies, 1 / 0.66) < 1e-6


@pytest.mark.parametrize("num_reads", [3, 70])
def test_zero_sweeps_return_the_initial_states(num_reads):
    bqm = dimod.BQM({"c": 1, "a": -1, "b": 2}, {"ab": 1}, 0, "BINARY")
    labels = ["b", "c", "a"]
    states = np.random.default_rng(0).integers(0, 2, (num_reads, 3))
    sample_set = DimodSampler().sample(bqm, initial_states=(states, labels), num_sweeps=0)
    columns = [sample_set.variables.index(label) for label in labels]
    np.testing.assert_array_equal(sample_set.record.sample[:, columns], states)


def test_interrupt_function_stops_the_reads_early():
    bqm = create_bqm(*create_spin_glass(100, 0))
    answers = iter([False] * 69 + [True])
    sample_set = DimodSampler().sample(bqm, num_reads=5000, interrupt_function=answers.__next__)
    assert len(sample_set) == 70
    with pytest.warns(UserWarning, match="interrupt_function raised ZeroDivisionError"):
        sample_set = DimodSampler().sample(bqm, num_reads=50, interrupt_function=lambda: 1 / 0)
    assert len(sample_set) == 1


def test_info_reproduces_the_schedule_and_the_global_seed_applies():
    bqm = create_bqm(*create_spin_glass(60, 0))

    def sample_with_global_seed(**options):
        np.random.seed(0)  # noqa: NPY002
        return DimodSampler().sample(bqm, num_sweeps=2, **options)

    first = sample_with_global_seed(beta_range=(0.1, 3))
    assert first.info["beta_schedule_type"] == "geometric"
    options = {name: first.info[name] for name in ("beta_range", "beta_schedule_type")}
    assert sample_with_global_seed(**options).first == first.first


def test_subclass_keeps_the_parameters_and_can_extend_them():
    class WrappedSampler(DimodSampler):
        def sample(self, bqm, **options):
            return super().sample(bqm, **options)

    sampler = WrappedSampler()
    sampler.parameters["extra"] = []
    assert {"num_reads", "extra"} <= set(sampler.parameters)
    assert "extra" not in DimodSampler().parameters


def test_sample_cqm_marks_feasibility_as_the_exact_solver_does():
    x = dimod.Binary("x")
    count = dimod.Integer("count", upper_bound=300)
    cqm = dimod.CQM()
    cqm.set_objective(-3 * x - count)
    cqm.add_constraint(50 * x + count <= 200, label="capacity")
    sample_set = DimodSampler().sample_cqm(cqm, time_limit=5)
    assert sample_set.first.sample == {"x": 0, "count": 200}
    assert sample_set.first.energy == -200
    assert sample_set.record.is_satisfied.all()
    assert sample_set.info["constraint_labels"] == ["capacity"]
    cqm.add_constraint(count >= 201)
    assert not DimodSampler().sample_cqm(cqm).record.is_feasible.any()


def test_sample_dqm_returns_case_indices():
    dqm = dimod.DQM()
    dqm.add_variable(3, "b")
    dqm.add_variable(4, "a")
    dqm.set_quadratic_case("a", 3, "b", 1, -2)
    sample_set = DimodSampler().sample_dqm(dqm)
    assert sample_set.first.sample == {"a": 3, "b": 1}
    np.testing.assert_array_equal(dqm.energies(sample_set), sample_set.record.energy)


def test_sample_poly_matches_the_exact_solver_also_inside_a_composite():
    polynomial = dimod.BinaryPolynomial({"abc": -1, "bcd": 2, "a": 0.5, (): 3}, "SPIN")
    expected = dimod.ExactPolySolver().sample_poly(polynomial).first.energy
    sample_set = DimodSampler().sample_poly(polynomial, num_reads=2, label="cubic")
    assert len(sample_set) == 2
    assert sample_set.info["problem_label"] == "cubic"
    assert sample_set.first.energy == polynomial.energy(sample_set.first.sample) == expected
    composite = dimod.PolyScaleComposite(DimodSampler())
    assert composite.sample_poly(polynomial, scalar=0.5).first.energy == expected
    assert DimodSampler().sample_hubo({(0, 1, 2): -1}).first.sample == {0: 1, 1: 1, 2: 1}


def test_time_limit_sets_the_sweep_count_or_truncates_the_reads():
    bqm = create_bqm(*create_spin_glass(100, 0, density=0.1))
    sampler = DimodSampler()
    assert len(sampler.sample(bqm, time_limit=0.05, num_reads=40)) == 40
    assert 1 <= len(sampler.sample(bqm, time_limit=0.05, num_reads=10**6, num_sweeps=1000)) < 10**6
    dimod.testing.assert_sampleset_energies(sampler.sample(bqm, time_limit=0.05), bqm)


def test_sampler_works_inside_dimod_composites():
    bqm = create_bqm(*create_spin_glass(10, 1))
    ground_energy = dimod.ExactSolver().sample(bqm).first.energy
    composite = dimod.TrackingComposite(dimod.TruncateComposite(DimodSampler(), 2))
    sample_set = composite.sample(bqm, num_reads=50, seed=0)
    assert len(sample_set) == 2
    assert sample_set.first.energy == pytest.approx(ground_energy)

    higher_order = dimod.HigherOrderComposite(DimodSampler())
    assert higher_order.sample_hising({}, {(0, 1, 2): -1}, num_reads=50, seed=0).first.energy == -1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_read": 3}, "unknown option 'num_read'"),
        ({"num_reads": 0}, "num_reads .*got 0"),
        ({"beta_range": (0, 1)}, r"beta_range .*positive.*got \(0, 1\)"),
        ({"beta_range": (1, 2, 3)}, "beta_range must be a pair"),
        ({"beta_schedule": [1, -1]}, r"beta_schedule .*got \[1, -1\]"),
        ({"beta_schedule": [1, 2], "num_sweeps": 3}, "num_sweeps is 3, .*implies 2"),
        ({"beta_schedule_type": "custom"}, "requires a beta_schedule"),
        ({"beta_schedule_type": "cubic"}, "beta_schedule_type .*got 'cubic'"),
        ({"num_sweeps": 10, "num_sweeps_per_beta": 3}, "multiple of num_sweeps_per_beta=3"),
    ],
)
def test_invalid_option_raises_an_error_that_names_it(options, message):
    with pytest.raises(ValueError, match=message):
        DimodSampler().sample(create_bqm(create_ring(4)), **options)
