"""Ground-state heuristics and the choice among them."""
