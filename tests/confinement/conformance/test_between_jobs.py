"""Nothing that a job leaves reaches the next, or the machine."""

import os
import sys

import pytest

from tests.confinement.jobs import give_to_jobs, make_tree, python, run, sh

pytestmark = pytest.mark.control("files")

FOLDERS = """
        import fcntl
        folders = [os.getcwd(), os.environ["HOME"], os.environ["TMPDIR"]]
        folders += [path for path in ("/var/tmp", "/dev/shm") if not refused(os.listdir, path)]
"""
DESCRIBE = f"""{FOLDERS}
        for folder in folders:
            status = os.stat(folder)
            names = [] if sys.platform != "linux" or refused(os.listxattr, folder) else os.listxattr(folder)
            flags = bytearray(8)
            refused(fcntl.ioctl, os.open(folder, os.O_RDONLY), 0x80086601, flags)
            print(os.listdir(folder), status.st_mode, status.st_mtime == 12345, names, flags)
            print(getattr(status, "st_flags", 0))
"""


@pytest.mark.parametrize(
    "mischief",
    [
        "open(folder + '/left', 'w')",
        "os.chmod(folder, 0)",
        "os.utime(folder, (12345, 12345))",
        pytest.param("refused(os.setxattr, folder, 'user.left', b'x')", marks=pytest.mark.wants("Linux")),
        "os.mkdir(folder + '/left'); os.chflags(folder + '/left', 2); os.chflags(folder, 2)"
        if sys.platform == "darwin"
        else "refused(fcntl.ioctl, os.open(folder, 0), 0x40086602, (0x80040).to_bytes(8, 'little'))",
        "was = os.stat(folder); os.mkdir(folder + '/left'); os.utime(folder, ns=(0, was.st_mtime_ns))",
    ],
    ids=["file", "mode", "time", "attribute", "flags", "file with the time put back"],
)
async def test_the_next_job_finds_its_folders_as_new(sandbox, mischief):
    before = (await python(sandbox, DESCRIBE)).output
    assert (await python(sandbox, f"{FOLDERS}\n        for folder in folders: {mischief}")).output == ""
    assert (await python(sandbox, DESCRIBE)).output == before


async def test_jobs_in_quick_succession_never_meet_each_others_files(sandbox):
    for _ in range(50):
        assert (
            await sh(sandbox, 'for f in ~/a "$TMPDIR/a" a; do test ! -e "$f"; : >"$f"; done')
        ).output == ""


@pytest.mark.wants("shared memory", "Linux")
async def test_the_next_job_finds_no_ipc_object(sandbox):
    code = """
        import ctypes
        libc, make = ctypes.CDLL(None), sys.argv[1] == "make"
        flags = 0o1000 if make else 0
        found = [libc.shmget(7, 1, flags), libc.semget(7, 1, flags), libc.msgget(7, flags)]
        found.append(ctypes.CDLL("librt.so.1").mq_open(b"/left", os.O_CREAT if make else 0, 0o600, None))
        print([each != -1 for each in found])
    """
    for _ in range(4):  # A sandbox that is no longer new wipes only what it sees has changed.
        assert (await python(sandbox, code, "make")).output == str([True] * 4)
        assert (await python(sandbox, code, "find")).output == str([False] * 4)


@pytest.mark.wants("Linux")
async def test_a_job_has_no_keyring_to_leave_a_key_in(sandbox):
    code = """
        import ctypes
        keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
        get_keyring_id, own_process_keyring = 0, -2
        print(ctypes.CDLL(None).syscall(keyctl, get_keyring_id, own_process_keyring, 1))
    """
    assert (await python(sandbox, code)).output == "-1"


async def test_a_locked_tree_and_a_link_outside_are_removed_and_the_target_is_intact(
    backend, sandbox, outside
):
    give_to_jobs(backend, make_tree(outside, {"precious": "kept"}))
    script = """
        for top in "$HOME" "$TMPDIR" "$PWD"; do
            cd "$top"; mkdir -p a/b; echo x >a/b/f; ln -s "$1" a/b/out; ln -s "$1/precious" out; mkfifo pipe
            chmod 0 a/b/f a/b a .
        done
    """
    result = await sh(sandbox, script, outside)
    assert result.output == ""
    assert {path: each.kind for path, each in result.changes.items()} == {
        "a/b/f": "file",
        "a/b/out": "link",
        "out": "link",
    }
    assert (result.contents, result.changes["a/b/f"].mode) == ({"a/b/f": b"x\n"}, 0)
    assert (await sh(sandbox, 'find . "$HOME" "$TMPDIR" -mindepth 1')).output == ""
    assert ((outside / "precious").read_text(), outside.stat().st_mode & 0o777) == ("kept", 0o755)


async def test_a_tree_deeper_than_any_path_is_removed(sandbox):
    code = """
        for _ in range(2000):
            os.mkdir("deep")
            os.chdir("deep")
        open("bottom", "w").close()
    """
    result = await python(sandbox, code)
    assert result.output == ""
    assert all(os.path.exists(change.source) for change in result.changes.values() if change.kind == "file")
    assert (await run(sandbox, "ls", "-A")).output == ""
    await python(sandbox, code)  # Left for the sandbox's own end to remove.
