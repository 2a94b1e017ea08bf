"""Server-side state that outlives the page. No module here creates a UI element."""
