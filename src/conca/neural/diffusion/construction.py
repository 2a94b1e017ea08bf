"""The classes, the parameterization and the default network that `Diffusion.fit` starts from."""

import warnings

import numpy as np
from torch import Tensor, nn

from conca.neural.diffusion import prior
from conca.neural.diffusion.config import ClassConfig, DiffusionConfig
from conca.neural.distributions.covariance import MAX_DENSE_DIMENSION
from conca.neural.networks.denoisers import NoiseAutoencoder, NoisePerceptron, NoiseUNet
from conca.neural.networks.image_layout import is_image
from conca.neural.networks.signature_probe import CALL_CONVENTIONS, bind_label, detect_signature
from conca.neural.training.labels import find_classes, is_label_data, to_numpy
from conca.neural.training.layout import Data, DataLayout
from conca.utils.validation import check_choice


def create_initial_config(
    net: object, output: str, layout: DataLayout, data: Tensor, classes: np.ndarray | None
) -> DiffusionConfig:
    """Choose the parameterization. `PriorFitter` later sets the noise range and the sizes."""
    check_choice("output", output, ("auto", "energy", "score"))
    feature_count = layout.feature_count
    has_full_covariance = feature_count <= MAX_DENSE_DIMENSION and not is_image(layout.shape)
    passes_labels = classes is not None
    if isinstance(net, nn.Module):
        labeled_net = bind_label(net) if passes_labels else None
        if passes_labels and labeled_net is None and not has_full_covariance:
            raise ValueError(
                f"net is a {type(net).__name__} that takes no labels: with y, define "
                "forward(states, log_noise, labels), or omit y"
            )
        passes_labels = labeled_net is not None
        call_convention, output_size = detect_signature(
            net if labeled_net is None else labeled_net,
            layout.shape,
            (),
            dict.fromkeys(CALL_CONVENTIONS, (1, feature_count)),
            "net(states, log_noise) must return one number per state, or the shape of states",
        )
        if output == "score" and output_size != feature_count:
            raise ValueError(
                f"output='score' requires a net that returns {feature_count} numbers per "
                f"state, got {output_size}"
            )
        has_scalar_output = output_size == 1 and output != "score"
    else:
        call_convention = "argument"
        has_scalar_output = has_full_covariance and output != "score"
    if output == "auto":
        output = "energy" if has_scalar_output else "score"
    is_flattened_image = not has_full_covariance and _has_common_range(data)
    return DiffusionConfig(
        output=output,
        call_convention=call_convention,
        has_scalar_output=has_scalar_output,
        is_pixel_data=is_image(layout.shape) or is_flattened_image,
        sigma_min=prior.CONFIG.default_sigma_min,
        sigma_max=1.0,
        component_count=1,
        axis_count=feature_count if has_full_covariance else 0,
        classes=None if classes is None else ClassConfig(tuple(classes.tolist()), passes_labels),
    )


def detect_classes(y: Data | None, row_count: int) -> np.ndarray | None:
    """Return the sorted labels in `y`, or None if it contains none."""
    if y is None:
        return None
    values = to_numpy(y)
    if values.ndim == 0 or len(values) != row_count:
        raise ValueError(
            f"y has shape {values.shape}, expected a label for each of {row_count} rows of X"
        )
    has_missing_values = values.dtype.kind == "f" and np.isnan(values).any()
    if is_label_data(y) or (has_missing_values and is_label_data(np.nan_to_num(values))):
        return find_classes(values)
    warnings.warn(
        f"y of shape {values.shape} and dtype {values.dtype} is ignored, since it is not one "
        "column of repeated labels: convert it to strings to condition on it, or omit it",
        stacklevel=3,
    )
    return None


def create_default_network(layout: DataLayout, config: DiffusionConfig) -> nn.Module:
    # One further label stands for "any class".
    label_count = 0 if config.classes is None else len(config.classes.labels) + 1
    if is_image(layout.shape):
        return NoiseUNet(layout.shape, label_count)
    if layout.feature_count > MAX_DENSE_DIMENSION:
        return NoiseAutoencoder(layout.feature_count, label_count)
    output_count = 1 if config.has_scalar_output else layout.feature_count
    return NoisePerceptron(layout.feature_count, output_count, label_count)


def _has_common_range(data: Tensor) -> bool:
    """Whether the median variable spans half the overall range, as in flattened images."""
    minima = data.amin(0).double()
    maxima = data.amax(0).double()
    return bool((maxima - minima).median() >= (maxima.max() - minima.min()) / 2)
