"""Direct coupling analysis: sequence alignments, and Potts models that are fitted to them."""
