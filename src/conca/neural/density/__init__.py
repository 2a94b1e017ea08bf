"""Normalized densities that are fitted without gradient descent, and that networks correct."""
