"""What a job cannot do. Each target is the test's own, and belongs to the job's user."""

import ctypes
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from attrs import evolve

from moorage.confinement.interface import Launch, Policy, Tools
from tests.confinement.jobs import POLICY, first_output, give_to_jobs, make_tree, python, sh
from tests.confinement.tiers import open_tier


@pytest.mark.control("files")
async def test_a_job_cannot_read_the_users_home_or_the_nodes(sandbox, folder):
    (folder.parent / "key").write_text("secret")
    with tempfile.NamedTemporaryFile(dir=Path.home()) as own:
        os.chmod(own.name, 0o644)
        code = "print([refused(open, path) for path in sys.argv[1:]])"
        result = await python(sandbox, code, own.name, folder.parent / "key", "/etc/shadow", "/etc/fstab")
    assert result.output == str([True] * 4)


@pytest.mark.control("files")
async def test_a_job_can_neither_read_nor_change_a_file_outside(backend, sandbox, outside):
    give_to_jobs(backend, make_tree(outside, {"file": "secret"}))
    before = (outside / "file").stat()
    code = """
        folder, path = sys.argv[1], sys.argv[1] + "/file"
        os.symlink(path, "link")
        for name in (path, "link"):
            assert refused(open, name) and refused(open, name, "a") and refused(os.truncate, name, 0)
            assert refused(os.chmod, name, 0o777) and refused(os.utime, name)
            assert refused(os.chown, name, -1, os.getgid())
            assert sys.platform != "linux" or refused(os.setxattr, name, "user.a", b"")
        assert refused(os.link, path, "hard") and refused(os.rename, path, "moved")
        assert refused(os.unlink, path)
        assert refused(os.mkdir, folder + "/new") and refused(os.listdir, folder)
    """
    assert (await python(sandbox, code, outside)).output == ""
    assert ((outside / "file").stat().st_ctime_ns, os.listdir(outside)) == (before.st_ctime_ns, ["file"])


@pytest.mark.control("files")
async def test_a_tool_is_read_only_and_a_private_path_inside_it_is_hidden(tier, folder, outside):
    make_tree(outside, {"tool/data": "public", "tool/deep/home/key": "secret", "tool/token": "secret"})
    private = [outside / "tool/deep/home", outside / "tool/token"]
    code = """
        os.chdir(sys.argv[1])
        assert refused(open, "data", "a") and refused(open, "new", "w")
        assert refused(os.fchmod, os.open("data", os.O_RDONLY), 0o777)
        assert refused(open, "deep/home/key") and refused(os.listdir, "deep/home") and refused(open, "token")
        print(open("data").read())
    """
    async with open_tier(tier, folder, private=private) as backend:
        give_to_jobs(backend, outside)
        roots = (*POLICY.tools.roots, str(outside / "tool"), str(outside / "tool/deep/home/key"))
        async with backend.open_sandbox(Policy(Tools(roots, POLICY.tools.env))) as sandbox:
            assert (await python(sandbox, code, outside / "tool")).output == "public"


@pytest.mark.control("files")
async def test_a_job_cannot_read_the_work_of_one_beside_it(backend, sandbox):
    launch = Launch(["sh", "-c", "echo secret >file; echo $PWD/file; exec sleep 60"])
    async with backend.open_sandbox(POLICY) as other, other.start(launch) as process:
        path = (await first_output(process)).decode().strip()
        assert (await python(sandbox, "print(refused(open, sys.argv[1]))", path)).output == "True"


@pytest.mark.control("network")
@pytest.mark.wants("Linux")
async def test_a_job_has_no_way_to_another_machine(sandbox):
    code = """
        import socket
        assert refused(socket.socket, socket.AF_VSOCK)
        assert refused(socket.socket, socket.AF_PACKET, socket.SOCK_RAW)
        print(refused(socket.socket) or len(open("/proc/net/route").readlines()) <= 1)
    """
    assert (await python(sandbox, code)).output == "True"


@pytest.mark.control("loopback")
async def test_a_job_cannot_reach_the_nodes_loopback(sandbox):
    code = """
        import socket
        print(refused(socket.create_connection, ("127.0.0.1", int(sys.argv[1]))))
        refused(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(sys.argv[2]))))
    """
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        assert (await python(sandbox, code, tcp.getsockname()[1], udp.getsockname()[1])).output == "True"
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


@pytest.mark.control("ipc")
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
async def test_a_job_cannot_reach_a_unix_socket_by_path_or_abstract(backend, sandbox, outside, kind):
    code = """
        import socket
        for address in (sys.argv[1], "\\0" + sys.argv[1]):
            assert refused(lambda: socket.socket(socket.AF_UNIX, int(sys.argv[2])).connect(address))
            assert refused(lambda: socket.socketpair(type=int(sys.argv[2]))[0].connect(address))
    """
    with socket.socket(socket.AF_UNIX, kind) as named, socket.socket(socket.AF_UNIX, kind) as abstract:
        named.bind(f"{outside}/socket")
        abstract.bind(f"\0{outside}/socket" if sys.platform == "linux" else f"{outside}/other")
        if kind == socket.SOCK_STREAM:
            named.listen()
            abstract.listen()
        give_to_jobs(backend, outside)
        assert (await python(sandbox, code, outside / "socket", int(kind))).output == ""


@pytest.mark.control("ipc")
async def test_a_job_cannot_signal_trace_or_tune_a_process_outside(backend, sandbox):
    code = """
        import resource
        pid = int(sys.argv[1])
        assert refused(os.kill, pid, 9) and refused(os.setpriority, os.PRIO_PROCESS, pid, 19)
        assert refused(open, "/proc/%d/mem" % pid) and refused(open, "/proc/%d/environ" % pid)
        assert sys.platform != "linux" or refused(resource.prlimit, pid, resource.RLIMIT_NOFILE, (9, 9))
    """
    identity = {"user": backend.owner[0], "group": backend.owner[1]} if backend.owner else {}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **identity) as bystander:
        assert (await python(sandbox, code, bystander.pid)).output == ""
    assert bystander.returncode == 0


@pytest.mark.control("ipc")
async def test_a_job_cannot_attach_the_nodes_shared_memory(sandbox):
    libc = ctypes.CDLL(None)
    segment = libc.shmget(0, ctypes.c_size_t(1), 0o666)
    try:
        code = "import ctypes; print(ctypes.CDLL(None).shmat(int(sys.argv[1]), None, 0))"
        assert (await python(sandbox, code, segment)).output == "-1"
    finally:
        assert libc.shmctl(segment, 0, None) == 0


@pytest.mark.control("ipc")
@pytest.mark.wants("Linux")
async def test_a_job_cannot_tamper_with_what_starts_the_next(sandbox):
    report = "cd /proc/self; cat limits oom_score_adj; nice; umask; grep -E '^(SigIgn|Cpus)' status"
    before = (await sh(sandbox, report)).output
    code = """
        import ctypes, resource, signal
        keeper = os.getppid()
        for number in range(1, 65):
            refused(os.kill, keeper, number)
        assert ctypes.CDLL(None).ptrace(16, keeper, 0, 0) == -1
        for name in ("mem", "fd/3", "oom_score_adj"):
            assert refused(open, "/proc/%d/%s" % (keeper, name), "r+b")
        assert refused(resource.prlimit, keeper, resource.RLIMIT_NOFILE, (9, 9))
        assert refused(os.sched_setaffinity, keeper, {min(os.sched_getaffinity(0))})
        assert refused(os.setpriority, os.PRIO_PROCESS, keeper, 19)
        assert refused(os.setpriority, os.PRIO_PGRP, os.getpgid(keeper) or 1, 19)
        os.nice(5), os.umask(0o77), signal.signal(signal.SIGINT, signal.SIG_IGN)
    """
    assert (await python(sandbox, code)).output == ""
    assert (await sh(sandbox, report)).output == before


@pytest.mark.wants("Linux")
async def test_a_job_has_no_privilege_and_can_gain_none(sandbox):
    script = """
        id -u; id -G; grep -E '^(CapPrm|CapEff|CapAmb|NoNewPrivs|SigIgn|SigBlk)' /proc/self/status
        ! unshare -U true
    """
    user, groups, *lines = (await sh(sandbox, script)).output.splitlines()
    assert "0" not in (user, *groups.split())
    fields = {name: int(value, 16) for name, value in map(str.split, lines)}
    fields["SigIgn:"] &= ~(0b11 << 31)  # glibc's posix_spawn ignores the two that it keeps for threads.
    assert {name for name, value in fields.items() if value} == {"NoNewPrivs:"}


async def test_a_job_inherits_only_its_three_streams(sandbox):
    code = "print([each for each in range(256) if not refused(os.fstat, each)])"
    assert (await python(sandbox, code)).output == "[0, 1, 2]"


@pytest.mark.wants("own /proc")
async def test_a_job_sees_only_its_own_processes(sandbox):
    code = "print([name for name in os.listdir('/proc') if name.isdigit()] == [str(os.getpid())])"
    assert (await python(sandbox, code)).output == "True"


@pytest.mark.control("exec_written")
@pytest.mark.wants("Linux")
async def test_a_written_program_runs_by_no_route(backend):
    code = """
        import shutil, subprocess
        loader = next(line.split()[-1] for line in open("/proc/self/maps") if "/ld-" in line)
        for folder in (".", os.environ["HOME"], "/tmp", "/var/tmp", "/dev/shm"):
            copy = shutil.copy("/bin/true", folder)
            assert refused(subprocess.call, [copy]) and subprocess.call([loader, copy]) != 0
        assert __import__("ctypes").CDLL(None).memfd_create(b"program", 0) == -1
    """
    async with backend.open_sandbox(evolve(POLICY, exec_written=False)) as sandbox:
        assert (await python(sandbox, code)).output == ""
