"""Ising, QUBO and MaxCut problems: the model, its file formats, samplers and optimizers."""
