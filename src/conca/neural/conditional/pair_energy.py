"""The modules that `ConditionalEBM` trains: the energy of a label or of numbers, given an input.

`inputs` are in the units of the data, and `standardized` are the same inputs after
`standardize_inputs`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from conca.neural.conditional.classifier_energy import ClassifierEnergy, to_class_logits
from conca.neural.conditional.config import ConditionalConfig
from conca.neural.losses.ranking import RANKING_LOSSES, ContrastiveBatch, compute_info_nce_loss
from conca.neural.networks.conditional import (
    ConditionalGaussianMixture,
    LinearGaussianEnergy,
    MixtureDensityEnergy,
    MixtureDensityNetwork,
)
from conca.neural.networks.image_layout import is_image
from conca.neural.networks.signature_probe import CALL_CONVENTIONS
from conca.neural.stored_names import stored_as
from conca.neural.training.standardization import Standardizer

#: Maps standardized flat targets (n, m, target_size) to their energies (n, m), for n inputs.
type TargetEnergyFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class NegativeSamplingConfig:
    """How the negative samples of numeric targets are chosen. The values are heuristic."""

    negative_count: int = 24
    #: Weight of the proposal component that does not depend on the input.
    broad_weight: float = 0.3
    #: Above this target size, `negative_count` draws no longer cover the target space.
    max_covered_target_size: int = 4
    #: Above this target size, proposal draws are too easy to distinguish from real targets, so the
    #: targets of other rows are negatives too, with `reduced_draw_count` draws.
    max_proposal_target_size: int = 16
    reduced_draw_count: int = 8
    #: A draw counts as incorrect if its log proposal density is this far below the target's.
    min_log_density_gap: float = 2.0


CONFIG = NegativeSamplingConfig()


def _gather_following_targets(targets: Tensor, count: int) -> Tensor:
    """Return, for each row of a batch, the targets of the next `count` rows, cyclically."""
    indices = torch.arange(len(targets), device=targets.device)
    return targets[(indices[:, None] + indices[1 : count + 1]) % len(targets)]


@stored_as("Pairs", standardizer="scaling")
class PairEnergy(nn.Module):
    """Base class of the energies E(x, y) around the network `net`."""

    def __init__(
        self, net: nn.Module, standardizer: Standardizer, config: ConditionalConfig
    ) -> None:
        super().__init__()
        self.net = net
        self.standardizer = standardizer
        self.call_convention = config.call_convention
        self.loss_name = config.loss_name

    @property
    def reference_tensor(self) -> Tensor:
        """A tensor with the dtype and device of the network."""
        return next(self.net.parameters(), self.standardizer.mean).detach()

    def standardize_inputs(self, inputs: Tensor) -> Tensor:
        """Return `inputs` in standardized units and the dtype of the network."""
        return self.standardizer(inputs).to(self.reference_tensor.dtype)

    def fit_statistics(self, inputs: Tensor, targets: Tensor) -> None:
        """Set the buffers that depend only on the training data."""
        self.standardizer.fit(inputs, share_scale=is_image(self.standardizer.shape))

    def _mask_constants(self, standardized: Tensor) -> Tensor:
        """Zero the variables that were constant in `fit`, whose weights are untrained."""
        return standardized * (self.standardizer.minimum < self.standardizer.maximum)

    def _evaluate_pairs(self, standardized: Tensor, targets: Tensor) -> Tensor:
        """Return the energies (n, m) of `targets` (n, m, ...) under a network that takes pairs."""
        row_count, target_count = targets.shape[:2]
        repeated_inputs = self._mask_constants(standardized).repeat_interleave(target_count, 0)
        call_network = CALL_CONVENTIONS[self.call_convention]
        energies = call_network(self.net, repeated_inputs, targets.flatten(0, 1))
        return energies.reshape(row_count, target_count)

    def _apply_lower_bound(self, energies: Tensor) -> Tensor:
        """Make `energies` positive for the "energy" loss, which otherwise has no minimum."""
        return softplus(energies) if self.loss_name == "energy" else energies


@stored_as("LabelPairs", class_frequencies="shares")
class LabelEnergy(PairEnergy):
    """The energy of each of `class_count` labels, given an input."""

    class_frequencies: Tensor

    def __init__(
        self,
        net: nn.Module,
        standardizer: Standardizer,
        config: ConditionalConfig,
        class_count: int,
    ) -> None:
        super().__init__(net, standardizer, config)
        self.class_count = class_count
        self.register_buffer("class_frequencies", torch.ones(class_count))

    def fit_statistics(self, inputs: Tensor, targets: Tensor) -> None:
        """Fit the standardizer of `inputs`, and count the class indices `targets`."""
        super().fit_statistics(inputs, targets)
        self.class_frequencies.copy_(targets.bincount() / len(targets))

    def compute_class_energies(self, standardized: Tensor) -> Tensor:
        """Return the energies (n, class_count) of every label for each input."""
        if isinstance(self.net, ClassifierEnergy):  # It may be pretrained in the data's units.
            inputs = self.standardizer.inverse_transform(standardized).to(standardized)
            energies = -self.net.logits(inputs)
        elif self.call_convention == "none":
            output = self.net(self._mask_constants(standardized))
            energies = -to_class_logits(output, len(standardized))
        else:
            labels = torch.eye(
                self.class_count, dtype=standardized.dtype, device=standardized.device
            )
            energies = self._evaluate_pairs(standardized, labels.expand(len(standardized), -1, -1))
        return self._apply_lower_bound(energies)

    def compute_energies(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the energies (n, m) of the class indices `targets` (n, m)."""
        return self.compute_class_energies(self.standardize_inputs(inputs)).gather(1, targets)

    def forward(self, standardized: Tensor) -> Tensor:
        """Return the free energy −log Σ exp(−E(x, y)) of each input."""
        return -(-self.compute_class_energies(standardized)).logsumexp(1)

    def compute_loss(
        self, standardized: Tensor, labels: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return the mean ranking loss of the class indices `labels`."""
        if self.loss_name == "infonce":
            negatives = _gather_following_targets(labels, len(labels) - 1)
            proposal = self.class_frequencies
        else:
            negatives = torch.arange(self.class_count, device=labels.device).expand(len(labels), -1)
            proposal = torch.full_like(self.class_frequencies, 1 / self.class_count)
        candidates = torch.cat([labels[:, None], negatives], 1)
        batch = ContrastiveBatch(
            energies=self.compute_class_energies(standardized).gather(1, candidates),
            log_proposal_density=proposal[candidates].log(),
            is_negative=candidates != labels[:, None],
        )
        return RANKING_LOSSES[self.loss_name](batch).mean()


@stored_as("NumberPairs", target_standardizer="answer_scaling", proposal_network="guide")
class NumericEnergy(PairEnergy):
    """The energy of a numeric target, given an input.

    `proposal_network` approximates the conditional density. It proposes the negative samples of
    the loss, and the initial states of searches.
    """

    def __init__(
        self,
        net: nn.Module,
        standardizer: Standardizer,
        config: ConditionalConfig,
        target_standardizer: Standardizer,
    ) -> None:
        super().__init__(net, standardizer, config)
        self.target_standardizer = target_standardizer
        self.target_size = target_standardizer.mean.numel()
        proposal_network = MixtureDensityNetwork(standardizer.shape, self.target_size)
        self.proposal_network = proposal_network.to(self.reference_tensor)

    def fit_statistics(self, inputs: Tensor, targets: Tensor) -> None:
        """Fit the standardizers of `inputs` and `targets`."""
        super().fit_statistics(inputs, targets)
        self.target_standardizer.fit(targets, share_scale=is_image(self.target_standardizer.shape))

    def to_target_rows(self, targets: Tensor) -> Tensor:
        """Standardize `targets` (..., *target_shape), and flatten them to (..., target_size)."""
        axis_count = len(self.target_standardizer.shape)
        return self.target_standardizer(targets).flatten(-axis_count).to(self.reference_tensor)

    def from_target_rows(self, rows: Tensor) -> Tensor:
        """Invert `to_target_rows`."""
        standardized = rows.unflatten(-1, self.target_standardizer.shape)
        return self.target_standardizer.inverse_transform(standardized)

    def predict_mixture(self, standardized: Tensor) -> ConditionalGaussianMixture:
        """Return the unnormalized mixture of `proposal_network` for each input."""
        return self.proposal_network(self._mask_constants(standardized)).mixture

    def predict_modes(self, standardized: Tensor) -> Tensor:
        """Return approximate modes (n, component_count, target_size), at which searches start."""
        modes = self.predict_mixture(standardized).means
        if isinstance(self.net, LinearGaussianEnergy):
            means = self.net.compute_means(self._mask_constants(standardized))
            return means[:, None].expand_as(modes)
        return modes

    def build_energy_function(self, standardized: Tensor) -> TargetEnergyFunction:
        """Return the energy of target rows for these inputs, which it encodes once if it can."""
        net = self.net
        if isinstance(net, LinearGaussianEnergy):  # It extrapolates, so it needs no penalty.
            means = net.compute_means(self._mask_constants(standardized))
            return partial(net.compute_energies, means)
        if isinstance(net, MixtureDensityEnergy):
            encoding = net.input_encoder(self._mask_constants(standardized))

        def compute_row_energies(rows: Tensor) -> Tensor:
            targets = rows.unflatten(2, self.target_standardizer.shape)
            clamped, boundary_penalty = self.target_standardizer.clamp_with_penalty(targets)
            if isinstance(net, MixtureDensityEnergy):
                energies = net.compute_energies(encoding, clamped.flatten(2))
            else:
                energies = self._evaluate_pairs(standardized, clamped)
            return self._apply_lower_bound(energies) + boundary_penalty

        return compute_row_energies

    def compute_energies(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the energies (n, m) of `targets` (n, m, ...), in the units of the data."""
        compute_row_energies = self.build_energy_function(self.standardize_inputs(inputs))
        return compute_row_energies(self.to_target_rows(targets)).to(targets.dtype)

    def compute_loss(
        self, standardized: Tensor, targets: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Return the mean ranking loss, plus the negative log-likelihood of the proposal."""
        positives = self.to_target_rows(targets)[:, None]
        mixture = self.predict_mixture(standardized).normalize_weights()
        proposal = mixture.create_proposal(CONFIG.broad_weight)
        if self.target_size > CONFIG.max_proposal_target_size and self.loss_name != "nll":
            batch_negatives = _gather_following_targets(positives[:, 0], CONFIG.negative_count)
            draws = proposal.draw_samples(CONFIG.reduced_draw_count, generator)
            candidates = torch.cat([positives, batch_negatives, draws], 1)
            is_negative = (candidates != positives).any(2)
            log_densities = torch.zeros_like(is_negative, dtype=candidates.dtype)
        else:
            draws = proposal.draw_samples(CONFIG.negative_count, generator)
            candidates = torch.cat([positives, draws], 1)
            log_densities = proposal.log_prob(candidates)
            is_negative = log_densities < log_densities[:, :1] - CONFIG.min_log_density_gap

        compute_ranking_loss = RANKING_LOSSES[self.loss_name]
        log_likelihood = mixture.log_prob(positives)
        if self.target_size > CONFIG.max_covered_target_size and self.loss_name != "energy":
            # With sparse negatives, the estimate of Z tends to 0 unless it includes the positive.
            if self.loss_name == "nll":
                compute_ranking_loss = compute_info_nce_loss
            # The mixture in the default network drifts unless it is also fitted directly.
            if isinstance(self.net, MixtureDensityEnergy):
                encoding = self.net.input_encoder(self._mask_constants(standardized))
                net_log_likelihood = encoding.mixture.normalize_weights().log_prob(positives)
                log_likelihood = log_likelihood + self.target_size * net_log_likelihood

        energies = self.build_energy_function(standardized)(candidates)
        losses = compute_ranking_loss(ContrastiveBatch(energies, log_densities, is_negative))
        return losses.mean() - log_likelihood.mean() / self.target_size


class FixedInputEnergy(nn.Module):
    """The energy of a batch of targets for one input, `inputs` of shape (1, ...)."""

    inputs: Tensor

    def __init__(self, pair_energy: NumericEnergy, inputs: Tensor) -> None:
        super().__init__()
        self.pair_energy = pair_energy
        self.register_buffer("inputs", inputs.clone())

    def forward(self, targets: Tensor) -> Tensor:
        """Return the energy of each of `targets`."""
        return self.pair_energy.compute_energies(self.inputs, targets[None])[0]
