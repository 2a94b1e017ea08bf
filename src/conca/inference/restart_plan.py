"""The restarts of one round of a search that has no time limit.

The plan does not depend on the worker count, so `n_jobs` cannot change a seeded result. A round of
a few full-length restarts would leave most workers of a large machine idle, so an expensive round
spends half or all of its cost on many short restarts.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RoundConfig:
    """How the cost of a round is divided. All values are heuristic."""

    #: A round costs this many full-length restarts.
    restart_count: int = 4
    #: These stay at full length while no short restart has reached the best energy, because
    #: annealing a large model gains far more from length than from repetition.
    long_restart_count: int = 2
    max_short_restart_count: int = 64
    #: A cheaper restart would not amortize its dispatch to a worker.
    min_short_cost: float = 0.01
    #: Backends send consecutive items to a worker in batches, so long restarts are spaced by the
    #: number of short ones divided by this.
    spacing_divisor: int = 8


ROUND = RoundConfig()


def plan_round(
    restart_cost: float, *, min_short_cost: float, min_success_cost: float, is_converging: bool
) -> list[float]:
    """Return the cost limits of a round's restarts, whose sum does not depend on their count.

    Parameters
    ----------
    restart_cost : float
        The cost limit of a full-length restart.
    min_short_cost : float
        The lowest cost limit that amortizes the optimizer's setup.
    min_success_cost : float
        The lowest cost limit at which a restart has reached the best energy.
    is_converging : bool
        Whether a few more restarts that reach the best energy would end the search.
    """
    min_short_cost = max(min_short_cost, ROUND.min_short_cost)
    full_costs = [restart_cost] * ROUND.restart_count
    if restart_cost < 2 * min_short_cost:
        return full_costs
    round_cost = ROUND.restart_count * restart_cost
    if min_success_cost <= round_cost / ROUND.max_short_restart_count:
        # Much longer restarts have not improved on that short one.
        return _split_cost(round_cost, min_short_cost)
    if is_converging:
        return full_costs

    costs = _split_cost(round_cost - ROUND.long_restart_count * restart_cost, min_short_cost)
    spacing = 1 + len(costs) // ROUND.spacing_divisor
    for index in range(ROUND.long_restart_count):
        costs.insert(index * spacing, restart_cost)
    return costs


def _split_cost(total_cost: float, min_cost: float) -> list[float]:
    restart_count = min(ROUND.max_short_restart_count, int(total_cost / min_cost))
    return [total_cost / restart_count] * restart_count
