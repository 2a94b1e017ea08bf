"""Detection of pixel neighborhoods and flip clusters, and their effect on a fit."""

import numpy as np
from scipy.special import expit

import conca
from conca import RBM
from conca.boltzmann.training import defaults
from conca.boltzmann.training.correlations import (
    compute_scatter_matrix,
    find_flip_clusters,
    find_neighborhoods,
)
from conca.boltzmann.training.dataset import compress_rows


def generate_strokes(row_count, seed):
    """Sample rings of 120 pixels, each with two blurred strokes."""
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0, 120, (2, row_count, 1))
    distances = abs((np.arange(120) - centers + 60) % 120 - 60).min(axis=0)
    return rng.random((row_count, 120)) < expit(9 - distances)


def compute_scatter(rows):
    sparse_rows = compress_rows([rows], rows.shape[1])
    return compute_scatter_matrix(sparse_rows, np.arange(len(rows)), rows.mean(axis=0))


def test_smoothing_prior_applies_to_shuffled_pixels():
    permutation = np.random.default_rng(0).permutation(120)
    rows = generate_strokes(600, seed=0)[:, permutation]

    def measure_roughness(smoothness):
        model = RBM(16, n_iter=500, smoothness=smoothness, validation_fraction=0, random_state=0)
        weights = model.fit(rows).components_[:, permutation.argsort()]
        return np.square(np.diff(weights, 2)).mean() / weights.var()

    assert measure_roughness(smoothness=None) < measure_roughness(smoothness=0) / 3


def test_duplicated_columns_are_not_image_like():
    rows = np.repeat(np.random.default_rng(0).random((600, 12)) < 0.5, 10, axis=1)
    assert not find_neighborhoods(compute_scatter(rows)).is_image_like


def test_flip_clusters_contain_only_duplicated_or_negated_binary_columns():
    rare, even, other = np.random.default_rng(0).random((3, 500)) < [[0.02], [0.5], [0.3]]
    singleton = np.arange(500) == 7
    rows = np.column_stack([rare, even, other, rare, ~even, rare, singleton, singleton, other])
    is_binary = np.arange(9) < 8
    labels, units = find_flip_clusters(compute_scatter(rows), is_binary).T
    assert sorted(sorted(units[labels == label]) for label in set(labels)) == [[0, 3, 5], [1, 4]]
    assert find_flip_clusters(compute_scatter(rows[:, :3]), is_binary[:3]) is None


def test_flip_clusters_improve_the_likelihood_of_duplicated_columns(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    training_rows, test_rows = np.repeat(rng.random((2, 3000, 6)) < 0.1, 12, axis=2)
    true_log_likelihood = np.log(np.where(test_rows[:, ::12], 0.1, 0.9)).sum(axis=1).mean()

    def fit_and_reload():
        conca.save(RBM(10, n_iter=150, random_state=0).fit(training_rows), tmp_path / "model")
        return conca.load(tmp_path / "model")

    model = fit_and_reload()
    assert model.score(test_rows) > true_log_likelihood - 1.1
    log_z = conca.log_partition(model, method="ais", seed=0)
    assert abs(log_z.value - conca.log_partition(model).value) < 4 * log_z.stderr
    monkeypatch.setattr(defaults, "find_flip_clusters", lambda *_: None)
    assert fit_and_reload().score(test_rows) < true_log_likelihood - 1.1
