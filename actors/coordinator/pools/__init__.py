"""Pools: nodes that run as Slurm jobs, for as long as there is work for them."""

NEWS = "pools"
"""Posted on the bulletin when somebody has added a pool."""
