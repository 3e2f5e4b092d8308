"""A seat's AppContainer: its identity, what it was granted, its desktop, and the processes made in it.

Windows keeps profiles and access lists when the node dies. So each is written down before it is made, and
`undo` takes back what the note lists, at close or at the next start. A name is never used twice, so an entry
that is missed gives nothing to anyone.
"""

import sys

assert sys.platform == "win32"

import ctypes
import json
import ntpath
import os
import threading
from contextlib import ExitStack, suppress
from ctypes import byref, c_void_p
from functools import partial
from pathlib import Path

from moorage.confinement.windows import access, acls, births, calls, desktops, folders
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.births import Birth, Child
from moorage.confinement.windows.calls import Handle

NOTE_SUFFIX = ".grants"

_NOTE_VERSION = 1
_TO_EDIT = win.READ_CONTROL | win.WRITE_DAC | win.FILE_READ_ATTRIBUTES

# Windows does not promise that profiles can be made and deleted side by side.
_one_profile = threading.Lock()


class AppContainer:
    """Its methods block. Whoever makes one calls `close`, even if `open` failed."""

    def __init__(self, name: str, note: Path) -> None:
        self._name, self._note = name, note
        self._stack = ExitStack()
        self._sid = b""
        self._desktop = ""
        self.folder = ""
        """The profile's own. Windows points LOCALAPPDATA at it, and TEMP and TMP into it."""

    def open(self) -> None:
        self._write_down(version=_NOTE_VERSION, name=self._name)
        self._make_profile()
        self._write_down(sid=acls.sid_text(self._sid), profile=self.folder)
        self._desktop = self._stack.enter_context(desktops.private_desktop(self._name, self._sid))

    def close(self) -> None:
        with suppress(OSError):
            self._stack.close()
        undo(self._note)

    def renew(self) -> None:
        """Drop the profile's files and registry keys. The name, and so the identity and its grants, stay."""
        _delete_profile(self._name, self.folder)
        self._make_profile()

    def grant(self, path: str, *, writable: bool, lasting: bool = True) -> None:
        """A path that is not `lasting` is removed with the seat, and its entry with it."""
        with access.open_itself(path, _TO_EDIT) as handle:
            attributes = access.attributes_of(handle)
            if folders.kind_of(path) == "link" or not access.is_at(handle, path):
                raise OSError("it is a link or junction, or lies behind one")
            if lasting:
                self._write_down(path=path)
            folder = bool(attributes & win.FILE_ATTRIBUTE_DIRECTORY)
            added = acls.grant(self._sid, writable=writable, folder=folder)
            access.edit_list(handle, partial(acls.adding, added=added))

    def create(self, birth: Birth) -> Child:
        """A suspended process, whose token was seen to be this container's and to hold no capability."""
        sid = ctypes.create_string_buffer(self._sid)
        child = births.create(birth, win.SECURITY_CAPABILITIES(ctypes.addressof(sid)), self._desktop)
        try:
            if identity_of(child.handle) != (self._sid, 0):
                raise OSError("Windows was asked for a process in an AppContainer, and made one outside it")
        except BaseException:
            child.close()
            raise
        return child

    def _make_profile(self) -> None:
        purpose = "A sandbox of Moorage's"
        with _one_profile:
            calls.CreateAppContainerProfile(
                self._name, self._name, purpose, None, 0, byref(sid := c_void_p())
            )
        self._sid = access.sid_at(sid)
        calls.FreeSid(sid)
        calls.GetAppContainerFolderPath(acls.sid_text(self._sid), byref(path := c_void_p()))
        self.folder = ctypes.wstring_at(path)
        calls.CoTaskMemFree(path)
        os.makedirs(ntpath.join(self.folder, "Temp"), exist_ok=True)

    def _write_down(self, **facts: object) -> None:
        with open(self._note, "ab") as note:
            note.write(json.dumps(facts).encode() + b"\n")
            note.flush()
            os.fsync(note.fileno())


def identity_of(process: Handle) -> tuple[bytes, int] | None:
    """The AppContainer that a process is in, and how many capabilities it has."""
    if not any(access.token_fact(process, win.TokenIsAppContainer).raw):
        return None
    sid = access.token_sid(process, win.TokenAppContainerSid)
    # Windows may add one that is made of the container's own numbers, and that opens nothing more.
    own = acls.sid_from_text(acls.sid_text(sid).replace("S-1-15-2-", "S-1-15-3-"))
    return sid, len(set(access.token_sids(process, win.TokenCapabilities)) - {own})


def undo(note: Path) -> None:
    """Take back all that can be. If anything is left, so is the note, and the first error is raised."""
    facts: dict[str, str | int] = {}
    paths: list[str] = []
    with suppress(FileNotFoundError):
        for line in note.read_bytes().splitlines():
            with suppress(ValueError):  # Power failed as it was written, so what it announced never happened.
                facts |= (fact := json.loads(line))
                paths += [fact["path"]] if "path" in fact else []
    if facts.get("version", _NOTE_VERSION) != _NOTE_VERSION:
        raise OSError(f"{note} was written by a later release of Moorage")
    errors = []
    for path in reversed(paths):
        try:
            _revoke(path, acls.sid_from_text(str(facts["sid"])))
        except OSError as error:
            errors.append(OSError(f"a grant of {path} could not be taken back: {calls.reason(error)}"))
    try:
        if "name" in facts:
            _delete_profile(str(facts["name"]), str(facts.get("profile", "")))
    except OSError as error:
        if "sid" in facts:  # If not, there may be no profile to delete.
            errors.append(error)
    if errors:
        raise errors[0]
    note.unlink(missing_ok=True)


def _revoke(path: str, sid: bytes) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), access.open_itself(path, _TO_EDIT) as handle:
        # Even if the entry has gone: a crash may have cut short its removal from the files beneath.
        if access.is_at(handle, path):
            access.edit_list(handle, partial(acls.without, sid=sid), always=True)


def _delete_profile(name: str, folder: str) -> None:
    if folder:
        folders.remove(folder)  # Windows does not say what it does with the junctions that a job left.
    with _one_profile:
        calls.DeleteAppContainerProfile(name)
