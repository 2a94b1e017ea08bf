"""Default architectures and Hopfield layers."""
