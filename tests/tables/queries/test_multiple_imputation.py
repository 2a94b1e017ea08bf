import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import conca
from conca.tables.queries import multiple_imputation


def test_imputations_keep_known_cells_and_constraints(customer_model, new_customer_table):
    table = new_customer_table[:100].drop(columns="customer_id")
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    first, second = customer_model.fill_multiple(table, 2, seed=1)
    assert_frame_equal(first.where(table.notna()), table)
    assert first.notna().all(axis=None)
    assert not first.equals(second)
    assert ((first["plan"] == "none") == (first["streaming"] == "no plan")).all()
    assert first["age"].isin(range(18, 80)).all()
    assert_frame_equal(customer_model.fill_multiple(table, 1, seed=1)[0], first)


def test_spread_of_imputed_means_matches_the_posterior(short_training, monkeypatch):
    """With 100 of 400 independent values known, the mean has the variance 1/100 - 1/400."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["x", "y"])
    table.loc[100:, "x"] = np.nan
    model = conca.TableModel(random_state=0).fit(table)

    def compute_variance_ratio():
        means = [filled["x"].mean() for filled in model.fill_multiple(table, 40)]
        return np.var(means, ddof=1) / (table["x"].var() * (1 / 100 - 1 / 400))

    assert 0.5 < compute_variance_ratio() < 1.8

    def get_fitted_gaussian(imputer, rng):
        yield 0.0
        return imputer.pool.gaussian

    monkeypatch.setattr(multiple_imputation._Imputer, "_draw_gaussian", get_fitted_gaussian)
    assert compute_variance_ratio() < 0.5


def test_imputations_remove_the_bias_of_values_missing_at_random(short_training):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = x + rng.normal(size=2000)
    is_missing = rng.random(2000) < np.where(y > 0, 0.7, 0.05)
    table = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "y": y})
    imputations = conca.TableModel(random_state=0).fit(table).fill_multiple(table, 5)
    imputed_mean = np.mean([filled["x"].mean() for filled in imputations])
    standard_error = 0.02
    assert abs(imputed_mean - x.mean()) < 3 * standard_error < abs(table["x"].mean() - x.mean())
    slopes = [np.polyfit(filled["x"], y, 1)[0] for filled in imputations]
    assert np.mean(slopes) == pytest.approx(1, abs=4 * standard_error)


@pytest.mark.parametrize("count", [0, 2.5, 10**9])
def test_invalid_imputation_count_is_rejected(customer_model, new_customer_table, count):
    with pytest.raises(ValueError, match="n_imputations"):
        customer_model.fill_multiple(new_customer_table, count)
