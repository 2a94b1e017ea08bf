"""Problem file readers."""
