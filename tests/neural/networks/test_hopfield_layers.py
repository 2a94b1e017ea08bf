"""The Hopfield layers against multi-head attention and the energy of Ramsauer et al. (2021)."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from conca.neural import HopfieldAssociation, HopfieldLookup, HopfieldPooling


@pytest.fixture(autouse=True)
def seeded_global_rng():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def train_module(module, compute_loss, step_count):
    optimizer = torch.optim.Adam(module.parameters(), lr=0.02)
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()


def test_one_step_equals_multi_head_attention():
    layer = HopfieldAssociation(12, heads=3)
    attention = nn.MultiheadAttention(12, 3, batch_first=True)
    projections = (layer.query, layer.key, layer.value)
    attention.in_proj_weight.data = torch.cat([projection.weight for projection in projections])
    attention.in_proj_bias.data = torch.cat([projection.bias for projection in projections])
    attention.out_proj.load_state_dict(layer.output.state_dict())
    queries = torch.randn(4, 5, 12)
    memories = torch.randn(4, 7, 12)
    values = torch.randn(4, 7, 12)

    padding_mask = torch.arange(7) < torch.tensor([[7], [3], [1], [5]])
    expected, _ = attention(queries, memories, values, key_padding_mask=~padding_mask)
    torch.testing.assert_close(layer(queries, memories, values, mask=padding_mask), expected)

    causal_mask = torch.ones(5, 5, dtype=torch.bool).tril()
    expected, _ = attention(queries, queries, queries, attn_mask=~causal_mask)
    torch.testing.assert_close(layer(queries, mask=causal_mask[None]), expected)


def test_updates_and_energy_match_the_published_formulas():
    beta = 0.8
    layer = HopfieldAssociation(6, beta=beta, steps=3, project=False)
    queries = torch.randn(4, 6)
    memories = torch.randn(9, 6)
    states = queries
    for _ in range(3):
        states = (beta * states @ memories.T).softmax(dim=1) @ memories
    torch.testing.assert_close(layer(queries, memories), states)
    expected = states.square().sum(1) / 2 - (beta * states @ memories.T).exp().sum(1).log() / beta
    torch.testing.assert_close(layer.energy(queries, memories, steps=3), expected)


@pytest.mark.parametrize("beta", [0.1, 1.0, 10.0])
def test_updates_never_increase_the_energy(beta):
    bags = torch.randn(5, 9, 8, dtype=torch.float64)
    item_mask = torch.rand(5, 9) < 0.8
    for layer, mask in [
        (HopfieldAssociation(8, heads=2, beta=beta), item_mask),
        (HopfieldPooling(8, 3, beta=beta), item_mask),
        (HopfieldLookup(8, 20, beta=beta), torch.rand(5, 9, 20) < 0.8),
    ]:
        layer.double()
        energies = torch.stack([layer.energy(bags, steps=steps, mask=mask) for steps in range(5)])
        assert energies.diff(dim=0).max() < 1e-12
        assert (energies[1] < energies[0]).all()


def test_masked_nan_padding_has_no_effect():
    layer = HopfieldPooling(8, 2, heads=2, steps=2)
    bags = torch.randn(3, 6, 8)
    mask = torch.arange(6) < torch.tensor([[6], [2], [0]])
    pooled = layer(bags.masked_fill(~mask[..., None], torch.nan), mask=mask)
    assert pooled.shape == (3, 16)
    torch.testing.assert_close(pooled[1], layer(bags[1, :2]))
    pooled.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_pooling_learns_to_detect_one_pattern_among_100_items():
    pattern = torch.randn(16).sign()
    net = nn.Sequential(HopfieldPooling(16), nn.Linear(16, 1))

    def draw_bags(bag_count):
        bags = torch.randn(bag_count, 100, 16).sign()
        has_pattern = torch.rand(bag_count) < 0.5
        bags[has_pattern, torch.randint(100, (int(has_pattern.sum()),))] = pattern
        return bags, has_pattern

    def compute_loss():
        bags, has_pattern = draw_bags(32)
        return binary_cross_entropy_with_logits(net(bags)[:, 0], has_pattern.float())

    train_module(net, compute_loss, 300)
    bags, has_pattern = draw_bags(1000)
    assert ((net(bags)[:, 0] > 0) == has_pattern).float().mean() > 0.95
    # Mean pooling fails, even with the true pattern as its weights.
    assert ((bags.mean(dim=1) @ pattern > 0.08) == has_pattern).float().mean() < 0.65


def test_lookup_learns_a_random_mapping():
    layer = HopfieldLookup(8, 32)
    inputs = torch.randn(24, 8)
    targets = torch.randn(24, 8)
    train_module(layer, lambda: (layer(inputs) - targets).square().mean(), 200)
    assert (layer(inputs) - targets).square().mean() < 0.1 * targets.var()
    assert layer(inputs[0]).shape == (8,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": torch.zeros(2, 3, 5)}, r"queries has shape \(2, 3, 5\)"),
        ({"values": torch.zeros(2, 5, 4)}, "values has 5 rows, expected 3"),
        ({"mask": torch.ones(2, 3)}, "mask must be boolean"),
        ({"mask": torch.ones(2, 4, dtype=torch.bool)}, r"mask has shape \(2, 4\)"),
    ],
)
def test_forward_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        HopfieldAssociation(4)(**{"queries": torch.zeros(2, 3, 4)} | arguments)


def test_heads_must_divide_dim():
    with pytest.raises(ValueError, match="dim=5 and heads=2"):
        HopfieldAssociation(5, heads=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 2, "hidden_dim": 3}, "hidden_dim=3 and heads=2"),
        ({"project": False, "hidden_dim": 8}, "hidden_dim=8 requires project=True"),
        ({"dropout": 1}, "dropout must be below 1"),
    ],
)
def test_constructor_rejects_inconsistent_options(options, message):
    with pytest.raises(ValueError, match=message):
        HopfieldAssociation(4, **options)


def test_unprojected_layer_retrieves_values_of_any_size():
    memories = 10 * torch.eye(16)[:5]
    retrieved = HopfieldAssociation(16, project=False)(memories, memories, torch.eye(5))
    torch.testing.assert_close(retrieved, torch.eye(5))


def test_other_sizes_and_association_matrix_match_multi_head_attention():
    layer = HopfieldAssociation(6, heads=2, memory_dim=4, value_dim=3, output_dim=6)
    attention = nn.MultiheadAttention(6, 2, kdim=4, vdim=3, batch_first=True)
    attention.q_proj_weight = layer.query.weight
    attention.k_proj_weight = layer.key.weight
    attention.v_proj_weight = layer.value.weight
    attention.in_proj_bias.data = torch.cat([layer.query.bias, layer.key.bias, layer.value.bias])
    attention.out_proj.load_state_dict(layer.output.state_dict())
    inputs = (torch.randn(2, 5, 6), torch.randn(2, 7, 4), torch.randn(2, 7, 3))
    mask = torch.arange(7) < torch.tensor([[7], [3]])
    expected, weights = attention(*inputs, key_padding_mask=~mask, average_attn_weights=False)
    torch.testing.assert_close(layer(*inputs, mask=mask), expected)
    torch.testing.assert_close(layer.get_association_matrix(*inputs[:2], mask=mask), weights)


def test_pooling_and_lookup_take_hidden_and_output_sizes():
    options = {"heads": 2, "hidden_dim": 10, "output_dim": 3, "normalize": True, "steps": 2}
    bags = torch.randn(4, 6, 5)
    mask = torch.arange(6) < torch.tensor([[6], [2], [1], [0]])
    pooling = HopfieldPooling(5, 7, **options)
    assert pooling(bags, mask=mask).shape == (4, 21)
    row_sums = pooling.get_association_matrix(bags, mask=mask).sum(-1)
    torch.testing.assert_close(row_sums, mask.any(1).float()[:, None, None].expand(4, 2, 7))

    lookup = HopfieldLookup(5, 9, value_dim=2, **options)
    assert lookup(bags).shape == (4, 6, 3)
    weights = lookup.get_association_matrix(bags)
    assert weights.shape == (4, 6, 2, 9)
    torch.testing.assert_close(weights[2, 3], lookup.get_association_matrix(bags[2, 3]))


def test_learned_beta_converges_to_that_of_the_targets():
    queries = torch.randn(30, 4)
    target_layer = HopfieldAssociation(4, heads=2, beta=2.0, project=False)
    layer = HopfieldAssociation(4, heads=2, project=False, learn_beta=True)
    train_module(layer, lambda: (layer(queries) - target_layer(queries)).square().mean(), 200)
    torch.testing.assert_close(layer.beta, torch.full((2,), 2.0), atol=0.05, rtol=0)
    torch.testing.assert_close(
        layer.energy(queries), target_layer.energy(queries), atol=0.1, rtol=0
    )


def test_dropout_removes_associations_only_in_training_mode():
    layer = HopfieldAssociation(4, project=False, dropout=0.3)
    queries = torch.randn(50, 4)
    weights = layer.get_association_matrix(queries)[0]
    is_dropped = layer(queries, queries, torch.eye(50)) == 0
    assert is_dropped.float().mean().item() == pytest.approx(0.3, abs=0.04)
    torch.testing.assert_close(layer.eval()(queries, queries, torch.eye(50)), weights)


def test_self_association_with_nan_padding_has_finite_gradients():
    layer = HopfieldAssociation(8, heads=2, learn_beta=True)
    rows = torch.randn(3, 6, 8)
    mask = torch.arange(6) < torch.tensor([[6], [2], [0]])
    padded = rows.masked_fill(~mask[..., None], torch.nan)
    retrieved = layer(padded, mask=mask)
    energies = layer.energy(padded, mask=mask)
    torch.testing.assert_close(retrieved[1, :2], layer(rows[1, :2]))
    assert energies[2].isposinf().all()
    (retrieved[mask].sum() + energies[mask].sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_lookup_mask_broadcasts_over_batch_axes():
    layer = HopfieldLookup(8, 6)
    inputs = torch.randn(4, 5, 8)
    mask = torch.rand(4, 1, 6) < 0.7
    torch.testing.assert_close(layer(inputs, mask=mask)[2], layer(inputs[2], mask=mask[2, 0]))
    with pytest.raises(ValueError, match=r"mask has shape \(4, 6\).*\(4, 5\) of inputs"):
        layer(inputs, mask=mask[:, 0])
