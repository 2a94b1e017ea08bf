"""Local search kernels for constrained quadratic models."""
