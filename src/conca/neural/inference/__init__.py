"""Sampling and optimization of continuous energies: warm-up, HMC, L-BFGS, basin hopping."""
