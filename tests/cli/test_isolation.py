"""The promises of the sandbox, through the whole path. tests/confinement has the cases in depth."""

import os
import socket
import subprocess
import sys
from contextlib import closing

from tests.commands import PYTHON, Moorage


def test_a_job_reads_neither_the_users_home_nor_moorages(moorage, tmp_path):
    secret = moorage.write("../user/notes.txt", "secret").resolve()  # No job could follow the `..`.
    tool = moorage.write("../user/bin/tool", "#!/bin/sh\necho ran\n", 0o755)
    env = {"HOME": str(secret.parent), "PATH": f"{tool.parent}:{secret.parent}:{moorage.home}:/usr/bin:/bin"}
    assert moorage("run", "tool", env=env).stdout == "ran\n"
    for path in secret, moorage.home / "token", moorage.home / "coordinator/ca.pem":
        assert path.exists() and moorage("run", "cat", path, env=env, code=1).stdout == ""


def test_a_job_writes_nothing_outside_its_folders(moorage, tmp_path):
    tmp_path.chmod(0o777)
    moorage("run", "--shell", f"mkdir -p {tmp_path}; touch {tmp_path}/escaped ~/escaped", code=None)
    moorage("run", "touch", "/usr/escaped", code=1)
    assert not (tmp_path / "escaped").exists() and not os.path.exists(os.path.expanduser("~/escaped"))


def test_a_job_reaches_no_listener_and_no_process_of_the_host(moorage):
    connect = "import socket; socket.socket(socket.{}).connect({!r})"
    abstract = f"\0moorage-test-{os.getpid()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(abstract, family=socket.AF_UNIX),
        subprocess.Popen(["sleep", "60"]) as bystander,
    ):
        for family, address in ("AF_INET", tcp.getsockname()), ("AF_UNIX", abstract):
            assert "Error" in moorage("run", PYTHON, "-c", connect.format(family, address), code=1).stderr
        moorage("run", "--shell", f"kill {bystander.pid}", code=1)
        assert bystander.poll() is None
        bystander.kill()


def test_a_job_finds_nothing_that_the_last_one_left(moorage):
    script = 'for d in . ~ "$TMPDIR"; do test ! -e "$d/left" || exit 1; touch "$d/left"; done; : {}'
    moorage("map", "--max-running", 1, "--range", "1..3", "--shell", script)


DENY_NAMESPACES = """
import os, sys
from moorage.confinement.linux import syscalls
outside, user, group = os.readlink("/proc/self/ns/user"), os.getuid(), os.getgid()
syscalls.call("unshare", 0x10000000)
syscalls.write("/proc/self/setgroups", "deny")
syscalls.write("/proc/self/uid_map", f"1234 {user} 1")
syscalls.write("/proc/self/gid_map", f"1234 {group} 1")
assert os.readlink("/proc/self/ns/user") != outside
syscalls.write("/proc/sys/user/max_user_namespaces", "0")
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_with_user_namespaces_denied_the_fix_is_shown_and_jobs_are_still_confined(tmp_path, project):
    (secret := tmp_path / "secret").write_text("secret")
    with closing(
        Moorage(tmp_path / "home", project, prefix=[sys.executable, "-c", DENY_NAMESPACES])
    ) as denied:
        denied.write("in", "sent")
        assert "user.max_user_namespaces is 0" in denied("run", "-o", "out", "cp", "in", "out").stderr
        assert denied.read("out") == "sent"
        assert denied.lines("ledger")[-1]["confinement"] == "landlock"
        assert "Permission denied" in denied("run", "cat", secret, code=1).stderr
        assert "net_allowlist" in denied("run", "--allow-net", "example.org", "true", code=125).stderr
