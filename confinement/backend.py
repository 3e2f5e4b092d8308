"""Open the back end for the system that this is."""

import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from moorage.confinement.interface import Backend, SandboxError


def open_backend(folder: Path, *, private: Sequence[Path] = ()) -> AbstractAsyncContextManager[Backend]:
    """Sweep what an earlier back end of `folder` left, and pick the strongest tier that works here.

    The caller sees to it that a folder has one back end at a time. No sandbox shows a `private` path.
    """
    if sys.platform == "linux":
        from moorage.confinement.linux.backend import open_linux_backend

        return open_linux_backend(folder, private=private)
    if sys.platform == "darwin":
        from moorage.confinement.macos.backend import open_macos_backend

        return open_macos_backend(folder, private=private)
    if sys.platform == "win32":
        from moorage.confinement.windows.backend import open_windows_backend

        return open_windows_backend(folder, private=private)
    raise SandboxError(
        f"Moorage cannot confine jobs on {sys.platform}. Run the node on Linux, macOS or Windows, "
        "or in a Linux virtual machine on this one."
    )
