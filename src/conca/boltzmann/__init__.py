"""Boltzmann machines: restricted, general and deep."""
