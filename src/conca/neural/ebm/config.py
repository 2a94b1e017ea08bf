"""The choices that, with the weights, define an `EBM`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from conca.neural.density.scale_mixture import MixtureSize
from conca.neural.ebm.scaled_energy import SigmaRange


@dataclass(frozen=True)
class EBMConfig:
    """The choices made in `fit` that determine the structure of the fitted module."""

    #: The noise range of a denoising energy, or None for the other losses.
    sigma_range: SigmaRange | None = None
    #: The number of Gaussians in the default `VectorEnergy`.
    component_count: int = 1
    #: The size of the mixture in the default `ResidualEnergy`, or None for another network.
    ensemble_size: MixtureSize | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the configuration under the keys of the model file."""
        stored: dict[str, Any] = {
            "noise": None if self.sigma_range is None else list(self.sigma_range),
            "n_components": self.component_count,
        }
        if self.ensemble_size is not None:
            stored["ensemble"] = list(self.ensemble_size)
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the configuration that `to_json` stored."""
        sigma_range = None if stored["noise"] is None else SigmaRange(*stored["noise"])
        ensemble_size = MixtureSize(*stored["ensemble"]) if "ensemble" in stored else None
        return cls(sigma_range, stored["n_components"], ensemble_size)
