"""The temperature view, at /landscape: Metropolis chains and the 2-D Ising model."""
