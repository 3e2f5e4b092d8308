"""Moorage runs work that you do not fully trust on the computers you already own."""
