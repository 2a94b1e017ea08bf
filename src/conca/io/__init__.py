"""Reading and writing files: bytes, text, delimiters and the model file."""
