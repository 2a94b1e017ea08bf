"""The solve view: minimization of a problem from a file."""
