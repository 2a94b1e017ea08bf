"""The joint distribution of a row: RBM, constraints, training."""
