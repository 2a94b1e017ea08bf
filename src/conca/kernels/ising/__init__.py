"""Compiled graph passes and spin sweeps."""
