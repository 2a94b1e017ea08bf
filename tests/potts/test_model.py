"""The construction, energies, validation and files of `Potts`."""

import itertools

import dimod
import numpy as np
import pytest
from scipy import special
from support.potts_oracles import create_potts_glass

import conca
from conca import Potts

IDENTITY = np.eye(3)


@pytest.fixture
def dqm():
    rng = np.random.default_rng(0)
    model = dimod.DiscreteQuadraticModel()
    case_counts = {"z": 2, ("x", 1): 4, 7: 3, "single": 1}
    for label, case_count in case_counts.items():
        model.add_variable(case_count, label)
        model.set_linear(label, rng.normal(size=case_count))
    for first, second in itertools.combinations(case_counts, 2):
        model.set_quadratic(
            first, second, rng.normal(size=(case_counts[first], case_counts[second]))
        )
    model.offset = 2.5
    return model


def test_triangular_symmetric_and_mapped_couplings_give_the_naive_energies():
    problem = create_potts_glass(4, 3, seed=0)
    J, h = problem
    reversed_blocks = {(j, i): J[i, j].T for i, j in itertools.combinations(range(4), 2)}
    states = problem.enumerate_states()
    for couplings in J, J + J.transpose(1, 0, 3, 2), reversed_blocks:
        model = Potts(couplings, h, offset=1.5)
        np.testing.assert_allclose(model.energy(states), problem.compute_energies(states) + 1.5)
        np.testing.assert_array_equal(model.J, J + J.transpose(1, 0, 3, 2))
        np.testing.assert_array_equal(model.h, h)
        assert (-model).energy(states[5]) == -model.energy(states[5])


def test_sparse_labeled_model_allows_different_state_counts():
    model = Potts({("a", "b"): [[0, 1, 2], [3, 4, 5]]}, {"c": [10, 20], "a": [0.5, 0]})
    assert dict(zip(model.variables, model.n_states, strict=True)) == {"a": 2, "b": 3, "c": 2}
    assert model.energy({"a": 0, "b": 2, "c": 1}) == 22.5
    assert conca.minimize(model).state == {"a": 0, "b": 0, "c": 0}


def test_dqm_is_answered_in_its_labels(dqm):
    states = np.array(list(itertools.product(*map(dqm.get_cases, dqm.variables))))
    energies = dqm.energies((states, dqm.variables))
    solution = conca.minimize(dqm)
    assert solution.optimal
    assert solution.energy == pytest.approx(energies.min())
    assert dqm.energy(solution.state) == pytest.approx(energies.min())
    assert conca.log_partition(dqm).value == pytest.approx(special.logsumexp(-energies))

    samples = conca.sample(dqm, 50, given={7: 2}, method="chains", seed=0)
    assert np.all(samples.states[:, samples.variables.index(7)] == 2)
    np.testing.assert_allclose(samples.energies, dqm.energies((samples.states, samples.variables)))


def test_saved_model_keeps_labels_and_energies(dqm, tmp_path):
    conca.save(Potts.from_dqm(dqm), tmp_path / "model")
    loaded = conca.load(tmp_path / "model")
    state = {"z": 1, ("x", 1): 3, 7: 0, "single": 0}
    assert loaded.variables == tuple(dqm.variables)
    assert loaded.energy(state) == pytest.approx(dqm.energy(state))


@pytest.mark.parametrize("method", ["auto", "chains", "tempering"])
def test_models_without_free_variables_have_one_state(method):
    pair = Potts({(0, 1): IDENTITY}, offset=2)
    for model, given, energy in (Potts({}, offset=2), None, 2), (pair, [1, 1], 3):
        assert conca.minimize(model, given=given, method="annealing").energy == energy
        assert conca.log_partition(model, given=given).value == -energy
        assert conca.sample(model, 3, given=given, method=method).energies.tolist() == [energy] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 2, 3)),), r"J has shape \(2, 2, 3\)"),
        ((np.ones((2, 2, 3, 3)),), r"nonzero block at \(0, 0\)"),
        ((np.tril(np.ones((2, 2)), -1)[:, :, None, None] * IDENTITY,), "neither upper-triangular"),
        (({(0, 1): IDENTITY * np.nan},), r"J\[\(0, 1\)\] has the value nan"),
        (({(0, 1): IDENTITY, (1, 0): IDENTITY},), "one order only"),
        (({(0, 1): IDENTITY, (1, 2): np.eye(2)},), "1 has 3 states"),
        (({(0, 5): IDENTITY}, np.zeros((3, 3))), "names the variable 5"),
        (({(0, 1): IDENTITY}, [1, 2]), r"h has shape \(2,\)"),
        (({(0, 0): IDENTITY},), "couples 0 to itself"),
        (({"ab": IDENTITY},), "expected a pair"),
    ],
)
def test_invalid_coefficients_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Potts(*arguments)


@pytest.mark.parametrize("value", [3, -1, 0.5])
def test_values_outside_the_domain_are_rejected(value):
    model = Potts({(0, 1): IDENTITY})
    with pytest.raises(ValueError, match=f"states has the value {value} for variable 1"):
        model.energy([0, value])
    for parameter in "given", "initial_state":
        with pytest.raises(ValueError, match=f"{parameter} has the value {value} for variable 1"):
            conca.minimize(model, **{parameter: [0, value]})
