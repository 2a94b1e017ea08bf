"""Each loss recovers a known Gaussian in a plain training loop."""

import math

import pytest

pytest.importorskip("torch")

import torch

from conca import neural

MEAN = torch.tensor([1.0, -0.5])
COVARIANCE = torch.tensor([[1.0, 0.6], [0.6, 0.72]])
# The last few dozen batches determine the result, which leaves a standard error near 0.01.
TOLERANCE = 0.05
LOSS_TYPES = [
    neural.ContrastiveDivergence,
    neural.PersistentDivergence,
    neural.SlicedScoreMatching,
    neural.DenoisingScoreMatching,
    neural.NoiseContrastive,
    neural.ScoreMatching,
    neural.MultiscaleDenoising,
]


class GaussianEnergy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.zeros(2))
        self.precision_factor = torch.nn.Parameter(torch.eye(2))

    @property
    def covariance(self):
        return torch.linalg.inv(self.precision_factor @ self.precision_factor.T)

    def forward(self, states):
        return ((states.flatten(1) - self.mean) @ self.precision_factor).square().sum(1) / 2


def train_gaussian(loss, step_count=300):
    model = GaussianEnergy()
    generator = torch.Generator().manual_seed(0)
    loss.generator = generator
    optimizer = torch.optim.Adam([*model.parameters(), *loss.parameters()], betas=(0.8, 0.9))
    covariance_factor = torch.linalg.cholesky(COVARIANCE).T
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = 0.06 * (1 - step / step_count) ** 2
        batch = MEAN + torch.randn(1024, 2, generator=generator) @ covariance_factor
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()
    return model


def assert_within_tolerance(actual, expected):
    torch.testing.assert_close(actual.detach(), expected, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize(
    "create_loss",
    [
        lambda: neural.ContrastiveDivergence(3),
        lambda: neural.ContrastiveDivergence(10, "langevin"),
        lambda: neural.PersistentDivergence(2),
        neural.ScoreMatching,
        neural.SlicedScoreMatching,
        neural.DenoisingScoreMatching,
    ],
    ids=["cd", "cd with Langevin", "pcd", "sm", "ssm", "dsm"],
)
def test_loss_recovers_gaussian_parameters(create_loss):
    model = train_gaussian(create_loss())
    assert_within_tolerance(model.mean, MEAN)
    assert_within_tolerance(model.covariance, COVARIANCE)


def test_denoising_score_matching_adds_noise_variance():
    model = train_gaussian(neural.DenoisingScoreMatching(0.5))
    assert_within_tolerance(model.covariance, COVARIANCE + 0.25 * torch.eye(2))


@pytest.mark.parametrize("noise", [None, torch.distributions.Normal(torch.zeros(2), 2.0)])
def test_noise_contrastive_estimation_recovers_parameters_and_log_z(noise):
    loss = neural.NoiseContrastive(noise)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = train_gaussian(loss)
    assert_within_tolerance(model.mean, MEAN)
    assert_within_tolerance(model.covariance, COVARIANCE)
    assert loss.log_z.item() == pytest.approx(math.log(2 * math.pi * 0.6), abs=TOLERANCE)


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_loss_preserves_its_inputs_and_resumes_from_state_dict(loss_type):
    batch = torch.randn(16, 1, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    original_batch = batch.clone()
    global_state = torch.get_rng_state()
    model = GaussianEnergy().double()

    def compute_energies(states):
        assert (states.shape[1:], states.dtype) == ((1, 2), torch.float64)
        return model(states)

    loss = loss_type(generator=torch.Generator())
    loss(compute_energies, batch)
    restored_loss = loss_type(generator=torch.Generator())
    restored_loss.load_state_dict(loss.state_dict())
    restored_loss.generator.set_state(loss.generator.get_state())
    assert loss(compute_energies, batch).item() == restored_loss(compute_energies, batch).item()
    assert torch.equal(batch, original_batch)
    assert not batch.requires_grad
    assert torch.equal(global_state, torch.get_rng_state())


def test_contrastive_divergence_adapts_excessive_step_size():
    loss = neural.ContrastiveDivergence(2, generator=torch.Generator().manual_seed(0))
    batch = torch.randn(256, 2, generator=loss.generator)
    loss.step_size.fill_(1e4)
    values = torch.stack([loss(GaussianEnergy(), batch) for _ in range(50)])
    assert values.isfinite().all()
    assert 0.5 < loss.step_size < 2.5
