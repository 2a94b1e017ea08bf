"""Coefficient validation, the spin graph, exact reduction and enumeration."""
