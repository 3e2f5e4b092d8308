"""Services on Windows."""
