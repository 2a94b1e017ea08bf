"""The choices that, with the weights, define a diffusion model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from conca.neural.density.scale_mixture import MixtureSize
from conca.neural.networks.signature_probe import CALL_CONVENTIONS
from conca.utils.validation import check_choice, check_positive

#: Training uses no lower noise level. Below it, only the Gaussian mixture depends on sigma.
MIN_TRAINING_SIGMA = 0.005

#: The key of each field of `DiffusionConfig` in the model file, in the stored order.
_STORED_KEYS = {
    "output": "output",
    "call_convention": "call",
    "has_scalar_output": "scalar",
    "is_pixel_data": "pixels",
    "sigma_min": "least",
    "sigma_max": "most",
    "component_count": "n_components",
    "axis_count": "n_axes",
}


@dataclass(frozen=True)
class ClassConfig:
    """The classes of a class-conditional model."""

    #: The sorted distinct values of `y`.
    labels: tuple[str | float, ...]
    #: Whether the network takes the label as a third argument.
    passes_labels: bool
    #: For each class, the size of its ensemble or the number of Gaussians of its plain mixture.
    #: It is empty if the classes share one mixture.
    mixture_sizes: tuple[MixtureSize | int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the configuration under the keys of the model file."""
        return {
            "labels": list(self.labels),
            "passes_labels": self.passes_labels,
            "sizes": [size if isinstance(size, int) else list(size) for size in self.mixture_sizes],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the configuration that `to_json` stored."""
        sizes = [size if isinstance(size, int) else MixtureSize(*size) for size in stored["sizes"]]
        return cls(tuple(stored["labels"]), stored["passes_labels"], tuple(sizes))


@dataclass(frozen=True)
class DiffusionConfig:
    """The parameterization, the noise range and the size of the Gaussian mixture."""

    #: "energy" or "score".
    output: str
    #: How the network takes the noise level: a key of `CALL_CONVENTIONS`.
    call_convention: str
    #: Whether the network returns one number per state. Only then is the energy normalized.
    has_scalar_output: bool
    #: Whether the variables share one scale and range, and lie near a low-dimensional manifold.
    is_pixel_data: bool
    sigma_min: float
    sigma_max: float
    component_count: int
    #: Number of covariance axes of each Gaussian.
    axis_count: int
    #: If set, the mixture is a `ScaleMixture` of this size, and `component_count` is unused.
    ensemble_size: MixtureSize | None = None
    classes: ClassConfig | None = None

    def __post_init__(self) -> None:
        check_choice("output", self.output, ("energy", "score"))
        check_choice("call_convention", self.call_convention, CALL_CONVENTIONS)
        check_positive("sigma_min", self.sigma_min)
        check_positive("sigma_max - sigma_min", self.sigma_max - self.sigma_min)

    @property
    def min_training_sigma(self) -> float:
        """The lowest noise level that the loss draws."""
        return max(self.sigma_min, MIN_TRAINING_SIGMA)

    def to_json(self) -> dict[str, Any]:
        """Return the entries for the "layout" of the model file."""
        form = {key: getattr(self, field) for field, key in _STORED_KEYS.items()}
        stored: dict[str, Any] = {"form": form}
        if self.ensemble_size is not None:
            stored["ensemble"] = list(self.ensemble_size)
        if self.classes is not None:
            stored["classes"] = self.classes.to_json()
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the configuration in the "layout" of a model file."""
        return cls(
            **{field: stored["form"][key] for field, key in _STORED_KEYS.items()},
            ensemble_size=MixtureSize(*stored["ensemble"]) if "ensemble" in stored else None,
            classes=ClassConfig.from_json(stored["classes"]) if "classes" in stored else None,
        )
