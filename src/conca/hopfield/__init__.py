"""Associative memories: patterns are attractors of an energy, and recall is energy descent."""

from conca.hopfield.capacity import capacity_curve, damage
from conca.hopfield.classical import Hopfield
from conca.hopfield.datasets import LOOK_ALIKES, UNLIKE, letters
from conca.hopfield.dense import DenseHopfield
from conca.hopfield.modern import ModernHopfield
from conca.hopfield.results import Matches, Trace, UnstablePatternWarning

__all__ = [
    "LOOK_ALIKES",
    "UNLIKE",
    "DenseHopfield",
    "Hopfield",
    "Matches",
    "ModernHopfield",
    "Trace",
    "UnstablePatternWarning",
    "capacity_curve",
    "damage",
    "letters",
]
