"""CD, PCD and pseudo-likelihood training."""
