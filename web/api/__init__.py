"""The admin API. Every route needs a token."""
