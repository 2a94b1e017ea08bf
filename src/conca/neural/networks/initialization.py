"""Weight initializations that several default networks use."""

import math

from torch import nn


def initialize_steep_features(layer: nn.Linear, weight_scale: float, bias_scale: float) -> None:
    """Give a first `layer` large weights, and biases that distribute its units over the data.

    With few standardized inputs, such features resolve narrow modes and sharp boundaries early
    in training.
    """
    bias_bound = bias_scale / math.sqrt(layer.in_features)
    nn.init.normal_(layer.weight, std=weight_scale / layer.in_features)
    nn.init.uniform_(layer.bias, -bias_bound, bias_bound)


def scale_initial_weights[Layer: nn.Module](layer: Layer, gain: float) -> Layer:
    """Multiply the parameters of `layer` by `gain`. With 0, its initial output is zero."""
    for weight in layer.parameters():
        weight.data.mul_(gain)
    return layer
