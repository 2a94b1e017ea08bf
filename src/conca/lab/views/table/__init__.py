"""The table view: fitting a `TableModel` to an uploaded file, and querying it."""
