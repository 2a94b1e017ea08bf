"""Argument validation, exception types, seeds and numerical helpers."""
