"""What is particular to Linux: system calls, denied namespaces, overlays, and the ordinary user."""

import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Policy, SandboxError
from moorage.confinement.linux import advice, broker, syscalls
from moorage.confinement.linux.backend import open_linux_backend
from moorage.confinement.probe import measure
from tests.confinement.jobs import POLICY, give_to_jobs, make_tree, python, run, sh
from tests.confinement.tiers import open_tier

CHECKOUT = Path(__file__).parents[2]
ORDINARY_USER = 64321
LINUX_FILES = [
    "conformance",
    *(f"test_{name}.py" for name in ("lifecycle", "probe", "linux", "lodging_lifecycle")),
]
# A Mac's node is never root, who is not held up by a file's mode.
MACOS_FILES = [f"macos/test_{name}.py" for name in ("conformance", "lifecycle", "reach", "watch")]
DEPEND_ON_THE_USER = (
    "locked_tree or chmod or unlisted or than_its_cap or table_says or denied or beside_it"
    " or controlling_terminal or another_workspace or break_the_keeper"
)

# It denies user namespaces from inside one of its own, which changes nothing for the machine.
DENIED_NODE = """
import os, pathlib, sys
from moorage.confinement.linux import namespaces, syscalls

root = os.geteuid() == 0
if root:
    namespaces.unshare_as_root(syscalls.CLONE_NEWUSER)
else:
    user, group = os.geteuid(), os.getegid()
    syscalls.call("unshare", syscalls.CLONE_NEWUSER)
    syscalls.write("/proc/self/setgroups", "deny")
    syscalls.write("/proc/self/uid_map", f"{user} {user} 1")
    syscalls.write("/proc/self/gid_map", f"{group} {group} 1")
assert os.readlink("/proc/self/ns/user") != sys.argv[2]
syscalls.write("/proc/sys/user/max_user_namespaces", "0")

import trio
from moorage.confinement.backend import open_backend
from moorage.confinement.probe import measure

async def main():
    async with open_backend(pathlib.Path(sys.argv[1])) as backend:
        found = await measure(backend)
    print(found.tier, found.controls["files"].level, found.controls["network"].level, found.advice)

trio.run(main)
"""


@pytest.mark.parametrize(("column", "header"), [(0, "*/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_system_call_numbers_match_the_kernels_headers(column, header):
    paths = [path for path in Path("/usr/include").glob(header) if column or "x86_64" in str(path)]
    if not paths:
        pytest.skip("the kernel's headers are not installed")
    defined = {name: int(n) for name, n in re.findall(r"#define __NR_(\w+)\s+(\d+)", paths[0].read_text())}
    for name, row in syscalls.TABLE.items():
        if row[column] is None or row[column] <= max(defined[each] for each in defined if each != "syscalls"):
            assert defined.get(name) == row[column], name


@pytest.mark.skipif(syscalls.MACHINE != "x86_64" or not shutil.which("cc"), reason="needs x86-64 and cc")
async def test_the_32_bit_system_calls_are_refused(sandbox):
    source = 'int main(){long r; asm volatile("int $0x80":"=a"(r):"a"(20)); return (int)r != -38;}'
    ending = (await sh(sandbox, 'echo "$1" >a.c; cc a.c; exec ./a.out', source)).exit
    assert ending.code in (0, 139)  # A kernel built without them faults instead.


async def test_a_job_may_clone_or_ask_about_a_file_and_make_no_other_request_of_its_file_system(sandbox):
    """With no descriptor, a request that the filter lets through gets EBADF."""
    refused = {
        "BTRFS_IOC_SUBVOL_CREATE": 0x5000940E,
        "BTRFS_IOC_SNAP_CREATE_V2": 0x50009417,
        "BTRFS_IOC_SUBVOL_SETFLAGS": 0x4008941A,
        "BCH_IOCTL_SUBVOLUME_CREATE": 0x4020BC10,
        "F2FS_IOC_SET_PIN_FILE": 0x4004F50D,
        "ZFS_IOC_SETDOSFLAGS": 0x40088302,
        "FAT_IOCTL_SET_ATTRIBUTES": 0x40047211,
        "FS_IOC_SETFLAGS": 0x40086602,
        "FS_IOC_FSSETXATTR": 0x401C5820,
        "FS_IOC_SETVERSION": 0x40087602,
        "FS_IOC_ENABLE_VERITY": 0x40806685,
        "FS_IOC_SET_ENCRYPTION_POLICY": 0x800C6613,
        "FS_IOC_ADD_ENCRYPTION_KEY": 0xC0506617,
        "FS_IOC_REMOVE_ENCRYPTION_KEY": 0xC0406618,
        "EXT4_IOC_MIGRATE": 0x6609,
        "LL_IOC_LMV_SETSTRIPE": 0xC00866F0,
        "CEPH_IOC_SET_LAYOUT_POLICY": 0x40289705,
        "CIFS_IOC_SET_INTEGRITY": 0xCF04,
        "OCFS2_IOC_REFLINK": 0x40186F04,
    }
    allowed = {
        "FICLONE": 0x40049409,
        "FICLONERANGE": 0x4020940D,
        "FS_IOC_GETFLAGS": 0x80086601,
        "FS_IOC_FSGETXATTR": 0x801C581F,
        "FS_IOC_FIEMAP": 0xC020660B,
        "PROCMAP_QUERY": 0xC0686611,
        "TCGETS": 0x5401,
    }
    code = """
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        for name, request in (word.split("=") for word in sys.argv[1:]):
            libc.ioctl(-1, ctypes.c_ulong(int(request)), None)
            if ctypes.get_errno() == errno.ENOTSUP:
                print(name)
    """
    result = await python(sandbox, code, *(f"{name}={n}" for name, n in (refused | allowed).items()))
    assert result.output.split() == list(refused)


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_CORE)[1] == 0, reason="needs a hard core limit over 0")
async def test_the_limit_on_cores_is_the_only_one_that_also_stops_a_piped_dump(sandbox):
    result = await python(sandbox, "import resource; print(*resource.getrlimit(resource.RLIMIT_CORE))")
    assert result.output == "1 1"


async def test_a_pair_of_sockets_is_of_no_family_but_unix(sandbox):
    code = """
        import _socket
        _socket.socketpair()
        try:
            _socket.socketpair(_socket.AF_INET)
        except OSError as error:
            print(type(error).__name__)
    """
    assert (await python(sandbox, code)).output == "PermissionError"


def test_only_a_pty_gives_the_number_of_a_terminal():
    master, terminal = os.openpty()
    with open(master), open(terminal):
        described = Path(f"/proc/self/fdinfo/{master}").read_bytes()
        assert f"/dev/pts/{broker.terminal_index(described)}" == os.ttyname(terminal)
    common = described.partition(b"tty-index:")[0]
    for name in b"x tty-index: 0", b"x\ntty-index:\t0":  # A job may name a GPU's buffer.
        assert broker.terminal_index(common + b"size:\t1\nexp_name:\tdrm\nname:\t%s\n" % name) is None
    assert broker.terminal_index(common) is None


async def test_the_strongest_tier_is_chosen(folder):
    async with open_backend(folder) as backend:
        assert (backend.intended.tier, backend.intended.advice) == ("namespaces", "")


def test_with_user_namespaces_denied_landlock_stands_in_and_the_cause_is_named(folder):
    command = [sys.executable, "-c", DENIED_NODE, folder, os.readlink("/proc/self/ns/user")]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert output.startswith("landlock enforced enforced ")
    assert "user.max_user_namespaces is 0" in output


async def test_where_no_tier_works_nothing_runs(folder, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    async with open_linux_backend(folder) as backend:
        found = await measure(backend)
        with pytest.raises(SandboxError, match="No job can be confined"):
            async with backend.open_sandbox(Policy()):
                pytest.fail("a sandbox opened")
    assert (found.tier, {control.level for control in found.controls.values()}) == ("none", {"absent"})
    assert "User namespaces" in found.advice
    assert "Landlock" in found.advice


@pytest.mark.parametrize(
    ("path", "text", "fix"),
    [
        ("sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "userns,"),
        ("sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
        ("self/status", "Name:\tpython\nSeccomp:\t2\n", "seccomp=FILE"),
    ],
)
def test_advice_gives_the_narrow_fix(tmp_path, path, text, fix):
    make_tree(tmp_path, {"self/status": "", "self/mountinfo": "", path: text})
    given = advice.explain("write: Operation not permitted", tmp_path)
    assert fix in given
    assert "apparmor_restrict_unprivileged_userns=0" not in given


async def test_layers_are_not_copied_where_an_overlay_works(folder):
    layer = make_tree(folder.parent / "layer", {"big": "x" * (4 << 20)})
    async with open_tier("namespaces", folder) as backend, backend.open_sandbox(POLICY) as sandbox:
        result = await run(sandbox, "stat", "-fc", "%T", ".", layers=[give_to_jobs(backend, layer)])
        assert (result.output, list(folder.rglob("big"))) == ("overlayfs", [])


async def test_with_no_overlay_layers_are_copied_once_and_only_changes_are_restored(folder):
    layers = [make_tree(folder.parent / "layer", {"d/kept": "kept", "d/changed": "old"})]
    script = "stat -c '%i %z' d/kept; cat d/changed; printf new >d/changed"
    async with (
        open_tier("namespaces", folder, without=["overlay"]) as backend,
        backend.open_sandbox(POLICY) as sandbox,
    ):
        results = [await sh(sandbox, script, layers=layers) for _ in range(3)]
    assert len({result.output for result in results}) == 1
    assert [result.contents for result in results] == [{"d/changed": b"new"}] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="this run is an ordinary user's already")
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("files", "cases"),
    [
        pytest.param(LINUX_FILES, DEPEND_ON_THE_USER, id="in short"),
        pytest.param(LINUX_FILES, "", id="in full", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
        pytest.param(MACOS_FILES, "", id="macos", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_the_same_holds_for_an_ordinary_user(outside, files, cases):
    """The tests' packages are pure Python or use the stable ABI, so another Python can share them."""
    os.chown(outside, ORDINARY_USER, ORDINARY_USER)
    (outside / "home").mkdir()
    os.chown(outside / "home", ORDINARY_USER, ORDINARY_USER)
    paths = [str(CHECKOUT / "src"), sysconfig.get_path("purelib")]
    env = {"PATH": os.defpath, "HOME": str(outside / "home"), "PYTHONPATH": os.pathsep.join(paths)}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPYCACHEPREFIX": str(outside / "bytecode")}
    as_user = {"user": ORDINARY_USER, "group": ORDINARY_USER, "extra_groups": [], "env": env, "cwd": outside}

    def works(python):
        try:
            trial = [python, "-c", "import sys, psutil, pytest, moorage; assert sys.version_info >= (3, 11)"]
            return subprocess.run(trial, capture_output=True, **as_user).returncode == 0
        except OSError:
            return False

    if (python := next(filter(works, [sys.executable, "/usr/bin/python3"]), None)) is None:
        pytest.skip("an ordinary user can reach no Python 3.11 with this checkout and its packages")
    here = Path(__file__).parent
    command = [python, "-m", "pytest", "-qx", "-p", "pytest_trio.plugin", "-p", "pytest_timeout"]
    command += ["-p", "no:cacheprovider", f"--basetemp={outside}/t", f"--confcutdir={here}"]
    command += [*(here / name for name in files), "-k", cases]
    result = subprocess.run(command, capture_output=True, text=True, **as_user)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
