"""Actors, supervisors, typed links, identity and a blob store for Trio. Knows nothing of jobs."""
