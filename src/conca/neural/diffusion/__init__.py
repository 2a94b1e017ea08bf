"""`Diffusion`: a noise-conditional energy, its training and its samplers."""
