"""A seat, and the job that runs in it."""
