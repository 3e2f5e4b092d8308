"""What stands for the AppContainer under Wine, which has none. It confines nothing, and only tests have it.

It answers the three calls for profiles, makes a process outside the container, and says that it is inside.
All else is the product's own code: access lists, desktops, Job Objects, pipes and the relay.
"""

import ctypes
import hashlib
import os
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from moorage.confinement.windows import access, acls, births, calls, containers

IS_WINE = hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
PROFILES = os.path.join(os.path.realpath(tempfile.gettempdir()), "Packages")


def install(set_attribute=setattr):
    names, asked, create = {}, {}, births.create
    ole, advapi = ctypes.WinDLL("ole32"), ctypes.WinDLL("advapi32")
    ole.CoTaskMemAlloc.restype = ctypes.c_void_p

    def make_profile(name, title, purpose, capabilities, count, sid):
        parts = struct.unpack("<7I", hashlib.sha256(name.encode()).digest()[:28])
        names[text := "-".join(map(str, ("S-1-15-2", *parts)))] = name
        os.makedirs(f"{PROFILES}\\{name}\\AC")
        assert advapi.ConvertStringSidToSidW(text, sid)

    def folder_path(sid, path):
        text = f"{PROFILES}\\{names[sid]}\\AC\0".encode("utf-16-le")
        path._obj.value = ole.CoTaskMemAlloc(len(text))
        ctypes.memmove(path._obj, text, len(text))

    def delete_profile(name):
        if os.path.isdir(f"{PROFILES}\\{name}"):
            os.rmdir(f"{PROFILES}\\{name}")

    def create_and_remember(birth, container, desktop):
        child = create(birth, None, desktop)
        if container:
            sid = ctypes.string_at(container.AppContainerSid, len(acls.ALL_PACKAGES) + 24)
            asked[child.handle.value] = sid, container.CapabilityCount
        return child

    set_attribute(calls, "CreateAppContainerProfile", make_profile)
    set_attribute(calls, "GetAppContainerFolderPath", folder_path)
    set_attribute(calls, "DeleteAppContainerProfile", delete_profile)
    set_attribute(births, "create", create_and_remember)
    set_attribute(containers, "identity_of", lambda process: asked[process.value])


def link_folder(link, target):
    """Wine can make no junction, but shows a link of Linux's to a folder as one."""
    _on_linux("/bin/ln", "-s", _linux_path(target), _linux_path(link), until=lambda: os.path.isdir(link))


def unlink_folder(link):
    """Nor can it remove one."""
    _on_linux("/bin/rm", "-f", _linux_path(link), until=lambda: not os.path.isdir(link))


def _linux_path(path):
    translate = ctypes.CDLL("kernel32").wine_get_unix_file_name
    translate.restype = ctypes.c_char_p
    return translate(str(path)).decode()


def _on_linux(*words, until):
    """Wine cannot wait for a program of Linux's."""
    os.system(subprocess.list2cmdline(["start", "/unix", *words]))
    deadline = time.monotonic() + 20
    while not until():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def keep_access_lists(store, set_attribute=setattr):
    """Wine takes an access list and keeps only a mode. This keeps the list too, as a file in `store`."""
    read, write = access.read_list, access.write_list

    def kept_at(handle):
        calls.GetFinalPathNameByHandleW(handle, path := ctypes.create_unicode_buffer(4096), len(path), 0)
        return Path(store, hashlib.sha256(path.value.encode()).hexdigest())

    def read_list(handle, *kind):
        acl, protected = read(handle, *kind)
        return kept_at(handle).read_bytes() if kept_at(handle).exists() else acl, protected

    def write_list(handle, acl, **options):
        assert ctypes.WinDLL("advapi32").IsValidAcl(acl)
        write(handle, acl, **options)
        kept_at(handle).write_bytes(acl)

    os.makedirs(store, exist_ok=True)
    set_attribute(access, "read_list", read_list)
    set_attribute(access, "write_list", write_list)
