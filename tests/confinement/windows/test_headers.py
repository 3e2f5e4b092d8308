"""Every structure, constant and function that Moorage declares, against MinGW's headers and libraries."""

import ast
import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from moorage.confinement.windows import acls, calls, layouts
from moorage.installers.windows import calls as service_calls
from moorage.installers.windows import winsvc
from tests.commands import need

pytestmark = pytest.mark.slow

HEADERS, LIBRARIES = Path("/usr/share/mingw-w64/include"), Path("/usr/x86_64-w64-mingw32/lib")
# Exported by ntdll.dll since Windows XP, and declared in no header.
UNDECLARED = {"NtSuspendProcess", "NtResumeProcess"}
# These are from the Windows SDK's own headers. MinGW 10 lacks them, so only a newer one checks them.
NEWER = {
    **dict.fromkeys(("ERROR_VIRUS_INFECTED", "ERROR_ELEVATION_REQUIRED"), "winerror.h"),
    **dict.fromkeys(
        ("WTSINFOEXW", "WTSINFOEX_LEVEL1_W", "WTSSessionInfoEx", "WTS_SESSIONSTATE_LOCK"), "wtsapi32.h"
    ),
}
CALLS = [each for each in (vars(calls) | vars(service_calls)).values() if isinstance(each, calls.Call)]

PRELUDE = """
// MinGW tests this, and not the next, for what came with later releases of Windows 10.
#define _WIN32_WINNT 0x0A000006
#define NTDDI_VERSION 0x0A000006
#define WIN32_NO_STATUS
#include <windows.h>
#undef WIN32_NO_STATUS
#include <ntstatus.h>
#include <aclapi.h>
#include <objbase.h>
#include <pdh.h>
#include <pdhmsg.h>
#include <sddl.h>
#include <userenv.h>
#include <wtsapi32.h>

template <class T> constexpr int width = sizeof(T);
template <> constexpr int width<void> = 0;
// A digit for the width of the result, and one for each argument's.
template <class R, class... A> constexpr long long widths(R (*)(A...)) {
    long long digits = 10 + width<R>;
    ((digits = digits * 10 + width<A>), ...);
    return digits;
}
"""


def claims():
    for name, value in (vars(layouts) | vars(winsvc)).items():
        if name in NEWER and name not in (HEADERS / NEWER[name]).read_text():
            continue
        if isinstance(value, int):
            yield f"(DWORD)({name}) == {value}u"
        elif isinstance(value, type) and value.__module__ in (layouts.__name__, winsvc.__name__):
            yield f"sizeof({name}) == {ctypes.sizeof(value)} && alignof({name}) == {ctypes.alignment(value)}"
            for field, kind in value._fields_:
                yield f"__builtin_offsetof({name}, {field}) == {getattr(value, field).offset}"
                yield f"sizeof({name}::{field}) == {ctypes.sizeof(kind)}"
    for call in CALLS:
        if call.name not in UNDECLARED:
            digits = "".join(
                str(ctypes.sizeof(each) if each else 0) for each in (call.result, *call.arguments)
            )
            yield f"widths(&{call.name}) == 1{digits}LL"
    # The probe's job can import nothing of Moorage's, so it has constants of its own.
    for line in ast.parse(Path(layouts.__file__).with_name("probe_job.py").read_text()).body:
        if isinstance(line, ast.Assign) and line.targets[0].id[0].isupper():
            yield f"{line.targets[0].id} == {line.value.value}"
    yield f"sizeof(ACL) == {acls.HEADER.size} && __builtin_offsetof(ACL, AclSize) == 2"
    yield "__builtin_offsetof(ACL, AceCount) == 4 && __builtin_offsetof(ACE_HEADER, AceSize) == 2"
    yield f"__builtin_offsetof(ACCESS_ALLOWED_ACE, SidStart) == {len(acls.allow(b'', 0))}"
    yield "__builtin_offsetof(TOKEN_USER, User.Sid) == 0"
    yield "__builtin_offsetof(TOKEN_APPCONTAINER_INFORMATION, TokenAppContainer) == 0"


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_every_size_offset_constant_and_signature_is_the_headers(processor):
    need("clang", "x86_64-w64-mingw32-nm")
    source = PRELUDE + "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims())
    flags = f"--target={processor}-w64-windows-gnu -x c++ -std=c++17 -fsyntax-only -ferror-limit=0 -w"
    command = ["clang", *flags.split(), "-nostdlibinc", "-isystem", HEADERS, "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert [line for line in done.stderr.splitlines() if "error" in line] == []
    assert (done.returncode, source.count("static_assert") > 300) == (0, True)


def test_every_function_is_in_the_library_that_it_is_sought_in():
    need("x86_64-w64-mingw32-nm")
    for library in {call.library for call in CALLS}:
        command = [shutil.which("x86_64-w64-mingw32-nm"), LIBRARIES / f"lib{library}.a"]
        exported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
        assert {call.name for call in CALLS if call.library == library} - exported == set()
