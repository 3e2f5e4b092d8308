"""Every Python in a sandbox loads this as `sitecustomize`.

Since 3.12.4, `os.mkdir(path, 0o700)` writes an access list that leaves the AppContainer out, so that
`tempfile.mkdtemp`, and pip with it, makes folders that it cannot use. All that a job makes is private anyway.
"""

import os
import sys

_FIRST_AFFECTED = 0x030B0000  # The change was carried back to 3.11.10.

_mkdir = os.mkdir


def mkdir(path: str, mode: int = 0o777, *, dir_fd: "int | None" = None) -> None:
    """Windows' Python ignores every other mode."""
    _mkdir(path, 0o777, dir_fd=dir_fd)


def _load_the_one_that_this_hides() -> None:
    from importlib.machinery import PathFinder

    own = os.path.normcase(os.path.dirname(__file__))
    spec = PathFinder.find_spec(__name__, [each for each in sys.path if os.path.normcase(each) != own])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    # Older ones have pathlib keep `os.mkdir` in a class, where this would become a method.
    if sys.hexversion >= _FIRST_AFFECTED:
        vars(os)["mkdir"] = mkdir
    _load_the_one_that_this_hides()
