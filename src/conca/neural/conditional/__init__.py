"""`ConditionalEBM` and `ClassifierEnergy`: energies of a target, given an input."""
