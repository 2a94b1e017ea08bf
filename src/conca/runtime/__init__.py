"""How work runs: executor, budgets, clock, cost model, progress and devices."""
