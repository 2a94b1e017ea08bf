"""Kernels for polynomials over binary variables, and for MaxSAT."""
