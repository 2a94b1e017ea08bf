"""Translation between attribute names and the names in model files."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

from conca.neural.stored_names import export_state, format_architecture, import_state, stored_as


@stored_as("Before", output_layer="last", gains="sizes")
class RenamedModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.rand(2))
        self.output_layer = nn.Linear(2, 1, bias=False)


class Before(nn.Module):
    """`RenamedModule` as it is stored."""

    def __init__(self):
        super().__init__()
        self.sizes = nn.Parameter(torch.rand(2))
        self.last = nn.Linear(2, 1, bias=False)


class CustomNetwork(nn.Module):
    """It has an attribute that `RenamedModule` renames, and contains two `block_class` modules."""

    def __init__(self, block_class):
        super().__init__()
        self.output_layer = nn.Linear(2, 1)
        self.blocks = nn.ModuleList([block_class(), block_class()])


def test_only_declared_classes_have_their_keys_translated():
    stored_keys = list(export_state(CustomNetwork(RenamedModule)))
    assert stored_keys == list(CustomNetwork(Before).state_dict())
    assert "output_layer.weight" in stored_keys


def test_stored_state_loads_into_the_renamed_attributes():
    source = CustomNetwork(Before)
    destination = CustomNetwork(RenamedModule)
    import_state(destination, source.state_dict())
    assert torch.equal(destination.blocks[1].gains, source.blocks[1].sizes)
    assert torch.equal(destination.output_layer.weight, source.output_layer.weight)


def test_import_rejects_missing_and_unexpected_keys():
    state = Before().state_dict()
    with pytest.raises(RuntimeError, match=r"Unexpected key.*extra"):
        import_state(RenamedModule(), state | {"extra": torch.zeros(1)})
    del state["sizes"]
    with pytest.raises(RuntimeError, match="Missing key"):
        import_state(RenamedModule(), state)


def test_architecture_is_printed_with_the_stored_names():
    network = CustomNetwork(RenamedModule)
    assert format_architecture(network) == str(CustomNetwork(Before)) != str(network)
