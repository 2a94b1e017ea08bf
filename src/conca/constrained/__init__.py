"""Constrained quadratic models, and the recovery of constraints from penalty QUBOs."""
