"""Logistic regression with a single sigmoid unit."""
