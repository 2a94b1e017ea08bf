"""Column types, binning and value formats."""
