"""Compiled code of the table model: its RBM, its Gaussian term and its boosted trees."""
