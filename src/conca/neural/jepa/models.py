"""The modules that `JEPA` trains: one for masked images, and one for state transitions."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from conca.neural.jepa.action_spaces import ActionSpace
from conca.neural.jepa.augmentations import BLOCK_PARAMETER_COUNT, ImageAugmenter
from conca.neural.jepa.regularizers import compute_log_det_penalty, compute_uniformity_loss
from conca.neural.networks.encoders import (
    ImageEncoder,
    Predictor,
    VectorEncoder,
    create_dense_layer,
    create_perceptron,
)
from conca.neural.networks.image_layout import ImageLayout, is_image
from conca.neural.networks.signature_probe import detect_output_shape
from conca.neural.stored_names import stored_as
from conca.neural.tensors import draw_normal
from conca.neural.training.standardization import Standardizer

PROJECTOR_WIDTH = 256
ERROR_PREDICTOR_WIDTH = 64


@dataclass(frozen=True)
class LossConfig:
    """Heuristic weights of the loss terms, relative to 1 for the anti-collapse regularizer."""

    #: Inverse temperature of the image model's alignment and uniformity terms.
    image_beta: float = 4.0
    prediction_weight: float = 90.0
    slowness_weight: float = 30.0
    norm_weight: float = 0.1
    #: Noise on the world predictor's input, relative to the RMS change in one transition.
    relative_input_noise: float = 0.3


CONFIG = LossConfig()


class LossOutput(NamedTuple):
    """A training loss, and the embeddings on which collapse is monitored."""

    loss: Tensor
    embeddings: Tensor


def _compute_mean_squares(vectors: Tensor) -> Tensor:
    return vectors.square().mean(-1)


def _project_to_sphere(vectors: Tensor) -> Tensor:
    """Scale each row to a mean square of 1."""
    return functional.normalize(vectors) * math.sqrt(vectors.shape[1])


def _get_custom_networks(net: nn.Module | None) -> dict[str, nn.Module]:
    """Return the user's networks by role. A module other than a `ModuleDict` is the encoder."""
    if net is None:
        return {}
    if not isinstance(net, nn.ModuleDict):
        return {"encoder": net}
    unknown_keys = sorted(set(net) - {"encoder", "predictor"})
    if unknown_keys:
        raise ValueError(f"net has the keys {unknown_keys}, expected 'encoder' or 'predictor'")
    return dict(net.items())


@stored_as("JointEmbedding", standardizer="scaling")
class JointEmbeddingModel(nn.Module):
    """An encoder, a projector from its features to embeddings, and a predictor of embeddings.

    Attributes
    ----------
    covariance : Tensor of shape (embedding_size, embedding_size)
        Covariance of the embeddings over the latest training steps.
    """

    covariance: Tensor
    #: Embeddings with a lower RMS standard deviation count as collapsed.
    min_embedding_std: ClassVar[float]

    def __init__(
        self,
        net: nn.Module | None,
        standardizer: Standardizer,
        embedding_size: int,
        condition_size: int,
    ) -> None:
        super().__init__()
        shape = standardizer.shape
        networks = _get_custom_networks(net)
        reference_tensor = torch.empty(0)
        if net is not None:
            reference_tensor = next(net.parameters(), reference_tensor)
        if "encoder" not in networks:
            encoder = ImageEncoder(shape) if is_image(shape) else VectorEncoder(math.prod(shape))
            networks["encoder"] = encoder.to(reference_tensor)
        if "predictor" not in networks:
            networks["predictor"] = Predictor(embedding_size, condition_size).to(reference_tensor)
        self.standardizer = standardizer
        self.encoder = networks["encoder"]
        self.predictor = networks["predictor"]

        feature_shape = detect_output_shape("encoder", self.encoder, reference_tensor, shape)
        predicted_shape = detect_output_shape(
            "predictor", self.predictor, reference_tensor, (embedding_size,), (condition_size,)
        )
        if predicted_shape != (embedding_size,):
            raise ValueError(
                f"the predictor returns rows of shape {predicted_shape}, expected "
                f"({embedding_size},) from embedding_size"
            )
        projector = self._create_projector(math.prod(feature_shape), embedding_size)
        self.projector = projector.to(reference_tensor)
        self.register_buffer("covariance", torch.eye(embedding_size))

    def _create_projector(self, feature_count: int, embedding_size: int) -> nn.Module:
        return nn.Linear(feature_count, embedding_size)

    @property
    def reference_tensor(self) -> Tensor:
        """A tensor with the dtype and device of the networks."""
        return next(self.projector.parameters()).detach()

    def standardize_states(self, states: Tensor) -> Tensor:
        """Return `states` in standardized units and the dtype of the networks."""
        return self.standardizer(states).to(self.reference_tensor.dtype)

    def compute_embeddings(self, standardized: Tensor) -> Tensor:
        """Return the embeddings (n, embedding_size) of standardized states."""
        return self.projector(self.encoder(standardized).flatten(1))

    def compute_features(self, states: Tensor) -> Tensor:
        """Return the result of `JEPA.transform` for `states` in the units of the data."""
        return self.compute_embeddings(self.standardize_states(states))


@stored_as("ImageModel", augmenter="views")
class MaskedImageModel(JointEmbeddingModel):
    """Predicts the embedding of one view of an image from that of a masked view."""

    min_embedding_std = 0.25  # The regularizer keeps the standard deviation near 1.

    def __init__(
        self, net: nn.Module | None, standardizer: Standardizer, embedding_size: int
    ) -> None:
        super().__init__(net, standardizer, embedding_size, BLOCK_PARAMETER_COUNT)
        self._layout = ImageLayout(standardizer.shape, limit_size=False)
        self.augmenter = ImageAugmenter(self._layout.height, self._layout.width)

    def _create_projector(self, feature_count: int, embedding_size: int) -> nn.Module:
        output_layer = nn.Linear(PROJECTOR_WIDTH, embedding_size)
        return nn.Sequential(create_dense_layer(feature_count, PROJECTOR_WIDTH), output_layer)

    def fit_statistics(self, images: Tensor) -> None:
        """Fit the standardizer, with one mean per channel so that it commutes with translation."""
        self.standardizer.fit(images, share_scale=True)
        mean_view = self._layout.to_nchw(self.standardizer.mean[None])
        mean_view.copy_(mean_view.mean((2, 3), keepdim=True).expand_as(mean_view))

    def compute_embeddings(self, standardized: Tensor) -> Tensor:
        """Return the embeddings of standardized images, each with a mean square of 1."""
        return _project_to_sphere(super().compute_embeddings(standardized))

    def compute_features(self, states: Tensor) -> Tensor:
        """Return the encoder's features, as the projector discards what augmentations change."""
        standardized = self.standardize_states(states)
        if type(self.encoder) is ImageEncoder:
            return self.encoder.all_features(standardized)
        return self.encoder(standardized).flatten(1)

    def _compute_errors(self, contexts: Tensor, blocks: Tensor, targets: Tensor) -> Tensor:
        """Return the errors of predicting the embeddings `targets` from `contexts`."""
        predicted = self.predictor(contexts, blocks.to(contexts.dtype))
        return _compute_mean_squares(_project_to_sphere(predicted) - targets)

    def compute_energies(self, images: Tensor, target_images: Tensor) -> Tensor:
        """Return the prediction error of each pair, averaged over the four quadrant masks."""
        nchw_images = self._layout.to_nchw(self.standardize_states(images))
        targets = self.compute_embeddings(self.standardize_states(target_images))
        errors = []
        for block in self.augmenter.quadrant_blocks:
            blocks = block.expand(len(images), -1)
            masked = self._layout.from_nchw(self.augmenter.mask_blocks(nchw_images, blocks))
            errors.append(self._compute_errors(self.compute_embeddings(masked), blocks, targets))
        return torch.stack(errors).mean(0)

    def compute_loss(
        self, images: Tensor, *, warp: float, regularize: bool, generator: torch.Generator
    ) -> LossOutput:
        """Return the loss on two views of each image, and the embeddings of the unmasked view."""
        views = self._layout.to_nchw(self.standardize_states(images)).repeat(2, 1, 1, 1)
        if warp > 0:
            views = self.augmenter.warp_images(views, warp, generator)
        context_views, target_views = views.chunk(2)
        blocks = self.augmenter.draw_blocks(len(images), generator)
        views = torch.cat([self.augmenter.mask_blocks(context_views, blocks), target_views])
        embeddings = self.compute_embeddings(self._layout.from_nchw(views).contiguous())
        embeddings = embeddings.unflatten(0, (2, -1))
        contexts, targets = embeddings
        loss = CONFIG.image_beta / 2 * self._compute_errors(contexts, blocks, targets).mean()
        if regularize:
            loss = loss + compute_uniformity_loss(embeddings, CONFIG.image_beta)
        return LossOutput(loss, targets)


@stored_as("WorldModel", action_space="actions", error_predictor="_critic")
class WorldModel(JointEmbeddingModel):
    """Predicts the embedding of the next state from that of a state and the code of an action.

    The loss also penalizes the change of the embedding in a transition. With the regularizer, this
    makes the axes of the embedding the slowest modes of the random walk (Wiskott and Sejnowski,
    2002), each with a variance proportional to its relaxation time. States on opposite sides of an
    obstacle therefore have distant embeddings.
    """

    min_embedding_std = 0.03  # The loss weights give 0.07 if the transitions are pure noise.

    def __init__(
        self,
        net: nn.Module | None,
        standardizer: Standardizer,
        embedding_size: int,
        action_space: ActionSpace,
    ) -> None:
        super().__init__(net, standardizer, embedding_size, action_space.code_size)
        self.action_space = action_space
        input_count = embedding_size + action_space.code_size
        error_predictor = create_perceptron(input_count, ERROR_PREDICTOR_WIDTH, 1)
        self.error_predictor = error_predictor.to(self.reference_tensor)

    def fit_statistics(self, states: Tensor, actions: Tensor, next_states: Tensor) -> None:
        """Fit the standardizer and the action space."""
        share_scale = is_image(self.standardizer.shape)
        self.standardizer.fit(torch.cat([states, next_states]), share_scale=share_scale)
        self.action_space.fit(actions)

    def predict_next(self, embeddings: Tensor, codes: Tensor) -> Tensor:
        """Return the embeddings after the actions `codes`."""
        return self.predictor(embeddings, codes.to(embeddings.dtype))

    def predict_error(self, embeddings: Tensor, codes: Tensor) -> Tensor:
        """Return the expected distance error of `predict_next`, which is large near obstacles."""
        inputs = torch.cat([embeddings, codes.to(embeddings.dtype)], -1)
        return functional.softplus(self.error_predictor(inputs)[..., 0] - 2)

    def compute_distances(self, embeddings: Tensor, goal: Tensor) -> Tensor:
        """Return the biharmonic distance (Lipman et al., 2010), which weights modes by variance.

        With equal weights, the fast modes would create spurious local minima along a route.
        """
        differences = (embeddings - goal).to(self.covariance.dtype)
        return torch.linalg.vecdot(differences @ self.covariance, differences).clamp_min(0).sqrt()

    def compute_energies(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        """Return the prediction error of each transition."""
        self.action_space.validate_actions(actions)
        predicted = self.predict_next(self.compute_features(states), self.action_space(actions))
        return _compute_mean_squares(predicted - self.compute_features(next_states))

    def compute_loss(
        self,
        states: Tensor,
        actions: Tensor,
        next_states: Tensor,
        *,
        regularize: bool,
        generator: torch.Generator,
    ) -> LossOutput:
        """Return the loss on a batch of transitions, and the embeddings of all their states."""
        embeddings = self.compute_features(torch.cat([states, next_states]))
        current, following = embeddings.chunk(2)
        mean_square_step = _compute_mean_squares(following - current).mean()
        # A predictor that learns to remove input noise also corrects its own errors in a rollout.
        noise_std = CONFIG.relative_input_noise * mean_square_step.detach().sqrt()
        noisy_current = current + noise_std * draw_normal(current, generator)
        codes = self.action_space(actions)
        predicted = self.predict_next(noisy_current, codes)
        errors = self.compute_distances(predicted.detach(), following.detach())
        loss = (
            CONFIG.prediction_weight * _compute_mean_squares(predicted - following).mean()
            + CONFIG.slowness_weight * mean_square_step
            + CONFIG.norm_weight * _compute_mean_squares(embeddings).mean()
            + _compute_mean_squares(self.predict_error(current.detach(), codes) - errors)
        )
        if regularize:
            loss = loss + compute_log_det_penalty(embeddings)
        return LossOutput(loss, embeddings)
