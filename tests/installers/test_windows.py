"""The Windows service against Wine's service control manager and tokens, with no package built."""

import sys

import pytest

from tests.wine.bed import windows_path

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Wine's bed is for Linux")]

HOLDS = """
import ctypes, struct
from moorage.confinement.windows import access, calls

def holds(name):
    assert ctypes.windll.advapi32.LookupPrivilegeValueW(None, name, luid := ctypes.create_string_buffer(8))
    listed = access.token_fact(calls.GetCurrentProcess(), 3).raw  # TokenPrivileges
    return luid.raw in [listed[4 + 12 * at :][:8] for at in range(struct.unpack_from("I", listed)[0])]

print(holds("SeImpersonatePrivilege"), holds("SeChangeNotifyPrivilege"), flush=True)
"""
GIVES_UP = """
import click, contextlib, subprocess, sys
from moorage.cli import service_process

exec(sys.argv[1])
for _ in range(2):  # The second finds none to remove.
    with contextlib.suppress(click.NoSuchOption):
        service_process._serve(service_process.Home(), "node", ["--no-further"], None)
subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
"""
REINSTALLS = """
import subprocess, sys
from pathlib import Path
from moorage.installers import services
from moorage.installers.interface import Service
from moorage.installers.windows import manage
from moorage.model.errors import MoorageError

init, home = manage.WindowsServices(), Path(sys.argv[1])
init.prepare = lambda *_: None
init.write("node", "earlier.exe")
for start in "demand", "disabled", "auto":
    subprocess.run(["sc", "delete", "moorage-node"], check=True)
    subprocess.run(["sc", "create", "moorage-node", "binpath=", "earlier.exe", "start=", start], check=True)
    try:
        services.install(init, Service("node", home, ("C:/absent.exe",)), b"code")
    except MoorageError as error:
        print(manage._config("node").dwStartType, init.read("node"), str(error).splitlines()[-1])
init.remove("node")
"""


def test_neither_the_service_nor_what_it_starts_can_take_on_another_account(wine):
    assert wine.python("-c", GIVES_UP, HOLDS).stdout.splitlines() == ["True True", "False True"]


@pytest.mark.exhaustive
def test_a_reinstall_that_fails_keeps_the_start_type_that_an_admin_chose(wine, tmp_path):
    told = wine.python("-c", REINSTALLS, windows_path(tmp_path)).stdout.splitlines()
    assert told == [f"{start} earlier.exe The service is as it was before." for start in (3, 4, 2)]
