"""Putting Moorage on a machine: as a service of its init system, and as a package."""
