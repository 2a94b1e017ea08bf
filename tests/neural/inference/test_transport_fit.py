"""Transport maps fitted to exact draws."""

import pytest

pytest.importorskip("torch")

import torch
from support.continuous_energies import compute_funnel_energy

from conca.neural.inference.transport_fit import fit_transport
from conca.neural.tensors import compute_energy_and_gradient


def draw_noise(seed):
    return torch.randn(1536, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def fit_to_draws(energy, rows):
    return fit_transport(rows, compute_energy_and_gradient(energy, rows).gradient).transport


@pytest.mark.parametrize("seed", range(3))
def test_map_is_invertible_and_has_the_jacobian_of_autograd(seed):
    noise = draw_noise(seed)
    log_variances = 4 * noise[:, :1].div(2).exp() - 4
    rows = torch.cat([log_variances, noise[:, 1:] * (log_variances / 2).exp()], 1)
    transport = fit_to_draws(compute_funnel_energy, rows)
    assert len(transport.layers) == 2
    latents = noise[:1] * 2
    images, log_jacobian, _ = transport(latents)
    jacobian = torch.autograd.functional.jacobian(lambda z: transport(z).rows, latents)
    torch.testing.assert_close(log_jacobian[0], jacobian.view(4, 4).slogdet().logabsdet)
    torch.testing.assert_close(transport.invert(images), latents)


def test_map_extrapolates_from_the_center_of_a_funnel_to_its_neck():
    noise = draw_noise(0)
    transport = fit_to_draws(
        compute_funnel_energy, torch.cat([noise[:, :1], noise[:, 1:] * (noise[:, :1] / 2).exp()], 1)
    )
    assert transport.driver_indices == [0]
    neck_state = torch.tensor([[-12.0, 1, 1, 1]], dtype=torch.float64)
    neck_state[:, 1:] *= (neck_state[:, :1] / 2).exp()
    assert transport.invert(neck_state)[0, 1:].tolist() == pytest.approx([1, 1, 1], abs=0.2)


def test_gaussian_draws_give_the_identity():
    assert fit_to_draws(lambda x: x.square().sum(1) / 2, draw_noise(0)).layers == ()
