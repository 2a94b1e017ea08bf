"""`PottsMachine`: weights, scores, Boltzmann learning and input forms."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from support.ising_oracles import compute_chi_square_p_value
from support.potts_oracles import create_potts_glass

import conca
from conca import PottsMachine
from conca.plots.potts import contact_map
from conca.sequences import boltzmann_learning

CONTACTS = [(0, 9), (3, 20), (7, 14)]


@pytest.fixture(scope="module")
def sequences():
    """RNA with 24 columns, in which the pairs in `CONTACTS` are mostly complementary."""
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=(400, 24))
    for first, second in CONTACTS:
        states[:, second] = np.where(rng.random(400) < 0.9, 3 - states[:, first], states[:, second])
    return ["".join(row) for row in np.array(list("ACGU"))[states]]


@pytest.fixture(scope="module")
def machine(sequences):
    return PottsMachine("pseudo_likelihood").fit(sequences)


def compute_covariances(states, weights):
    one_hot = np.eye(states.max() + 1)[states].reshape(len(states), -1)
    return np.cov(one_hot, aweights=weights, rowvar=False, bias=True)


@pytest.mark.parametrize(("column_count", "identity"), [(10, 0.8), (45, 0.8), (300, 0.55)])
def test_sequence_weights_match_a_direct_count(column_count, identity):
    rng = np.random.default_rng(0)
    ancestors = rng.integers(5, size=(3, column_count))[rng.integers(3, size=150)]
    is_mutated = rng.random(ancestors.shape) < rng.uniform(0, 1.5 * (1 - identity), (150, 1))
    states = np.where(is_mutated, rng.integers(5, size=ancestors.shape), ancestors)
    counts = ((states[:, None] == states).mean(axis=2) >= identity).sum(axis=1)
    option = "auto" if identity == 0.8 else identity
    machine = PottsMachine("pseudo_likelihood", n_jobs=2, identity=option).fit(states)
    np.testing.assert_array_equal(machine.sequence_weights_, 1 / counts)


@pytest.mark.parametrize("mutation_rate", [0.02, 0.1, 0.12])
def test_conserved_family_is_not_reduced_to_a_few_sequences(mutation_rate):
    rng = np.random.default_rng(0)
    is_mutated = rng.random((1000, 60)) < mutation_rate
    states = np.where(is_mutated, rng.integers(1, 4, is_mutated.shape), 0)
    machine = PottsMachine("pseudo_likelihood")
    assert np.all(machine.fit(states).sequence_weights_ == 1)
    assert machine.set_params(identity=0.8).fit(states).sequence_weights_.sum() < 100


def test_oversampled_clade_is_reweighted():
    states = np.random.default_rng(0).integers(4, size=(1000, 60))
    states[30:, 3:] = states[30, 3:]
    weights = PottsMachine("pseudo_likelihood").fit(states).sequence_weights_
    assert weights.sum() == pytest.approx(31)


def test_probabilities_as_sample_weights_equal_unit_weights(sequences):
    machine = PottsMachine("pseudo_likelihood")
    machine.fit(sequences, sample_weight=np.full(len(sequences), 1 / len(sequences)))
    np.testing.assert_allclose(machine.sequence_weights_, 1)


def test_probabilities_of_a_peaked_histogram_equal_its_counts():
    counts = np.array([4500, 300, 19, 1])
    machine = PottsMachine("pseudo_likelihood")
    machine.fit(["AA", "AC", "CA", "CC"], sample_weight=counts / counts.sum())
    np.testing.assert_allclose(machine.sequence_weights_, counts)


def test_mapping_supplies_its_values_as_sequences():
    machine = PottsMachine("pseudo_likelihood").fit({"s1": "ACGU", "s2": "ACGG"})
    assert machine.alphabet_ == "ACGU"


def test_planted_contacts_have_the_highest_scores(machine):
    scores = machine.score_contacts()
    np.testing.assert_array_equal(scores, scores.T)
    pairs = sorted(itertools.combinations(range(24), 2), key=lambda pair: -scores[pair])
    assert sorted(pairs[:3]) == CONTACTS


def test_contact_map_separates_true_and_false_positives(machine):
    contacts = np.zeros((24, 24), bool)
    contacts[0, 9] = True
    true_positives, false_positives = contact_map(machine, 3, contacts=contacts).collections
    assert true_positives.get_offsets().tolist() == [[0, 9], [9, 0]]
    assert len(false_positives.get_offsets()) == 4


def test_mutation_scores_are_energy_differences(machine, sequences):
    wild_type = sequences[0]
    scores = machine.score_mutations(wild_type.lower()).stack()
    mutants = [wild_type[:i] + symbol + wild_type[i + 1 :] for i, symbol in scores.index]
    expected = machine.energy(wild_type) - machine.energy(mutants)
    np.testing.assert_allclose(scores, expected, atol=1e-10)


def test_strings_and_integers_give_one_model_at_any_thread_count(machine, sequences):
    states = np.array([[machine.alphabet_.index(symbol) for symbol in row] for row in sequences])
    integer_machine = PottsMachine("pseudo_likelihood", n_jobs=3).fit(states)
    np.testing.assert_array_equal(
        integer_machine.to_potts().energy(states), machine.energy(sequences)
    )
    rows = np.array(list(machine.alphabet_))[integer_machine.sample(5, seed=0)]
    assert machine.sample(5, seed=0) == ["".join(row) for row in rows]


def test_given_accepts_symbols(machine):
    samples = conca.sample(machine, 200, given={0: "A"}, seed=0)
    assert np.all(samples.states[:, 0] == 0)
    assert np.mean(samples.states[:, 9] == 3) > 0.6


def test_integer_sample_weights_equal_repeated_rows(sequences):
    counts = np.arange(len(sequences)) % 3
    weighted = PottsMachine("pseudo_likelihood").fit(sequences, sample_weight=counts)
    repeated = PottsMachine("pseudo_likelihood", identity=None).fit(np.repeat(sequences, counts))
    np.testing.assert_allclose(weighted.to_potts().J, repeated.to_potts().J, atol=1e-3)


def test_boltzmann_learning_reproduces_correlations_that_the_penalty_shrinks():
    problem = create_potts_glass(6, 3, seed=1)
    data = problem.draw_samples(2000, seed=0)
    states = problem.enumerate_states()
    expected = compute_covariances(data, None)

    def compute_max_error(machine):
        probabilities = special.softmax(-machine.energy(states))
        return np.abs(compute_covariances(states, probabilities) - expected).max()

    machine = PottsMachine(random_state=0, regularization=30).fit(data)
    assert np.all(machine.sequence_weights_ == 1)  # six columns are often equal by chance
    assert machine.pearson_ > 0.99
    assert compute_max_error(machine) < 0.01
    samples = machine.sample(5000, seed=0)
    assert compute_chi_square_p_value(samples, states, machine.energy(states), 1.0) > 1e-3
    assert compute_chi_square_p_value(samples, states, machine.energy(states), 1.2) < 1e-6
    contact_scores = machine.score_contacts()
    assert compute_max_error(machine.set_params(method="pseudo_likelihood").fit(data)) > 0.02
    np.testing.assert_array_equal(machine.score_contacts(), contact_scores)


def test_unmatched_model_warns(monkeypatch):
    config = replace(boltzmann_learning.LEARNING_CONFIG, first_update_count=1, max_round_count=1)
    monkeypatch.setattr(boltzmann_learning, "LEARNING_CONFIG", config)
    data = create_potts_glass(6, 3, seed=1).draw_samples(2000, seed=0)
    with pytest.warns(conca.ConvergenceWarning, match="before new chains matched"):
        PottsMachine(random_state=0, regularization=1000).fit(data)


@pytest.mark.parametrize("rows", [["A"], ["AAAA"] * 3, ["0é", "1é", "0 "], [[0, 1, 2]]])
def test_degenerate_data_is_fitted(rows):
    machine = PottsMachine("pseudo_likelihood").fit(rows)
    assert np.isfinite(machine.score_contacts()).all()
    assert np.isfinite(machine.energy(machine.sample(3, seed=0))).all()


@pytest.mark.parametrize(
    ("rows", "sample_weight", "message"),
    [
        ("family.fasta", None, "call conca.read_alignment"),
        ([], None, "is empty"),
        (["ACG", "AC", "ACU"], None, "at index 1 has 2 columns"),
        ([[0, -1]], None, "value -1 in row 0, column 1"),
        ([[0, np.nan]], None, "value nan"),
        ([["Ala", "Gly"], ["Gly", "Ala"]], None, "symbol 'Ala', expected one character"),
        ([1, 2], None, "only rows of integers"),
        (["AC", "AG"], [1], r"sample_weight has shape \(1,\)"),
        (["AC", "AG"], [1, -1], "must be non-negative"),
        (["AC", "AG"], [0, 0], "sums to 0"),
    ],
)
def test_invalid_training_data_is_rejected(rows, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        PottsMachine().fit(rows, sample_weight)


def test_invalid_queries_are_rejected(machine):
    with pytest.raises(ValueError, match="wild_type has 3 columns, expected 24"):
        machine.score_mutations("ACG")
    with pytest.raises(ValueError, match="symbol 'E' in row 0, column 23"):
        machine.energy("A" * 23 + "E")
    with pytest.raises(ValueError, match="not fitted"):
        PottsMachine().sample(1)
