"""The table model against boosted trees, linear models, forests and CART, on public tables.

    python benchmarks/tables.py [PART ...] [--tables A,B | development | held-out | all]

The parts target, fill, interval, odd and sample run by default, on three small tables. The parts
rules, rubin and tails have their own data. `table_speed.py` measures time.
"""

import argparse
import functools
import warnings

import joblib
import numpy as np
import pandas as pd
import table_peers
from scipy import stats
from sklearn.metrics import roc_auc_score
from table_data import (
    DEVELOPMENT_SOURCES,
    HELD_OUT_SOURCES,
    SOURCES,
    draw_cell_mask,
    encode_frames,
    load_dataset,
    split_rows,
)

import conca

TABLE_SETS = {"development": DEVELOPMENT_SOURCES, "held-out": HELD_OUT_SOURCES, "all": SOURCES}
#: Added to both log losses in a ratio, which is otherwise noise if the classes are separable.
LOG_LOSS_OFFSET = 0.01
MIN_SINGLE_SPLIT_ROW_COUNT = 600
MAX_TIED_FRACTION = 0.1
IMPUTATION_COUNT = 10
INTERNET_SERVICE_COLUMNS = [
    "OnlineSecurity",
    "OnlineBackup",
    "DeviceProtection",
    "TechSupport",
    "StreamingTV",
    "StreamingMovies",
]


@functools.cache
def fit_training_rows(name):
    """Fit a model without a target to the training rows of the table `name`."""
    train, _ = split_rows(load_dataset(name).frame)
    return conca.TableModel(random_state=0).fit(train)


def compute_loss_ratio(loss, reference_loss, *, is_classification):
    offset = LOG_LOSS_OFFSET if is_classification else 0
    return (loss + offset) / (reference_loss + offset)


def evaluate_target(name, memory):
    """Return the log loss or RMSE of the target, and its ratio to that of the best peer."""
    target = SOURCES[name].target
    dataset = load_dataset(name)
    frame = dataset.frame[dataset.frame[target].notna()]
    # In a small table, one or two test rows can decide the ratio on a single split.
    split_count = 3 if len(frame) < MIN_SINGLE_SPLIT_ROW_COUNT else 1
    orders = [frame, *(frame.sample(frac=1, random_state=seed) for seed in range(1, split_count))]
    losses = pd.DataFrame(
        compute_target_losses(dataset._replace(frame=rows), target, memory) for rows in orders
    ).mean()
    is_classification = dataset.is_categorical[frame.columns.get_loc(target)]
    ratio = compute_loss_ratio(
        losses["conca"], losses.drop("conca").min(), is_classification=is_classification
    )
    return {**losses, "log loss ratio" if is_classification else "RMSE ratio": ratio}


def compute_target_losses(dataset, target, memory):
    """Return the test loss of conca and of each peer, on one split of the rows."""
    frame, is_categorical, is_nominal = dataset
    train, test = split_rows(frame)
    is_feature = frame.columns != target
    is_classification = is_categorical[~is_feature].item()
    X_train, X_test = encode_frames(train, test)
    peer_losses = memory.cache(table_peers.evaluate_predictors)(
        X_train[:, is_feature],
        X_train[:, ~is_feature].ravel(),
        X_test[:, is_feature],
        X_test[:, ~is_feature].ravel(),
        is_nominal[is_feature],
        is_classification,
    )
    model = conca.TableModel(random_state=0).fit(train, target=target)
    if is_classification:
        probabilities = model.predict_proba(test)
        loss = table_peers.compute_log_loss(
            probabilities.columns.to_numpy(), probabilities.to_numpy(), test[target].to_numpy()
        )
    else:
        loss = np.sqrt(np.mean((model.predict(test) - test[target]) ** 2))
    return {"conca": loss, **peer_losses}


def evaluate_imputation(name, memory):
    """Return the standardized RMSE of numbers and the error rate of categories in masked cells."""
    frame, is_categorical, is_nominal = load_dataset(name)
    is_masked = draw_cell_mask(frame)
    masked_frame = frame.mask(is_masked)
    model = conca.TableModel(random_state=0).fit(masked_frame)
    # Both methods are scored only on the columns that conca does not take for identifiers.
    is_modeled = ~model.columns_["role"].isin(["identifier", "text"]).to_numpy()
    imputed_frame = model.fill(masked_frame, frame.columns[is_modeled])
    expected, conca_imputed = encode_frames(frame, imputed_frame)
    forest_imputed = memory.cache(table_peers.impute_with_forests)(
        np.where(is_masked, np.nan, expected), is_categorical
    )
    metrics = {}
    for label, imputed in {"conca": conca_imputed, "forests": forest_imputed}.items():
        errors = np.where(is_masked, imputed - expected, np.nan)
        rmse = np.sqrt(np.nanmean(errors**2, axis=0)) / np.nanstd(expected, axis=0)
        error_rates = np.mean(errors != 0, axis=0, where=is_masked)
        metrics[f"numbers {label}"] = rmse[is_modeled & ~is_categorical].mean()
        metrics[f"categories {label}"] = error_rates[is_modeled & is_categorical].mean()
        metrics[f"labels {label}"] = error_rates[is_modeled & is_nominal].mean()
    for kind in ("numbers", "categories", "labels"):
        metrics[f"{kind} ratio"] = metrics[f"{kind} conca"] / metrics[f"{kind} forests"]
    return dict(sorted(metrics.items()))


def evaluate_intervals(name, memory):
    """Return the coverage of 90% intervals, with all inputs and with a third of them hidden."""
    frame, is_categorical, _ = load_dataset(name)
    _, test = split_rows(frame)
    inputs_by_label = {"all inputs": test, "a third hidden": test.mask(draw_cell_mask(test, 1 / 3))}
    # The closed interval of a column with heavy ties covers more than its nominal probability.
    names = [
        column
        for column, cells in test.loc[:, ~is_categorical].items()
        if cells.value_counts(normalize=True).max() < MAX_TIED_FRACTION
        and fit_training_rows(name).columns_.loc[column, "role"] != "identifier"
    ]
    metrics = {}
    for label, inputs in inputs_by_label.items():
        coverages = []
        for column in names:
            low, high = fit_training_rows(name).predict_interval(inputs, column).T.to_numpy()
            coverages.append(test[column].between(low, high)[test[column].notna()].mean())
        metrics[label] = np.mean(coverages)
    return metrics


def corrupt_one_cell(test, row_index, train, rng):
    """Replace a random cell of one `test` row with a different value from a `train` row."""
    while True:
        column_index = rng.integers(train.shape[1])
        old_value = test.iat[row_index, column_index]
        new_value = train.iat[rng.integers(len(train)), column_index]
        if pd.notna(old_value) and pd.notna(new_value) and old_value != new_value:
            test.iat[row_index, column_index] = new_value
            return


def evaluate_anomaly_detection(name, memory):
    """Return the AUC of detecting the test rows, half of all, that have one corrupted cell."""
    frame, _, is_nominal = load_dataset(name)
    train, test = split_rows(frame)
    test = test.reset_index(drop=True)
    is_corrupted = np.arange(len(test)) % 2 == 0
    rng = np.random.default_rng(0)
    for row_index in np.flatnonzero(is_corrupted):
        corrupt_one_cell(test, row_index, train, rng)
    scores = {"conca": fit_training_rows(name).oddness(test)}
    scores |= memory.cache(table_peers.score_with_detectors)(
        *encode_frames(train, test), is_nominal
    )
    return {label: roc_auc_score(is_corrupted, values) for label, values in scores.items()}


def evaluate_synthesis(name, memory):
    """Return the AUC of detecting synthetic rows, and the loss of trees trained on them."""
    frame, is_categorical, is_nominal = load_dataset(name)
    train, test = split_rows(frame)
    model = fit_training_rows(name)
    # Surrogates of identifiers are meant to differ from the real values.
    is_modeled = ~model.columns_["role"].isin(["identifier", "text"]).to_numpy()
    X_train, X_test, X_conca = (
        X[:, is_modeled] for X in encode_frames(train, test, model.sample(len(train)))
    )
    is_categorical = is_categorical[is_modeled]
    is_nominal = is_nominal[is_modeled]
    X_cart = memory.cache(table_peers.synthesize_with_cart)(X_train, is_categorical, len(train))
    target_index = frame.columns[is_modeled].get_loc(SOURCES[name].target)
    is_classification = is_categorical[target_index]
    metrics = {}
    losses = {}
    for label, X in {"conca": X_conca, "CART": X_cart}.items():
        metrics[f"AUC {label}"] = memory.cache(table_peers.compute_detection_auc)(
            X_test, X[: len(X_test)], is_nominal
        )
        losses[label] = memory.cache(table_peers.compute_transfer_loss)(
            X, X_test, target_index, is_nominal, is_classification
        )
    ratio = compute_loss_ratio(losses["conca"], losses["CART"], is_classification=is_classification)
    return metrics | {"trained on them, loss ratio": ratio}


def print_planted_violation_recall():
    """Plant 50 constraint violations in telco, and count those in the top 100 with their column."""
    frame = load_dataset("telco", max_row_count=None).frame
    rng = np.random.default_rng(0)
    no_service_levels = dict.fromkeys(INTERNET_SERVICE_COLUMNS, "No internet service")
    no_service_levels |= {"MultipleLines": "No phone service", "InternetService": "No"}
    planted_columns = {}
    for row in rng.choice(len(frame), 50, replace=False):
        column = rng.choice(list(no_service_levels))
        if frame.loc[row, column] != no_service_levels[column]:
            frame.loc[row, column] = no_service_levels[column]
        else:
            frame.loc[row, column] = "DSL" if column == "InternetService" else "Yes"
        planted_columns[row] = column
    models = {
        "with": conca.TableModel(random_state=0).fit(frame),
        "without": fit_training_rows("telco"),
    }
    for label, model in models.items():
        flagged_columns = model.odd(frame, 100)["column"]
        detected_count = len(planted_columns.items() & set(flagged_columns.items()))
        print(f"planted rows found, trained {label} them: {detected_count}")


def print_synthetic_violation_count():
    """Count the synthetic telco rows whose add-on services contradict their base service."""
    rows = fit_training_rows("telco").sample(20_000)
    lacks_add_ons = rows[INTERNET_SERVICE_COLUMNS].eq("No internet service")
    violates_internet = lacks_add_ons.ne(rows["InternetService"].eq("No"), axis=0).any(axis=1)
    violates_phone = rows["MultipleLines"].eq("No phone service") != rows["PhoneService"].eq("No")
    violation_count = np.count_nonzero(violates_internet | violates_phone)
    print(f"synthetic telco rows that break a service rule: {violation_count} of {len(rows)}")


def print_rule_checks():
    print_planted_violation_recall()
    print_synthetic_violation_count()


def is_slope_covered(seed, interaction):
    """Test whether Rubin's 95% interval for the slope of x covers its true value of 1.

    x is missing in about a third of 300 rows, with a probability that increases with y.
    """
    rng = np.random.default_rng(seed)
    z, noise, y_noise = rng.normal(size=(3, 300))
    x = 0.5 * z + noise
    y = x + 0.5 * z + interaction * x * z + y_noise
    is_missing = rng.random(len(y)) < 1 / (1 + np.exp(1 - y / y.std()))
    table = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "z": z, "y": y})
    model = conca.TableModel(random_state=seed).fit(table)
    slopes = []
    variances = []
    for completed in model.fill_multiple(table, IMPUTATION_COUNT):
        regressors = [completed["x"], z, np.ones(len(z))]
        design = np.column_stack([*regressors, completed["x"] * z] if interaction else regressors)
        coefficients, squared_error, *_ = np.linalg.lstsq(design, y)
        slopes.append(coefficients[0])
        residual_variance = squared_error.item() / (len(y) - design.shape[1])
        variances.append(residual_variance * np.linalg.inv(design.T @ design)[0, 0])
    between_variance = (1 + 1 / IMPUTATION_COUNT) * np.var(slopes, ddof=1)
    total_variance = np.mean(variances) + between_variance
    degrees_of_freedom = (IMPUTATION_COUNT - 1) * (total_variance / between_variance) ** 2
    half_width = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(total_variance)
    return abs(np.mean(slopes) - 1) <= half_width


def print_rubin_coverage():
    for label, interaction in {"linear": 0, "with an interaction": 0.5}.items():
        coverage = np.mean([is_slope_covered(seed, interaction) for seed in range(200)])
        print(f"{label}: the 95% interval covers the slope in {coverage:.1%} of 200 tables")


def print_heavy_tail_means():
    """Compare the means of predictions and of synthetic rows with that of 1,000 training rows."""
    distributions = {
        "lognormal(5, 2)": stats.lognorm(2, 0, np.exp(5)),
        "Pareto(1.5)": stats.pareto(1.5),
    }
    for label, distribution in distributions.items():
        ratios = []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            costs = distribution.rvs(1000, random_state=rng).round(2)
            table = pd.DataFrame({"cost": costs, "size": np.log(costs) + rng.normal(0, 2, 1000)})
            model = conca.TableModel(random_state=0).fit(table)
            means = [model.predict(table, "cost").mean(), model.sample(50_000)["cost"].mean()]
            ratios.append(np.divide(means, costs.mean()))
        predicted, sampled = np.mean(ratios, axis=0)
        print(f"{label}, over the training mean: predicted {predicted:.3f}, sampled {sampled:.3f}")


#: Parts that return metrics for one table, given its name and a cache for the peers' results.
PER_TABLE_PARTS = {
    "target": evaluate_target,
    "fill": evaluate_imputation,
    "interval": evaluate_intervals,
    "odd": evaluate_anomaly_detection,
    "sample": evaluate_synthesis,
}
#: Parts that print their own results.
STANDALONE_PARTS = {
    "rules": print_rule_checks,
    "rubin": print_rubin_coverage,
    "tails": print_heavy_tail_means,
}


def print_metrics(part, table_names, memory):
    """Print the metrics of `part` for each table, and their mean."""
    metrics_by_table = {name: PER_TABLE_PARTS[part](name, memory) for name in table_names}
    metrics = pd.DataFrame(metrics_by_table).T.dropna(how="all")
    metrics.loc["mean"] = metrics.mean()
    print(metrics.to_string(float_format="{:.3f}".format, na_rep=""), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["target", "fill", "interval", "odd", "sample"])
    parser.add_argument("--tables", default="titanic,penguins,wine")
    parser.add_argument("--cache", help="a directory that caches the peers' results")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table_names = TABLE_SETS.get(options.tables) or options.tables.split(",")
    memory = joblib.Memory(options.cache, verbose=0)
    for part in options.parts:
        print(f"\n{part}", flush=True)
        if part in STANDALONE_PARTS:
            STANDALONE_PARTS[part]()
        else:
            print_metrics(part, table_names, memory)


if __name__ == "__main__":
    main()
