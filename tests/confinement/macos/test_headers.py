"""The numbers, layouts and signatures in `darwin.py`, compiled against Apple's headers for Apple silicon.

A Mac has them. Elsewhere they come with Zig, whose `zig cc` also links against libSystem's symbols.
"""

import ctypes
import subprocess
import sys

import pytest

from moorage.confinement.macos import darwin
from tests.commands import need

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

HEADERS = [
    "stddef.h",
    "termios.h",
    "libproc.h",
    "sys/clonefile.h",
    "sys/sysctl.h",
    "sys/stat.h",
    "mach/mach_time.h",
]
STRUCTURES = {
    darwin.RusageInfo: "rusage_info_v1",
    darwin.FdInfo: "proc_fdinfo",
    darwin.VnodeInfo: "vnode_fdinfowithpath",
    darwin.SocketInfo: "socket_fdinfo",
    darwin.Timebase: "mach_timebase_info",
}
NESTED = {
    "vst": "pvip.vip_vi.vi_stat.",
    "vip": "pvip.",
    "soi": "psi.",
    "ins": "psi.soi_proto.pri_tcp.tcpsi_ini.",
}
C_TYPES = {
    ctypes.c_int: "int",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_char_p: "const char *",
    ctypes.c_void_p: "void *",
    ctypes.POINTER(ctypes.c_size_t): "size_t *",
    ctypes.POINTER(darwin.RusageInfo): "rusage_info_t *",
    ctypes.POINTER(darwin.Timebase): "mach_timebase_info_t",
}
# In the scripts that run in a sandbox, which cannot be imported.
NUMBERS = {
    "IUTF8": 0x4000,
    "CTL_KERN": 1,
    "KERN_PROCARGS2": 49,
    "IPC_CREAT | IPC_EXCL": 0o3000,
    "IPC_RMID": 0,
}


def facts():
    numbers = {
        name: value for name, value in vars(darwin).items() if name[0].isupper() and type(value) is int
    }
    for name, value in (numbers | NUMBERS).items():
        yield f"({name}) == {value}"
    for structure, tag in STRUCTURES.items():
        yield f"sizeof(struct {tag}) == {ctypes.sizeof(structure)}"
        for name, _ in structure._fields_:
            if not name.startswith("_"):
                member, field = NESTED.get(name[:3], "") + name, getattr(structure, name)
                yield f"offsetof(struct {tag}, {member}) == {field.offset}"
                yield f"sizeof(((struct {tag} *)0)->{member}) == {field.size}"
    for name, arguments in darwin.SIGNATURES.items():
        types = [C_TYPES[each] for each in arguments]
        if name == "sysctlbyname":
            types[-1] = "size_t"  # To ctypes that is uint64_t.
        if name != "sandbox_check":
            yield f"__builtin_types_compatible_p(__typeof__({name}), int({', '.join(types)}))"


def test_every_layout_number_and_call_is_as_apples_headers_and_library_have_it(tmp_path):
    compiler = ["cc"] if sys.platform == "darwin" else ["zig", "cc", "-target", "aarch64-macos.15.0"]
    need(compiler[0])
    calls = " + ".join(f"(long){name}" for name in darwin.SIGNATURES)
    lines = [
        *(f"#include <{name}>" for name in (*HEADERS, "sys/ipc.h")),
        *(f'_Static_assert({fact}, "");' for fact in facts()),
        "int sandbox_check(int, const char *, int, ...);",
        "extern const int SANDBOX_CHECK_NO_REPORT;",
        f"int main(void) {{ return {calls} + SANDBOX_CHECK_NO_REPORT; }}",
    ]
    (tmp_path / "facts.c").write_text("\n".join(lines))
    done = subprocess.run([*compiler, "-O0", "facts.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
