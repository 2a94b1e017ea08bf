"""All compiled code. Arrays go in and arrays come out; no kernel knows a model class."""
