"""The actions that a world model was trained on, and their codes for the predictor and planner.

Plans stay within the training actions, since the model is unreliable outside them. A batch of
sequences of codes has shape (count, horizon, code_size).
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from conca.neural.stored_names import stored_as
from conca.neural.tensors import as_array, draw_normal, draw_uniform
from conca.neural.training.standardization import Standardizer

#: Actions are discrete if at most this many are distinct, and they average `MIN_REPEAT_COUNT` uses.
MAX_DISCRETE_ACTIONS = 64
MIN_REPEAT_COUNT = 4
#: An action matches a discrete one within this multiple of the largest absolute entry.
MATCH_TOLERANCE = 1e-5
#: Total probability mass that keeps every discrete action reachable in a search.
MIN_EXPLORATION = 0.02


def find_discrete_actions(actions: Tensor) -> Tensor:
    """Return the distinct rows of `actions` if they are few and repeated, and otherwise no rows."""
    max_count = min(MAX_DISCRETE_ACTIONS, len(actions) // MIN_REPEAT_COUNT)
    # A short prefix usually identifies continuous actions, without sorting all rows.
    for rows in actions[: 8 * max_count], actions:
        distinct_rows = np.unique(as_array(rows), axis=0)
        if len(distinct_rows) > max_count:
            return actions[:0]
    if len(distinct_rows) == 1:
        raise ValueError(
            f"all actions are {distinct_rows[0].tolist()}: learning their effect requires at "
            "least 2 distinct actions"
        )
    return torch.from_numpy(distinct_rows)


@stored_as("Choices", values="rows")
class DiscreteActions(nn.Module):
    """`action_count` distinct actions of `action_size` numbers each, with one-hot codes."""

    values: Tensor

    def __init__(self, action_count: int, action_size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.code_size = action_count
        self.register_buffer("values", torch.zeros(action_count, action_size, dtype=dtype))

    def fit(self, actions: Tensor) -> None:
        """Store the distinct rows of `actions`."""
        self.values.copy_(find_discrete_actions(actions))

    def validate_actions(self, actions: Tensor) -> None:
        """Raise `ValueError` for an action that did not occur in `fit`."""
        tolerance = MATCH_TOLERANCE * self.values.abs().max()
        is_known = self._compute_distances(actions).amin(-1) <= tolerance
        if not is_known.all():
            raise ValueError(
                f"the action {actions[~is_known][0].squeeze().tolist()} is none of the "
                f"{len(self.values)} actions in fit: {self.values.squeeze(1).tolist()}"
            )

    def forward(self, actions: Tensor) -> Tensor:
        """Return the codes of `actions` (..., action_size)."""
        return self._to_one_hot(self._compute_distances(actions).argmin(-1))

    def decode_actions(self, codes: Tensor) -> Tensor:
        """Return the actions that `codes` represent."""
        return self.values[codes.argmax(-1)]

    def draw_sequences(self, count: int, horizon: int, generator: torch.Generator) -> Tensor:
        """Draw sequences of uniformly distributed actions."""
        empty_elite = self.values.new_zeros(1, horizon, self.code_size)
        return self.sample_from_elite(empty_elite, count, 1.0, generator)

    def sample_from_elite(
        self, elite: Tensor, count: int, exploration: float, generator: torch.Generator
    ) -> Tensor:
        """Draw sequences with the action frequencies of `elite`, smoothed by `exploration`."""
        weights = elite.mean(0) + (exploration + MIN_EXPLORATION) / self.code_size
        indices = torch.multinomial(weights, count, replacement=True, generator=generator)
        return self._to_one_hot(indices.T)

    def _compute_distances(self, actions: Tensor) -> Tensor:
        """Return the maximum-norm distances (..., action_count) to the stored actions."""
        return (actions.to(self.values.dtype)[..., None, :] - self.values).abs().amax(-1)

    def _to_one_hot(self, indices: Tensor) -> Tensor:
        return functional.one_hot(indices, self.code_size).to(self.values.dtype)


@stored_as("Amounts", standardizer="scaling", max_norm="radius")
class ContinuousActions(nn.Module):
    """Actions of `action_size` numbers, with standardized codes. `is_integer` rounds them."""

    max_norm: Tensor

    def __init__(self, action_size: int, dtype: torch.dtype, is_integer: bool) -> None:
        super().__init__()
        self.code_size = action_size
        self._is_integer = is_integer
        self.standardizer = Standardizer((action_size,), dtype)
        self.register_buffer("max_norm", torch.ones((), dtype=dtype))

    def fit(self, actions: Tensor) -> None:
        """Store the scale, the range and the maximum norm of `actions`."""
        self.standardizer.fit(actions, share_scale=False)
        self.max_norm.copy_(self(actions.to(self.max_norm.device)).norm(dim=1).max())

    def validate_actions(self, actions: Tensor) -> None:
        """Raise `ValueError` for an action that is not finite."""
        invalid_count = int((~actions.isfinite()).sum())
        if invalid_count > 0:
            raise ValueError(f"actions contains NaN or infinity in {invalid_count:,} entries")

    def forward(self, actions: Tensor) -> Tensor:
        """Return the codes of `actions` (..., action_size)."""
        return self.standardizer(actions)

    def decode_actions(self, codes: Tensor) -> Tensor:
        """Return the actions that `codes` represent."""
        actions = self.standardizer.inverse_transform(codes)
        return actions.round() if self._is_integer else actions

    def draw_sequences(self, count: int, horizon: int, generator: torch.Generator) -> Tensor:
        """Draw sequences from a box 1.4 times the range, so that extreme actions are frequent."""
        draws = draw_uniform(self.max_norm, generator, count, horizon, self.code_size)
        codes = torch.lerp(self.standardizer.minimum, self.standardizer.maximum, 1.4 * draws - 0.2)
        return self._project_codes(codes)

    def sample_from_elite(
        self, elite: Tensor, count: int, exploration: float, generator: torch.Generator
    ) -> Tensor:
        """Draw sequences from a Gaussian fitted to `elite`, plus noise of std `exploration`."""
        variance, mean = torch.var_mean(elite, 0)
        noise = draw_normal(mean, generator, count, *mean.shape)
        return self._project_codes(torch.addcmul(mean, (variance + exploration**2).sqrt(), noise))

    def _project_codes(self, codes: Tensor) -> Tensor:
        """Limit `codes` to the range of each number and to `max_norm`, and round if required."""
        codes = codes.clamp(self.standardizer.minimum, self.standardizer.maximum)
        codes = codes * (self.max_norm / codes.norm(dim=-1, keepdim=True)).clamp_max(1)
        return self(self.decode_actions(codes)) if self._is_integer else codes


type ActionSpace = DiscreteActions | ContinuousActions
