import numpy as np
import pytest

import conca


@pytest.fixture
def evenings_table(evenings_path):
    return conca.read_table(evenings_path)


def test_table_neuron_matches_neuron_on_a_numeric_table(evenings_table):
    features = evenings_table.drop(columns="went_out")
    expected = conca.Neuron().fit(features, evenings_table["went_out"]).predict_proba(features)
    actual = conca.TableNeuron().fit(evenings_table).predict_proba(evenings_table)
    np.testing.assert_allclose(actual, expected)


def test_weights_are_described_in_descending_order_of_effect(evenings_table, customer_table):
    neuron = conca.TableNeuron(rule="classroom", random_state=0).fit(evenings_table)
    assert neuron.weights_["words"].iloc[0] == "study makes a yes much less likely"
    neuron = conca.TableNeuron().fit(customer_table[["plan", "age", "joined", "leaves"]])
    descriptions = neuron.weights_["words"]
    assert descriptions["plan = none"].endswith("more likely")
    assert descriptions["age"].startswith("a higher age makes")
    assert descriptions["joined"].startswith("a later joined makes")


def test_fit_rejects_a_target_that_is_not_binary(customer_table):
    with pytest.raises(ValueError, match=r"target 'plan' .* requires two values"):
        conca.TableNeuron().fit(customer_table, "plan")


def test_inference_functions_reject_a_table_neuron(evenings_table):
    with pytest.raises(ValueError, match="does not model its inputs"):
        conca.minimize(conca.TableNeuron().fit(evenings_table))


@pytest.mark.parametrize("rule", ["log_loss", "classroom"])
def test_history_runs_from_the_initial_to_the_fitted_weights(evenings_table, rule):
    neuron = conca.TableNeuron(rule=rule, random_state=0).fit(evenings_table)
    history = neuron.history_
    assert list(history) == [*evenings_table.columns[:-1], "(bias)"]
    assert history.index[0] == 0
    assert history.iloc[-1].tolist() == [*neuron.coef_[0], *neuron.intercept_]
    assert not np.allclose(history.iloc[0], history.iloc[-1], atol=0.5)
