"""Fixtures for tests of table models. A `conftest.py` imports them."""

from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.distribution import training

LEAVING_PROBABILITY_BY_PLAN = {"none": 0.7, "basic": 0.3, "premium": 0.1}
INCOME_NOISE_STD = 3000
TRAINING_ROW_COUNT = 1500


def create_customer_table(row_count, seed):
    """Generate customers with known dependencies and constraints.

    - `leaves` depends on `plan`, and `income` is 20000 + 500 × `age` plus Gaussian noise.
    - `streaming` is "no plan" if and only if `plan` is "none".
    - `total` is `items` × `price`, and `joined` never exceeds `last_seen`.
    - `rating` is missing with probability 0.8 if the customer leaves, and 0.1 otherwise.
    """
    rng = np.random.default_rng(seed)
    plan = rng.choice(["none", "basic", "premium"], row_count, p=[0.25, 0.45, 0.3])
    age = rng.integers(18, 80, row_count)
    items = rng.integers(1, 30, row_count)
    price = np.round(rng.lognormal(2, 0.6, row_count), 2)
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D")
    leaves = rng.random(row_count) < [LEAVING_PROBABILITY_BY_PLAN[name] for name in plan]
    customer_id = rng.permutation(row_count) + 1000
    streaming = np.where(plan == "none", "no plan", rng.choice(["on", "off"], row_count))
    income = np.round(500 * age + rng.normal(20000, INCOME_NOISE_STD, row_count), 2)
    last_seen = joined + pd.to_timedelta(rng.integers(0, 200, row_count), "D")
    is_rating_missing = rng.random(row_count) < np.where(leaves, 0.8, 0.1)
    return pd.DataFrame(
        {
            "customer_id": customer_id,
            "plan": plan,
            "streaming": streaming,
            "age": age,
            "income": income,
            "items": items,
            "price": price,
            "total": np.round(items * price, 2),
            "joined": joined,
            "last_seen": last_seen,
            "rating": np.where(is_rating_missing, np.nan, rng.integers(1, 6, row_count)),
            "country": "Italy",
            "leaves": np.where(leaves, "Yes", "No"),
        }
    )


@cache
def fit_customer_model():
    """Fit `customer_table` once per process, however many `conftest.py` files import it."""
    return conca.TableModel(random_state=0).fit(create_customer_table(TRAINING_ROW_COUNT, seed=0))


def override_training_config(monkeypatch, **changes):
    """Replace fields of the training configuration for the duration of one test."""
    monkeypatch.setattr(training, "TRAINING", replace(training.TRAINING, **changes))


@pytest.fixture(scope="session")
def customer_table():
    return create_customer_table(TRAINING_ROW_COUNT, seed=0)


@pytest.fixture(scope="session")
def new_customer_table():
    """Test rows from the distribution of `customer_table`."""
    return create_customer_table(1000, seed=1)


@pytest.fixture(scope="session")
def customer_model():
    return fit_customer_model()


@pytest.fixture(scope="session")
def evenings_path():
    """The path of the packaged example table, which has seven rows."""
    return files("conca") / "data" / "evenings.csv"


@pytest.fixture
def short_training(monkeypatch):
    """Limit training to a few steps, for tests that do not depend on the quality of the fit."""
    override_training_config(monkeypatch, max_block_cost=0.002, min_cost_fraction=1)
