"""Energies written in PyTorch: sampling, optimization, normalization and training."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "conca.neural requires PyTorch: pip install torch", name="torch"
    ) from error

# The imports are lazy, so that using `Energy` does not import scikit-learn.
lazy from conca.neural.conditional.classifier_energy import ClassifierEnergy as ClassifierEnergy
lazy from conca.neural.conditional.estimator import ConditionalEBM as ConditionalEBM
lazy from conca.neural.diffusion.estimator import Diffusion as Diffusion
lazy from conca.neural.distributions.mixture import Mixture as Mixture
lazy from conca.neural.ebm.estimator import EBM as EBM
lazy from conca.neural.inference.energy import Energy as Energy
lazy from conca.neural.jepa.estimator import JEPA as JEPA
lazy from conca.neural.jepa.planning import Route as Route
lazy from conca.neural.jepa.regularizers import CollapseWarning as CollapseWarning
lazy from conca.neural.losses.contrastive import ContrastiveDivergence as ContrastiveDivergence
lazy from conca.neural.losses.contrastive import NoiseContrastive as NoiseContrastive
lazy from conca.neural.losses.contrastive import PersistentDivergence as PersistentDivergence
lazy from conca.neural.losses.score_matching import DenoisingScoreMatching as DenoisingScoreMatching
lazy from conca.neural.losses.score_matching import MultiscaleDenoising as MultiscaleDenoising
lazy from conca.neural.losses.score_matching import ScoreMatching as ScoreMatching
lazy from conca.neural.losses.score_matching import SlicedScoreMatching as SlicedScoreMatching
lazy from conca.neural.networks.encoders import ImageEncoder as ImageEncoder
lazy from conca.neural.networks.energies import ImageEnergy as ImageEnergy
lazy from conca.neural.networks.energies import VectorEnergy as VectorEnergy
lazy from conca.neural.networks.hopfield_association import (
    HopfieldAssociation as HopfieldAssociation,
)
lazy from conca.neural.networks.hopfield_layers import HopfieldLookup as HopfieldLookup
lazy from conca.neural.networks.hopfield_layers import HopfieldPooling as HopfieldPooling

__all__ = [name for name in dir() if not name.startswith("_")]
