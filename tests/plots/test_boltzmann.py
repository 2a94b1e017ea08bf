import numpy as np
import pytest

from conca import RBM
from conca.plots import boltzmann as plots


@pytest.fixture(scope="module")
def fitted_rbm():
    rng = np.random.default_rng(0)
    prototypes = rng.integers(2, size=(3, 8))
    rows = prototypes[rng.integers(3, size=1500)] ^ (rng.random((1500, 8)) < 0.15)
    return RBM(3, n_iter=150, random_state=0).fit(rows)


def test_first_filter_tile_shows_first_component(fitted_rbm):
    image = plots.filters(fitted_rbm, shape=(2, 4)).images[0].get_array()
    np.testing.assert_array_equal(image[:2, :4], fitted_rbm.components_[0].reshape(2, 4))


def test_first_sample_tile_shows_first_sample(fitted_rbm):
    image = plots.samples(fitted_rbm, 4, shape=(2, 4), seed=0).images[0].get_array()
    np.testing.assert_array_equal(image[:2, :4].ravel(), fitted_rbm.sample(4, seed=0)[0])


def test_learning_curve_shows_validation_history(fitted_rbm):
    values = plots.learning_curve(fitted_rbm).lines[1].get_ydata()
    assert list(values) == [stage["validation"] for stage in fitted_rbm.history_]


def test_filters_rejects_shape_of_wrong_size(fitted_rbm):
    with pytest.raises(ValueError, match=r"shape=\(3, 3\) has 9 cells, expected 8"):
        plots.filters(fitted_rbm, shape=(3, 3))
