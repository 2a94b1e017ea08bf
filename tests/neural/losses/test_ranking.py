"""The ranking losses against values that are computed by hand."""

import pytest
from scipy import special

pytest.importorskip("torch")

import torch

from conca.neural.losses.ranking import RANKING_LOSSES, ContrastiveBatch


def test_ranking_losses_match_their_definitions():
    batch = ContrastiveBatch(
        energies=torch.tensor([[1.0, 0.2, 0.5, 3.0]]),
        log_proposal_density=torch.full((1, 4), 1 / 3).log(),
        is_negative=torch.tensor([[False, False, True, True]]),
    )
    expected = {
        "energy": 1,
        "hinge": 1.5,
        "perceptron": 0.5 + (0.5 - (-0.5 + 1) / 2),
        "nll": 1 + special.logsumexp([-0.2, -0.5, -3]),
        "infonce": 1 + special.logsumexp([-1, -0.2, -0.5, -3]),
    }
    values = {name: float(compute_loss(batch)) for name, compute_loss in RANKING_LOSSES.items()}
    assert values == pytest.approx(expected, abs=1e-5)
