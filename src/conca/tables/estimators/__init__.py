"""`TableModel`, `TableNeuron` and the scikit-learn wrappers."""
