"""Confinement on Windows: an AppContainer for each seat, and a Job Object for each job. See docs/windows.md.

`layouts`, `calls`, `acls`, `commands` and `endings` can be imported on any system, so that they can be tested
there. The other modules assert that this is Windows.
"""
