"""The Potts model over categorical variables: its coefficients, chains and optimizers."""
