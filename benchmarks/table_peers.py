"""The scikit-learn peers of the table benchmarks. They take matrices from `encode_frames`."""

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import LocalOutlierFactor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

SMALL_TABLE_ROW_COUNT = 2000
MIN_PROBABILITY = 1e-6
FOREST_TREE_COUNT = 40
FOREST_ITERATION_COUNT = 3
CART_MIN_LEAF_SIZE = 5


def expand_features(X_train, X_test, is_nominal):
    """Return standardized numbers, indicators of their missing cells, and indicators of levels."""
    frame = pd.DataFrame(np.vstack([X_train, X_test]))
    numbers = frame.loc[:, ~is_nominal]
    train_numbers = numbers[: len(X_train)]
    standardized = (numbers - train_numbers.mean()) / train_numbers.std().replace(0, 1)
    is_missing = numbers.isna()
    indicators = [pd.get_dummies(cells) for _, cells in frame.loc[:, is_nominal].items()]
    parts = [standardized.fillna(0), is_missing.loc[:, is_missing.any()], *indicators]
    return np.split(np.hstack(parts).astype(float), [len(X_train)])


def fit_tuned_trees(X, y, is_nominal, *, is_classification):
    """Fit regularized boosted trees, with the iteration count chosen by early stopping."""
    is_validation = np.arange(len(y)) % 6 == 0
    if is_classification:
        is_validation &= np.isin(y, y[~is_validation])
    estimator_class = (
        HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    )
    has_many_classes = is_classification and len(np.unique(y)) > 6
    is_small = len(y) < SMALL_TABLE_ROW_COUNT
    trees = estimator_class(
        learning_rate=0.15 if has_many_classes else 0.08,
        max_iter=40 if has_many_classes else 300,
        max_leaf_nodes=8 if is_small else 20,
        min_samples_leaf=10 if is_small else 20,
        l2_regularization=2.0,
        categorical_features=is_nominal,
        early_stopping=True,
    )
    trees.fit(X[~is_validation], y[~is_validation], X_val=X[is_validation], y_val=y[is_validation])
    if is_small:  # refit with the validation rows
        best_iteration_count = max(1, int(np.argmax(trees.validation_score_)))
        trees.set_params(max_iter=best_iteration_count, early_stopping=False).fit(X, y)
    return trees


def compute_log_loss(classes, probabilities, labels):
    """Return the mean log loss, with probabilities clipped below at `MIN_PROBABILITY`."""
    true_probabilities = np.where(classes == labels[:, None], probabilities, 0).sum(axis=1)
    return -np.log(np.maximum(true_probabilities, MIN_PROBABILITY)).mean()


def compute_test_loss(estimator, X, y):
    """Return the log loss of a classifier, or the RMSE of a regressor."""
    if hasattr(estimator, "predict_proba"):
        return compute_log_loss(estimator.classes_, estimator.predict_proba(X), y)
    return np.sqrt(np.mean((estimator.predict(X) - y) ** 2))


def create_linear_classifiers():
    """Create logistic regressions with L2 and L1 penalties, tuned by cross-validation."""

    def compute_score(estimator, X, y):
        return -compute_test_loss(estimator, X, y)

    options = {"scoring": compute_score, "cv": KFold(4)}
    ridge = LogisticRegression(max_iter=300)
    lasso = OneVsRestClassifier(LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-3))
    return {
        "ridge": GridSearchCV(ridge, {"alpha": np.logspace(2, -2, 7)}, **options),
        "lasso": GridSearchCV(lasso, {"estimator__alpha": np.logspace(1.5, -1, 5)}, **options),
    }


def evaluate_predictors(X_train, y_train, X_test, y_test, is_nominal, is_classification):
    """Return the test loss of boosted trees, and of linear models with each penalty."""
    trees = fit_tuned_trees(X_train, y_train, is_nominal, is_classification=is_classification)
    losses = {"trees": compute_test_loss(trees, X_test, y_test)}
    train_features, test_features = expand_features(X_train, X_test, is_nominal)
    if is_classification:
        estimators = create_linear_classifiers()
    else:
        estimators = {"ridge": RidgeCV(np.logspace(-6, 4, 41)), "lasso": LassoCV(alphas=30)}
    for label, estimator in estimators.items():
        estimator.fit(train_features, y_train)
        losses[label] = compute_test_loss(estimator, test_features, y_test)
    return losses


def impute_with_forests(X, is_categorical):
    """Impute `X` by iterated random forests: missForest, of Stekhoven and Bühlmann (2012)."""
    is_missing = np.isnan(X)
    frame = pd.DataFrame(X)
    imputed = np.where(is_missing, np.where(is_categorical, frame.mode().iloc[0], frame.mean()), X)
    for _ in range(FOREST_ITERATION_COUNT):
        for index in np.argsort(is_missing.sum(axis=0)):
            rows = is_missing[:, index]
            features = np.delete(imputed, index, axis=1)
            if is_categorical[index]:
                forest = RandomForestClassifier(FOREST_TREE_COUNT, random_state=0)
            else:
                forest = RandomForestRegressor(
                    FOREST_TREE_COUNT, max_features=1 / 3, min_samples_split=5, random_state=0
                )
            forest.fit(features[~rows], X[~rows, index])
            imputed[rows, index] = forest.predict(features[rows])
    return imputed


def synthesize_with_cart(X, is_categorical, row_count):
    """Draw each column from the leaves of a tree on the previous columns (Reiter, 2005)."""
    rng = np.random.default_rng(0)
    synthetic = np.empty((row_count, X.shape[1]))
    synthetic[:, 0] = rng.choice(X[:, 0], row_count)
    for index in range(1, X.shape[1]):
        values = X[:, index]
        if is_categorical[index]:
            tree = DecisionTreeClassifier(min_samples_leaf=CART_MIN_LEAF_SIZE, random_state=0)
            responses = pd.factorize(values)[0]
        else:
            tree = DecisionTreeRegressor(min_samples_leaf=CART_MIN_LEAF_SIZE, random_state=0)
            # The second response makes the tree model whether the cell is missing.
            standardized = (values - np.nanmean(values)) / np.nanstd(values)
            responses = np.column_stack([np.nan_to_num(standardized), 2.0 * np.isnan(values)])
        training_leaves = tree.fit(X[:, :index], responses).apply(X[:, :index])
        leaves = tree.apply(synthetic[:, :index])
        for leaf in np.unique(leaves):
            rows = np.flatnonzero(leaves == leaf)
            synthetic[rows, index] = rng.choice(values[training_leaves == leaf], len(rows))
    return synthetic


def compute_detection_auc(X_real, X_synthetic, is_nominal):
    """Return the cross-validated AUC of boosted trees that separate real from synthetic rows."""
    discriminator = HistGradientBoostingClassifier(categorical_features=is_nominal, random_state=0)
    is_real = np.repeat([True, False], [len(X_real), len(X_synthetic)])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    X = np.vstack([X_real, X_synthetic])
    probabilities = cross_val_predict(discriminator, X, is_real, cv=folds, method="predict_proba")
    return roc_auc_score(is_real, probabilities[:, 1])


def compute_transfer_loss(X_synthetic, X_test, target_index, is_nominal, is_classification):
    """Return the loss on real rows of boosted trees that are trained on synthetic rows."""

    def split_target(X):
        X = X[~np.isnan(X[:, target_index])]
        return np.delete(X, target_index, axis=1), X[:, target_index]

    trees = fit_tuned_trees(
        *split_target(X_synthetic),
        np.delete(is_nominal, target_index),
        is_classification=is_classification,
    )
    return compute_test_loss(trees, *split_target(X_test))


def score_with_detectors(X_train, X_test, is_nominal):
    """Return each outlier detector's anomaly scores."""
    train_features, test_features = expand_features(X_train, X_test, is_nominal)
    return {
        type(detector).__name__: -detector.fit(train_features).score_samples(test_features)
        for detector in (IsolationForest(random_state=0), LocalOutlierFactor(novelty=True))
    }
