"""UI elements shared by the views."""
