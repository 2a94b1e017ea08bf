"""Sampling, enumeration and likelihood for fixed parameters."""
