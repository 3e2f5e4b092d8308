"""A desktop for each seat, where its windows are never shown and cannot reach the owner's.

A program that loads user32.dll must be let into a window station and a desktop, or it does not start. Those
of a service let no AppContainer in.
"""

import sys

assert sys.platform == "win32"

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_uint32, c_void_p, sizeof
from functools import partial

from moorage.confinement.windows import access, acls, calls
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.calls import Handle

_INTERACTIVE = "winsta0"
# Not the clipboard, the screen, hooks, or the right to bring the desktop to the front.
_IN_STATION = (
    win.READ_CONTROL
    | win.WINSTA_ENUMDESKTOPS
    | win.WINSTA_READATTRIBUTES
    | win.WINSTA_ACCESSGLOBALATOMS
    | win.WINSTA_EXITWINDOWS  # Connecting asks for it. The Job Object forbids its use.
)
_ON_DESKTOP = (
    win.READ_CONTROL
    | win.DESKTOP_READOBJECTS
    | win.DESKTOP_WRITEOBJECTS
    | win.DESKTOP_CREATEWINDOW
    | win.DESKTOP_CREATEMENU
    | win.DESKTOP_ENUMERATE
)


def station_name() -> str:
    name = ctypes.create_unicode_buffer(win.MAX_PATH)
    station = calls.GetProcessWindowStation()
    calls.GetUserObjectInformationW(station, win.UOI_NAME, name, sizeof(name), byref(c_uint32()))
    return name.value


def is_interactive() -> bool:
    return station_name().lower() == _INTERACTIVE


@contextmanager
def private_desktop(name: str, sid: bytes) -> Iterator[str]:
    """Yields its name as a new process is given it. Windows removes it when its last handle closes."""
    station = station_name()
    with ExitStack() as stack:
        if not is_interactive():
            opened = calls.OpenWindowStationW(station, False, win.READ_CONTROL | win.WRITE_DAC)
            stack.callback(calls.CloseWindowStation, opened)
            edit = partial(access.edit_list, Handle(opened), kind=win.SE_WINDOW_OBJECT)
            edit(partial(acls.adding, added=[acls.allow(sid, _IN_STATION)]))
            stack.callback(edit, partial(acls.without, sid=sid))
        user, container = acls.sid_text(access.own_user()), acls.sid_text(sid)
        rules = f"D:(A;;GA;;;SY)(A;;GA;;;{user})(A;;{_ON_DESKTOP:#x};;;{container})S:(ML;;NW;;;LW)"
        calls.ConvertStringSecurityDescriptorToSecurityDescriptorW(
            rules, win.SDDL_REVISION_1, byref(descriptor := c_void_p()), None
        )
        try:
            security = win.SECURITY_ATTRIBUTES(sizeof(win.SECURITY_ATTRIBUTES), descriptor)
            desktop = calls.CreateDesktopW(name, None, None, 0, _ON_DESKTOP, byref(security))
        finally:
            calls.LocalFree(descriptor)
        stack.callback(calls.CloseDesktop, desktop)
        yield f"{station}\\{name}"
