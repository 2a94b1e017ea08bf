"""`JEPA`: joint-embedding models of images and of transitions, and planning with them."""
