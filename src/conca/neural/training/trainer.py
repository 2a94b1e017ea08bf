"""The training loop: Adam with a schedule, weight averaging, and rollback after divergence."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from conca.neural.stored_names import export_state, import_state
from conca.neural.tensors import seed_global_rng
from conca.neural.training import distributed
from conca.runtime.progress import track_progress

#: Tensors under the keys with which a checkpoint stores them.
type TrainerState = dict[str, Tensor]
#: Returns one loss for each of several fixed validation batches.
type ValidationFunction = Callable[[], Tensor]

_ADAM_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters that a user can set, and whose defaults each estimator chooses."""

    step_count: int
    batch_size: int
    learning_rate: float
    #: If set, the initial weights are validated too, and training stops after this many steps
    #: without a better validation loss.
    max_stalled_steps: int | None = None


@dataclass(frozen=True)
class TrainerConfig:
    """Constants of the training loop. The values are heuristic."""

    adam_betas: tuple[float, float] = (0.9, 0.99)
    warmup_steps: int = 30
    #: The learning rate decays linearly to zero over the last 1 / `decay_slope` of the steps.
    decay_slope: float = 1.5
    #: The weight average spans about the last 1 / `averaging_rate` of the completed steps.
    averaging_rate: int = 20
    snapshot_interval: int = 100
    #: Additional validations, since a small data set can be overfitted before the first snapshot.
    early_validation_steps: tuple[int, ...] = (10, 25, 50)
    #: Gradients are clipped to this multiple of the running gradient norm.
    clip_ratio: float = 2.0
    #: Growth of the running gradient norm, since the rollback snapshot, that counts as divergence.
    divergence_ratio: float = 100.0
    max_recovery_count: int = 10
    #: Each recovery divides the learning rate by this factor.
    recovery_rate_divisor: int = 3


CONFIG = TrainerConfig()


class _Snapshot(NamedTuple):
    state: TrainerState
    #: Running gradient norm at the snapshot, or 0 if no step had been taken.
    gradient_norm: float


def select_prefix[Value](entries: dict[str, Value], prefix: str) -> dict[str, Value]:
    """Return the `entries` whose keys start with `prefix`, with the prefix removed."""
    return {
        key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)
    }


class Trainer:
    """Minimizes an objective over the parameters of a module.

    Under `torchrun`, each rank draws its own batches, and every decision uses means over all
    ranks, so that they stay synchronized.

    Parameters
    ----------
    module : nn.Module
        Contains everything that `objective` changes, including the state of the loss, so that a
        snapshot or a checkpoint is complete.
    objective : callable
        Maps the completed fraction of training to the loss on a batch drawn from `generator`.
    step_count : int
        Number of optimizer steps.
    learning_rate : float
        Peak learning rate of the schedule.
    generator : torch.Generator
        Source of the random numbers of `objective`.
    max_stalled_steps : int, optional
        As in `TrainingConfig`.

    Attributes
    ----------
    losses : list of float
        Training loss of each completed step.
    recovery_count : int
        Number of rollbacks after divergence.
    """

    def __init__(
        self,
        module: nn.Module,
        objective: distributed.Objective,
        step_count: int,
        learning_rate: float,
        generator: torch.Generator,
        max_stalled_steps: int | None = None,
    ) -> None:
        self.max_stalled_steps = max_stalled_steps
        self.module = module
        self.step_count = step_count
        self.learning_rate = learning_rate
        self.generator = generator
        self.losses: list[float] = []
        self.recovery_count = 0

        self._weights = [weight for weight in module.parameters() if weight.requires_grad]
        if not self._weights:
            raise ValueError("net has no parameters to train: none has requires_grad=True")
        self._objective = distributed.distribute_objective(self._weights, objective)
        self._averaged_weights = [weight.detach().clone() for weight in self._weights]
        use_fused = self._weights[0].device.type in ("cpu", "cuda")
        self._optimizer = torch.optim.Adam(self._weights, betas=CONFIG.adam_betas, fused=use_fused)
        self._running_gradient_norm = 0.0
        #: The best averaged weights by index, and under "losses" the lowest validation losses.
        #: With `max_stalled_steps`, "step" is the step of those losses.
        self._best_state: TrainerState = {}

    @property
    def is_complete(self) -> bool:
        """Whether no step remains, or the validation loss has stalled."""
        step = len(self.losses)
        if step >= self.step_count:
            return True
        if self.max_stalled_steps is None or "step" not in self._best_state:
            return False
        is_validated = step % CONFIG.snapshot_interval == 0
        return is_validated and step - int(self._best_state["step"]) >= self.max_stalled_steps

    def get_state(self) -> TrainerState:
        """Return a copy of everything that the remaining steps depend on."""
        state = {f"module.{key}": value for key, value in export_state(self.module).items()}
        for index, weight in enumerate(self._weights):
            state[f"average.{index}"] = self._averaged_weights[index]
            for key, value in self._optimizer.state.get(weight, {}).items():
                state[f"{key}.{index}"] = value
        scalars = [self.learning_rate, self._running_gradient_norm, self.recovery_count]
        state["numbers"] = torch.tensor([*scalars, *self.losses], dtype=torch.float64)
        state["generator"] = self.generator.get_state()
        state |= {f"best.{key}": value for key, value in self._best_state.items()}
        return {key: value.detach().clone() for key, value in state.items()}

    def load_state(self, state: TrainerState) -> None:
        """Restore a result of `get_state`."""
        import_state(self.module, select_prefix(state, "module."))
        self.module.to(self._weights[0].device)
        adam_state = {}
        for index, averaged_weight in enumerate(self._averaged_weights):
            averaged_weight.copy_(state[f"average.{index}"])
            if f"step.{index}" in state:
                adam_state[index] = {
                    key: state[f"{key}.{index}"].clone() for key in _ADAM_STATE_KEYS
                }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": adam_state})

        learning_rate, gradient_norm, recovery_count, *losses = state["numbers"].tolist()
        self.learning_rate = learning_rate
        self._running_gradient_norm = gradient_norm
        self.recovery_count = int(recovery_count)
        self.losses = losses
        self._best_state = select_prefix(state, "best.")

        if state["generator"].shape == self.generator.get_state().shape:
            self.generator.set_state(state["generator"])
        else:  # The checkpoint comes from another device type, which has another generator.
            self.generator.manual_seed(len(self.losses))

    @contextlib.contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Put the module in evaluation mode, with the averaged weights, within the context."""
        current_weights = [weight.detach().clone() for weight in self._weights]
        self._assign_weights(self._averaged_weights)
        self.module.eval()
        try:
            yield
        finally:
            self._assign_weights(current_weights)
            self.module.train()

    def run(
        self,
        validate: ValidationFunction | None = None,
        on_snapshot: Callable[[], None] | None = None,
    ) -> None:
        """Run the remaining steps, and leave the module with its best averaged weights."""
        rank = distributed.get_rank()
        if rank > 0:
            device = self.generator.device
            seed = int(torch.randint(2**62, (), generator=self.generator, device=device))
            self.generator.manual_seed(seed + 2 * rank)
        with seed_global_rng(self.generator):
            self._run_steps(validate, on_snapshot)
        best_weights = [
            self._best_state.get(str(index), averaged_weight)
            for index, averaged_weight in enumerate(self._averaged_weights)
        ]
        self._assign_weights(best_weights)
        self.module.eval().zero_grad()

    def run_step(self) -> bool:
        """Take one optimizer step. Return False, without one, for a non-finite loss or gradient."""
        step = len(self.losses)
        fraction = step / self.step_count
        rate_factor = min((step + 1) / CONFIG.warmup_steps, 1, CONFIG.decay_slope * (1 - fraction))
        self._optimizer.param_groups[0]["lr"] = self.learning_rate * rate_factor

        for weight in self._weights:
            weight.grad = None
        with torch.enable_grad():
            loss = self._objective(fraction)
        loss.backward()
        if step == 0:  # A loss may have initialized a weight from the first batch of this rank.
            distributed.broadcast_tensors(self._weights)

        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        gradient_norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))))
        mean_loss = distributed.average_over_ranks(loss).item()
        if not math.isfinite(gradient_norm + mean_loss):
            return False
        self._clip_gradients(gradients, gradient_norm)
        self._optimizer.step()

        averaging_weight = CONFIG.averaging_rate / (step + CONFIG.averaging_rate)
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged_weights, list(self._weights), averaging_weight)
        self.losses.append(mean_loss)
        return True

    def _clip_gradients(self, gradients: list[Tensor], gradient_norm: float) -> None:
        """Clip `gradients` relative to the running norm, and update that geometric average."""
        running_norm = self._running_gradient_norm or gradient_norm
        max_norm = CONFIG.clip_ratio * running_norm
        if gradient_norm > max_norm:
            torch._foreach_mul_(gradients, max_norm / gradient_norm)
        self._running_gradient_norm = running_norm**0.9 * gradient_norm**0.1

    def _assign_weights(self, values: list[Tensor]) -> None:
        with torch.no_grad():
            for weight, value in zip(self._weights, values, strict=True):
                weight.copy_(value)

    def _run_steps(
        self, validate: ValidationFunction | None, on_snapshot: Callable[[], None] | None
    ) -> None:
        if validate and self.max_stalled_steps is not None and not self.losses:
            self._update_best_state(validate)
        self.module.train()
        # Divergence may have begun before the latest snapshot, so a rollback uses the one before.
        rollback = _Snapshot(self.get_state(), self._running_gradient_norm)
        latest = rollback
        with track_progress("training") as report_progress:
            while not self.is_complete:
                is_finite = self.run_step()
                if not rollback.gradient_norm:
                    rollback = _Snapshot(rollback.state, self._running_gradient_norm)
                max_norm = CONFIG.divergence_ratio * rollback.gradient_norm
                if not is_finite or self._running_gradient_norm > max_norm:
                    self._roll_back(rollback.state)
                    latest = rollback
                    continue

                step = len(self.losses)
                is_snapshot_step = step % CONFIG.snapshot_interval == 0 or step == self.step_count
                if validate and (is_snapshot_step or step in CONFIG.early_validation_steps):
                    self._update_best_state(validate)
                if is_snapshot_step:
                    reference_norm = latest.gradient_norm or rollback.gradient_norm
                    rollback = _Snapshot(latest.state, reference_norm)
                    latest = _Snapshot(self.get_state(), self._running_gradient_norm)
                    if on_snapshot:
                        on_snapshot()
                if distributed.get_rank() == 0:
                    report_progress(step / self.step_count)

    def _update_best_state(self, validate: ValidationFunction) -> None:
        """Keep the averaged weights, unless they validate a standard error worse than the best."""
        generator_state = self.generator.get_state()
        self.generator.manual_seed(0)  # Common random numbers cancel in the paired differences.
        with self.use_averaged_weights():
            losses = distributed.average_over_ranks(validate())
        self.generator.set_state(generator_state)

        best_losses = self._best_state.get("losses", losses).to(losses)
        differences = losses - best_losses
        standard_error = differences.std() / math.sqrt(len(differences))
        if differences.mean() <= standard_error:
            for index, weight in enumerate(self._averaged_weights):
                self._best_state[str(index)] = weight.clone()
        if differences.mean() <= 0:
            self._best_state["losses"] = losses
            if self.max_stalled_steps is not None:
                self._best_state["step"] = torch.tensor(len(self.losses))

    def _roll_back(self, state: TrainerState) -> None:
        """Return to `state` with a lower learning rate."""
        if self.recovery_count == CONFIG.max_recovery_count:
            raise ValueError(
                f"training still diverges at learning_rate={self.learning_rate:.1g}, after "
                f"{self.recovery_count} rollbacks: check that net returns finite energies and "
                "gradients, or choose another loss"
            )
        learning_rate = self.learning_rate / CONFIG.recovery_rate_divisor
        recovery_count = self.recovery_count + 1
        # The generator is not rewound, since one of the previous batches may be the cause.
        self.load_state(state | {"generator": self.generator.get_state()})
        self.learning_rate = learning_rate
        self.recovery_count = recovery_count
