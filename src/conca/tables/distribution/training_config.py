"""The hyperparameters and the cost model of table RBM training."""

from dataclasses import dataclass

from conca.kernels.tables.conditionals import HIDDEN_COUNT
from conca.tables.distribution.masking import compute_scored_fraction


@dataclass(frozen=True)
class PriorConfig:
    """A group lasso on the coefficients between one column and one hidden group or Gaussian unit.

    All values are heuristic. `benchmarks/tables.py` measures the resulting quality.
    """

    strength: float = 0.032
    #: In a wide or a very small table each group has so little evidence that all would vanish. So
    #: the strength decreases in proportion above `max_column_count` columns, and is at most
    #: `small_table_factor + row_count / small_table_row_count` of its full value.
    max_column_count: int = 25
    small_table_factor: float = 0.3
    small_table_row_count: int = 50
    #: Added to each squared norm, to make the penalty differentiable at zero.
    smoothing: float = 0.04
    #: The relative strength for Gaussian units.
    gaussian_factor: float = 0.7
    #: The precision of the Gaussian prior on the visible biases.
    bias_precision: float = 0.03
    #: The number of steps between updates of the quadratic majorizer of the penalty.
    update_interval: int = 16


@dataclass(frozen=True)
class TrainingConfig:
    """The architecture, optimizer and validation settings.

    All values are heuristic. `benchmarks/tables.py` measures the resulting quality.
    """

    hidden_temperature: float = 0.4
    #: The standard deviation of the initial coefficients, and its factor for Gaussian units.
    initial_std: float = 0.2
    initial_gaussian_factor: float = 4

    batch_size: int = 128
    #: The learning rate increases linearly for `warmup_step_count` steps, and decreases linearly
    #: by the fraction `learning_rate_decay` over the whole training.
    learning_rate: float = 0.16
    warmup_step_count: int = 10
    learning_rate_decay: float = 0.6
    #: Step t has the weight `averaging_factor / t` in the running average of the parameters.
    averaging_factor: float = 6
    prior: PriorConfig = PriorConfig()

    #: The step count is `base_step_count + step_count_factor × row_count ** step_count_exponent`,
    #: unless the estimated cost of one block would exceed `max_block_cost` seconds.
    base_step_count: int = 50
    step_count_factor: float = 1.55
    step_count_exponent: float = 0.65
    max_block_cost: float = 10.0
    #: Below this many rows, the cost limit decreases with their square root, to at least
    #: `min_cost_fraction` of its value. It binds only in wide tables.
    full_cost_row_count: int = 200_000
    min_cost_fraction: float = 0.2
    #: With more visible units a block's arrays exceed the cache, and a step costs this much more.
    max_cached_visible_count: int = 5000
    uncached_cost_factor: float = 1.8

    #: A smaller validation fold is repeated up to this size, with different masks.
    min_validation_batch_size: int = 512
    #: Validation first runs after this many prior updates, and then at geometric intervals.
    first_validation_round: float = 3.0
    validation_interval_growth: float = 1.5
    #: With fewer rows the masks do not prefer the target, because the blocks would memorize it.
    min_target_row_count: int = 2000

    def compute_step_count(self, row_count: int, column_count: int, visible_count: int) -> int:
        """Compute the number of optimizer steps for a table of this size."""
        step_count = (
            self.base_step_count + self.step_count_factor * row_count**self.step_count_exponent
        )
        step_cost = self.estimate_step_cost(column_count, visible_count)
        cost_fraction = min(
            1, max(self.min_cost_fraction, (row_count / self.full_cost_row_count) ** 0.5)
        )
        return int(min(step_count, cost_fraction * self.max_block_cost / step_cost))

    def estimate_step_cost(self, column_count: int, visible_count: int) -> float:
        """Estimate the CPU seconds of one step. The constants determine seeded results."""
        scored_fraction = min(1, 2 * compute_scored_fraction(column_count))
        row_nanoseconds = 0.2 * column_count + 0.07 * scored_fraction * visible_count + 3
        update_nanoseconds = 2.5 * visible_count
        cost = 1e-9 * HIDDEN_COUNT * (update_nanoseconds + self.batch_size * row_nanoseconds)
        is_cached = visible_count <= self.max_cached_visible_count
        return cost if is_cached else self.uncached_cost_factor * cost
