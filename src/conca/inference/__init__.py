"""Model-independent algorithms: multistart search, MCMC, tempering, AIS and enumeration."""
