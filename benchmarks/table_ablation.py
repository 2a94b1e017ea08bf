"""What each term and each column type of the table model contributes.

    python benchmarks/table_ablation.py

Terms are removed one at a time, with the others refitted, on public tables. Column types are
compared with the plain category or number that the column would otherwise be, on generated tables
that have the structure for which the type exists.
"""

import contextlib
import tempfile
import warnings
from typing import NamedTuple
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import tables
from table_data import load_dataset, split_rows

import conca
from conca.tables.distribution import cell_predictor, pooling

TABLE_NAMES = ["titanic", "student", "car", "concrete", "auto", "carseats"]
TERMS = {
    "Boltzmann machine": pooling.RBM_TERM,
    "Gaussian": pooling.GAUSSIAN_TERM,
    "mixture": pooling.MIXTURE_TERM,
    "target": pooling.TARGET_TERM,
}
ROW_COUNT = 600
NOISE_STD = 0.5


@contextlib.contextmanager
def remove_term(term):
    """Make `term` uninformative, both in fitting the pool weights and in predictions."""
    evaluate_terms = cell_predictor.evaluate_terms

    def evaluate_other_terms(*arguments):
        outputs = evaluate_terms(*arguments)
        if term in outputs.terms:
            index = outputs.terms.index(term)
            outputs.log_ratios[index] = 0
            if outputs.normals and term != pooling.RBM_TERM:
                normal = outputs.normals[index - 1]
                outputs.normals[index - 1] = normal._replace(stds=np.full_like(normal.stds, 100))
        return outputs

    with mock.patch.object(cell_predictor, "evaluate_terms", evaluate_other_terms):
        yield


def compute_errors(memory):
    """Return the errors of imputation and of the target, with a row per table."""
    errors = []
    for name in TABLE_NAMES:
        imputation = tables.evaluate_imputation(name, memory)
        losses = tables.compute_target_losses(
            load_dataset(name), tables.SOURCES[name].target, memory
        )
        errors.append(
            [imputation["numbers conca"], imputation["categories conca"], losses["conca"]]
        )
    return pd.DataFrame(errors, columns=["numbers", "categories", "target"])


def print_term_ablation(memory):
    baseline = compute_errors(memory)
    ratios = {}
    for label, term in TERMS.items():
        with remove_term(term):
            ratios[label] = (compute_errors(memory) / baseline).mean()
    print("Error without a term, over that with all terms")
    print(pd.DataFrame(ratios).T.to_string(float_format="{:.2f}".format), flush=True)


class TypeExample(NamedTuple):
    """Columns of one type, the same information without the type, and their effect on y."""

    typed_columns: dict
    plain_columns: dict
    effects: np.ndarray


def create_labels(cells):
    """Replace `cells` by arbitrary labels, which are modeled as a category."""
    return [f"level {code}x" for code in pd.factorize(np.asarray(cells))[0]]


def create_type_examples(rng):
    traits = rng.normal(size=ROW_COUNT)
    answers = np.clip(np.round(traits + rng.normal(3, 1, (10, ROW_COUNT))), 0, 6).astype(int)
    quarters = rng.integers(96, size=ROW_COUNT)
    times = [f"{quarter // 4:02}:{quarter % 4 * 15:02}" for quarter in quarters]
    options = np.array(["mail", "phone", "chat", "store", "app", "fax", "forum"])
    is_selected = rng.random((ROW_COUNT, len(options))) < 0.5
    is_selected[~is_selected.any(axis=1), 0] = True
    selections = [";".join(options[row]) for row in is_selected]
    doses = rng.lognormal(0, 1, ROW_COUNT).round(2)
    days = rng.integers(1000, size=ROW_COUNT)
    dates = pd.Timestamp("2020-01-06") + pd.to_timedelta(days, "D")
    return {
        "ordinal": TypeExample(
            dict(enumerate(answers)), dict(enumerate(map(create_labels, answers))), traits
        ),
        "time of day": TypeExample(
            {"x": times}, {"x": create_labels(times)}, np.sin(2 * np.pi * quarters / 96)
        ),
        "multi-select": TypeExample(
            {"x": selections}, {"x": create_labels(selections)}, is_selected[:, :3].sum(axis=1)
        ),
        "censored number": TypeExample(
            {"x": np.where(doses < 0.5, "<0.5", doses.astype(str))},
            {"x": np.where(doses < 0.5, np.nan, doses)},
            np.log(doses),
        ),
        "date: weekday": TypeExample({"x": dates}, {"x": days}, 2.0 * (days % 7 >= 5)),
        "date: season": TypeExample({"x": dates}, {"x": days}, 2.0 * (dates.month == 12)),
    }


def compute_test_rmse(columns, responses):
    train, test = split_rows(pd.DataFrame({**columns, "y": responses}))
    predictions = conca.TableModel(random_state=0).fit(train).predict(test, "y")
    return np.sqrt(np.mean((predictions - test["y"]) ** 2))


def print_type_ablation():
    print(f"RMSE of a dependent number with noise {NOISE_STD}, with and without a column type")
    rng = np.random.default_rng(0)
    for label, (typed_columns, plain_columns, effects) in create_type_examples(rng).items():
        responses = effects + rng.normal(0, NOISE_STD, ROW_COUNT)
        typed_rmse = compute_test_rmse(typed_columns, responses)
        print(f"{label:16} {typed_rmse:.2f} {compute_test_rmse(plain_columns, responses):.2f}")


def print_duration_ablation():
    """Count the synthetic stays outside 1 to 7 days, with dates and with numbers of days."""
    rng = np.random.default_rng(0)
    starts = rng.integers(1000, size=ROW_COUNT)
    days = pd.DataFrame({"start": starts, "end": starts + rng.geometric(0.4, ROW_COUNT).clip(1, 7)})
    fractions = []
    for table, day in ((days.apply(pd.to_datetime, unit="D"), pd.Timedelta(days=1)), (days, 1)):
        rows = conca.TableModel(random_state=0).fit(table).sample(5000)
        fractions.append(1 - ((rows["end"] - rows["start"]) / day).between(1, 7).mean())
    print("date: duration, synthetic stays outside 1 to 7 days: {:.1%} {:.1%}".format(*fractions))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_type_ablation()
    print_duration_ablation()
    with tempfile.TemporaryDirectory() as cache_directory:
        print_term_ablation(joblib.Memory(cache_directory, verbose=0))
