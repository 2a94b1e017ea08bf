"""The unit of cost, and the costs that do not depend on the model family.

A *cost* is an estimate of seconds on one core, computed from sizes and counts and never read from
a clock. Budgets in this unit give a seeded call the same result on a fast and on a slow machine.
Each family estimates the cost of its own kernels.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class CostModel:
    """Overheads and granularities, in estimated seconds.

    They are order-of-magnitude heuristics. Changing one changes seeded results.
    """

    #: Kernels return to Python this often, so that deadlines and Ctrl-C take effect.
    time_slice: float = 1e-3
    #: Python overhead of one sampling round of one chain batch.
    sampling_round_overhead: float = 5e-5
    #: Python overhead of one AIS step of one chain batch.
    ais_step_overhead: float = 3e-5
    #: Python overhead of one round of a parallel tempering search.
    search_round_overhead: float = 1e-4
    #: Below this cost per item, starting threads takes longer than it saves.
    min_thread_cost: float = 2e-3
    #: Below this cost per round, messages to worker processes dominate.
    min_remote_cost: float = 1.0


COST_MODEL = CostModel()
