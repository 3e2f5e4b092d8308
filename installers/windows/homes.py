"""A service's home under ProgramData, where any user may make a folder, and so lie in wait with one."""

import hashlib
import stat
import struct
import sys
from ctypes import byref, c_void_p, sizeof
from functools import partial
from pathlib import Path

from moorage.confinement.windows import access, acls
from moorage.confinement.windows import calls as kernel
from moorage.confinement.windows import layouts as win
from moorage.installers.interface import Undo
from moorage.installers.services import discard_new_home
from moorage.installers.windows import calls
from moorage.model.errors import MoorageError
from moorage.runtime.system import windows_access

assert sys.platform == "win32"

# Nothing is inherited from ProgramData. SYSTEM and the administrators have all, here and beneath.
_CLOSED = "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"


def service_sid(name: str) -> str:
    """That of its virtual account too. It follows from the name, so it is known before the service is."""
    digest = hashlib.sha1(name.upper().encode("utf-16-le"), usedforsecurity=False).digest()
    return "-".join(["S-1-5-80", *map(str, struct.unpack("<5I", digest))])


def make(home: Path, service: str, undo: Undo) -> None:
    sid = service_sid(service)
    trusted = {"SY", "BA", acls.sid_text(access.own_user())}
    if _make_folder(home.parent, f"{_CLOSED}(A;;FRFX;;;AU)", trusted):
        undo.append(home.parent.rmdir)
    if _make_folder(home, f"{_CLOSED}(A;OICI;FA;;;{sid})", {*trusted, sid}):
        undo.append(partial(discard_new_home, home))


def _make_folder(path: Path, rules: str, trusted: set[str]) -> bool:
    """With its access list from the first moment. Returns whether it is new."""
    kernel.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        rules, win.SDDL_REVISION_1, byref(descriptor := c_void_p()), None
    )
    try:
        given = win.SECURITY_ATTRIBUTES(sizeof(win.SECURITY_ATTRIBUTES), descriptor, False)
        calls.CreateDirectoryW(str(path), byref(given))
        return True
    except FileExistsError:
        if _owner(path) not in trusted:
            raise MoorageError(
                f"{path} is a link, or was made by a user who is not an administrator, so the node's key "
                "would not be safe in it; move it away, and try again"
            ) from None
        return False
    finally:
        kernel.LocalFree(descriptor)


def _owner(path: Path) -> str | None:
    if path.lstat().st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        return None
    return windows_access.describe(path).removeprefix("O:").partition("D:")[0]
