import numpy as np
import pandas as pd
import pytest

import conca


def test_advise_ranks_feasible_choices_by_outcome_probability(customer_model):
    choices = customer_model.advise({"age": 40}, ["plan", "streaming"], {"leaves": "no"})
    # Structural zeros exclude four of the nine combinations.
    assert choices["plan"].tolist() == ["premium", "premium", "basic", "basic", "none"]
    best_row = choices.iloc[0, :2].to_dict() | {"age": 40}
    expected_probability = customer_model.predict_proba(best_row, "leaves")["No"].item()
    assert choices["probability"][0] == pytest.approx(expected_probability)


def test_advise_accepts_an_inequality_as_the_outcome(customer_model):
    assert customer_model.advise(None, "age", {"income": ">= 55000"})["age"][0] > 65


@pytest.mark.parametrize(
    ("outcome", "levels"), [("<2", [1]), ("<=2", [1, 2]), (">4", [5]), (">=4", [4, 5])]
)
def test_inequality_sums_the_probabilities_of_its_levels(customer_model, outcome, levels):
    choices = customer_model.advise(None, "plan", {"rating": outcome})
    expected = customer_model.predict_proba(choices[["plan"]], "rating")[levels].sum(axis=1)
    assert choices["probability"].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    ("choose", "want", "message"),
    [
        ([], {"leaves": "no"}, "choose must name at least one column"),
        ("plan", {}, "want must map at least one column"),
        ("plan", {"plan": "none"}, "choose contains 'plan'"),
        ("plan", {"income": 12.5}, "want has the value 12.5 for column 'income'"),
        ("plan", {"income": ">x"}, "column 'income' contains 'x'"),
        ("plan", {"leaves": ">1"}, "column 'leaves' has no level '>1'"),
    ],
)
def test_advise_rejects_invalid_arguments(customer_model, choose, want, message):
    with pytest.raises(ValueError, match=message):
        customer_model.advise(None, choose, want)


def test_compare_agrees_with_the_conditional_probability(customer_model):
    row = {"plan": "none"}
    comparison = customer_model.compare(row | {"leaves": "Yes"}, row | {"leaves": "No"})
    expected_probability = customer_model.predict_proba(row, "leaves")["Yes"].item()
    assert comparison.likelier == "a"
    assert comparison.probability_a == pytest.approx(expected_probability, abs=1e-4)
    assert comparison.energy_a == pytest.approx(customer_model.energy(row | {"leaves": "Yes"}))


def test_compare_accepts_rows_with_different_known_columns(customer_model):
    assert customer_model.compare({"plan": "none"}, {"leaves": "No"}).likelier == "b"


def test_advise_omits_choices_that_are_implausible_with_the_known_cells():
    rng = np.random.default_rng(0)
    is_fiber = rng.random(500) < 0.5
    table = pd.DataFrame(
        {
            "service": np.where(is_fiber, "fiber", "copper"),
            "charge": np.where(is_fiber, 80, 25) + rng.uniform(-10, 10, 500).round(2),
            "stays": np.where(rng.random(500) < np.where(is_fiber, 0.9, 0.5), "yes", "no"),
        }
    )
    model = conca.TableModel(random_state=0).fit(table)
    outcome = {"stays": "yes"}
    assert model.advise(None, "service", outcome)["service"].tolist() == ["fiber", "copper"]
    assert model.advise({"charge": 20}, "service", outcome)["service"].tolist() == ["copper"]
    assert model.advise({"service": "fiber"}, "charge", outcome)["charge"].min() >= 70


def test_advise_counts_the_support_and_ranks_a_rare_choice_last(short_training):
    offers = np.repeat(["rare", "good", "bad"], [3, 497, 500])
    rates = np.repeat([1, 0.3, 0.1], [3, 497, 500])
    buys = np.where(np.random.default_rng(0).random(1000) < rates, "yes", "no")
    model = conca.TableModel(random_state=0).fit(pd.DataFrame({"offer": offers, "buys": buys}))
    choices = model.advise(None, "offer", {"buys": "yes"})
    assert choices["offer"].tolist() == ["good", "bad", "rare"]
    assert choices["support"].tolist() == [497, 500, 3]
