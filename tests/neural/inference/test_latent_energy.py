"""The closed-form gradients of the changes of variables, against autograd."""

import pytest

pytest.importorskip("torch")

import torch

from conca.neural import Energy
from conca.neural.inference.latent_energy import LatentEnergy
from conca.neural.inference.transport import ConditionalAffine, SinhArcsinh, TransportMap
from conca.neural.tensors import compute_energy_and_gradient


def create_random_transport(generator, driver_indices):
    def draw_values(*shape):
        return torch.rand(shape, generator=generator, dtype=torch.float64) - 0.5

    feature_count = 1 + 5 * len(driver_indices)
    mixing_matrix = torch.eye(4) + draw_values(4, 4).triu(1)
    marginal = SinhArcsinh(draw_values(4), *(1 + draw_values(3, 4)), skew=draw_values(4))
    conditional = ConditionalAffine(
        driver_indices=torch.tensor(driver_indices, dtype=torch.long),
        hinge_positions=draw_values(3),
        shift_weights=draw_values(feature_count, 4),
        log_scale_weights=draw_values(feature_count, 4) / 10,
        mixing_matrix=mixing_matrix,
        unmixing_matrix=mixing_matrix.inverse(),
        mean=draw_values(4),
        log_volume=0.0,
    )
    return TransportMap((marginal, conditional))


def assert_gradient_matches_autograd(energy, latents):
    expected = compute_energy_and_gradient(energy, latents)
    torch.testing.assert_close(energy.compute_energy_and_gradient(latents), expected)


@pytest.mark.parametrize("driver_indices", [[], [2, 0]])
@pytest.mark.parametrize(
    "bounds", [None, (0, None), (-1, 2), ([1, None, 0, None], [None, -2, 4, None])]
)
def test_gradient_through_transport_and_bounds_matches_autograd(bounds, driver_indices):
    generator = torch.Generator().manual_seed(0)
    model = Energy(lambda x: x.sin().prod(1), 4, bounds, dtype=torch.float64)
    transport = create_random_transport(generator, driver_indices)
    energy = LatentEnergy(model.condition_on().potential, 2.0, transport)
    assert_gradient_matches_autograd(
        energy, torch.randn(2, 5, 4, generator=generator, dtype=torch.float64) / 2
    )


@pytest.mark.parametrize("bounds", [(0, None), (0, 1)])
def test_gradient_matches_autograd_where_rows_are_clamped(bounds):
    model = Energy(lambda x: -10 * x.log().sum(1), 1, bounds)
    energy = LatentEnergy(model.condition_on().potential, 1.0)
    assert_gradient_matches_autograd(energy, torch.tensor([[-200.0], [200.0]]))
