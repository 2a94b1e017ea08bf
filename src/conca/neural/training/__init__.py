"""The training loop, checkpoints, DDP and the estimator base class."""
