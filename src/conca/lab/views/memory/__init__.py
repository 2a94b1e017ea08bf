"""The memory view: storage and recall in a Hopfield network."""
