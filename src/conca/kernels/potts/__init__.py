"""Kernels of Potts models. A *unit* is one state of one variable, as in a one-hot encoding."""
