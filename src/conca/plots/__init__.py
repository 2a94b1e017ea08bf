"""Plots of models and results. The functions return Matplotlib objects and do not call `show`."""
