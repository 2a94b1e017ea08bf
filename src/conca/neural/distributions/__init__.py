"""Gaussian and Student's t mixtures in PyTorch."""
