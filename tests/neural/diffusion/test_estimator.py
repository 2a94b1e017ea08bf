"""`Diffusion` on tables, images and custom networks, its model file, and invalid arguments."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")

import torch
from support.diffusion_oracles import (
    MIXTURE_MEANS,
    NARROW_GAUSSIAN,
    draw_mixture,
    fit_gaussian_model,
    has_moments,
)
from torch import nn

import conca
from conca.neural import Diffusion


class CustomDenoiser(nn.Module):
    def __init__(self, output_count):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3, 8), nn.Dropout(), nn.SiLU(), nn.Linear(8, output_count)
        )

    def forward(self, states, log_noise):
        return self.layers(torch.cat([states, log_noise[:, None]], 1))


def create_bar_images(count):
    """Return 8 × 8 images, of which image i has row i % 8 at 255 and the others at 0."""
    row_values = 255 * np.eye(8, dtype=np.uint8)[np.arange(count) % 8]
    return np.repeat(row_values[:, :, None], 8, 2)


def test_samples_of_a_table_keep_its_scales_discrete_values_and_constants():
    rng = np.random.default_rng(0)
    tiny = 1e-9 * rng.normal(size=3000)
    flag = rng.random(3000) < 0.3
    offset = 1e9 + 5e9 * tiny + rng.normal(size=3000)
    table = pd.DataFrame({"tiny": tiny, "offset": offset, "flag": flag, "constant": 7.0})
    model = Diffusion(n_steps=5, random_state=0).fit(table)

    samples = model.sample(1500)
    rescaled = samples[:, :2] * [1e9, 1] - [0, 1e9]
    assert has_moments(rescaled, 0, [[1, 5], [5, 26]], tolerance=0.08)
    assert np.mean(abs(samples[:, 2] - 1) < 0.01) == pytest.approx(0.3, abs=0.05)
    assert np.abs(samples[:, 2] - samples[:, 2].round()).max() < 0.02
    assert (samples[:, 3] == 7).all()

    conditional_samples = model.sample(50, given={"tiny": 1e-9}, method="langevin", n_levels=300)
    assert conditional_samples[:, 1].mean() - 1e9 == pytest.approx(5, abs=1)


def test_images_are_generated_and_inpainted():
    model = Diffusion(n_steps=150, batch_size=32, random_state=0).fit(create_bar_images(2000))
    samples = model.sample(32, n_levels=30)
    np.testing.assert_allclose([samples.min(), samples.max()], [0, 255], atol=1e-3)
    is_bright = samples > 128
    has_uniform_rows = (is_bright.all(2) == is_bright.any(2)).all(1)
    assert np.mean(has_uniform_rows & (is_bright.sum((1, 2)) == 8)) > 0.6

    image = create_bar_images(4)[3]
    left_half = image.astype(float)
    left_half[:, 4:] = np.nan
    assert np.abs(model.sample(4, given=left_half, n_levels=60) - image).mean() < 8


@pytest.mark.parametrize(
    ("shape", "output"),
    [
        ((1,), "score"),
        ((3, 5), "auto"),
        ((9, 18, 3), "energy"),
        ((3, 8, 8), "auto"),
        ((130,), "energy"),
    ],
)
def test_model_of_any_shape_gives_the_same_samples_after_loading(shape, output, tmp_path):
    data = torch.rand(30, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    original_data = data.clone()
    global_rng_state = torch.get_rng_state()
    model = Diffusion(output, n_steps=2, batch_size=4, random_state=0).fit(data)
    conca.save(model, tmp_path / "model")

    samples = model.sample(2, n_levels=3)
    assert (samples.shape, samples.dtype) == ((2, *shape), torch.float64)
    assert torch.equal(conca.load(tmp_path / "model").sample(2, n_levels=3), samples)
    assert torch.equal(data, original_data)
    assert torch.equal(torch.get_rng_state(), global_rng_state)


@pytest.mark.parametrize(
    ("create_net", "output", "expected_output"),
    [
        (lambda: CustomDenoiser(1), "auto", "energy"),
        (lambda: CustomDenoiser(2).double(), "auto", "score"),
        (lambda: CustomDenoiser(2), "energy", "energy"),
        (lambda: CustomDenoiser(1).layers, "auto", "energy"),
        (lambda: nn.Linear(2, 1), "auto", "energy"),
    ],
)
def test_custom_network_is_copied_trained_and_loaded(create_net, output, expected_output, tmp_path):
    net = create_net()
    data = draw_mixture(100, 0)
    initial_weight = next(net.parameters()).clone()
    model = Diffusion(output, net=net, n_steps=3, random_state=0).fit(data)
    assert torch.equal(next(net.parameters()), initial_weight)
    assert not torch.equal(next(model.net_.parameters()), initial_weight)
    assert model.config_.output == expected_output

    conca.save(model, tmp_path / "model")
    loaded = conca.load(tmp_path / "model", net=create_net())
    np.testing.assert_array_equal(loaded.energy(data[:5]), model.energy(data[:5]))


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, [[0, 1], [np.nan, 2]], "row 1 of X"),
        ({}, np.ones((9, 2)), "all 9 examples are identical"),
        ({"output": "noise"}, MIXTURE_MEANS, "output must be one of"),
        ({"n_components": 0}, MIXTURE_MEANS, "n_components"),
        ({"net": CustomDenoiser(5)}, MIXTURE_MEANS, r"returns shape \(3, 5\)"),
        ({"output": "score", "net": CustomDenoiser(1)}, MIXTURE_MEANS, "2 numbers per state"),
    ],
)
def test_fit_rejects_invalid_arguments(options, data, message):
    with pytest.raises(ValueError, match=message):
        Diffusion(**options).fit(data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: Diffusion().sample(), "not fitted"),
        (lambda model: model.sample(given={0: 1.0}, method="ode"), "method='ode' supports neither"),
        (lambda model: model.energy(MIXTURE_MEANS, noise=-1), "noise must be non-negative"),
        (lambda model: model.compose(3), "fitted Diffusion models, got Diffusion, int"),
        (lambda model: model.compose(Diffusion(n_steps=1).fit(MIXTURE_MEANS.T)), "differ in shape"),
    ],
)
def test_queries_reject_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_gaussian_model(NARROW_GAUSSIAN, "energy"))
