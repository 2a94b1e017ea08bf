"""Pattern files: text grids and images."""
