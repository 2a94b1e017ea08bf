"""Higher-order energies over binary variables: polynomials and weighted MaxSAT."""
