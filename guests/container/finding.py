"""Which engine this machine has, and which users its containers can have."""

import json
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from moorage.confinement.interface import Backend, SandboxError
from moorage.guests.container.engine import DockerEngine, Engine
from moorage.guests.container.inside.plan import IDS, SYSTEM_PATH
from moorage.model import subordinate_ids

_CALL_SECONDS = 120
# Past the ranges that useradd and systemd hand out, and short of the ids that programs take for negative.
_SPARE_RANGE = 0x7000_0000
_FOR_PULLING = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")
_DOCKER_SOCKET = "unix:///var/run/docker.sock"


def find_engine(backend: Backend, folder: Path) -> Engine:
    """It blocks. A SandboxError's text is a `Hosting.obstacle`."""
    path = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"
    if podman := shutil.which("podman"):
        return _podman(podman, path, backend)
    if docker := shutil.which("docker"):
        # With settings of its own, so that no pull can use the logins of the node's user.
        return _docker([docker, f"--config={folder / 'docker'}"], path, backend)
    raise SandboxError("the node has neither Podman nor Docker; install podman there")


def _podman(program: str, path: str, backend: Backend) -> Engine:
    env = {name: value for name, value in os.environ.items() if name.lower() in _FOR_PULLING} | {"PATH": path}
    # crun refuses a machine that has both versions of cgroups.
    if not (runtime := shutil.which("runc", path=path) or shutil.which("crun", path=path)):
        raise SandboxError("Podman has no runtime on the node; install runc there")
    # Even for this it reads its user's settings, and makes folders.
    with tempfile.TemporaryDirectory(prefix=f"{backend.name}-", dir="/tmp") as home:
        apart = env | {"HOME": home, "XDG_RUNTIME_DIR": home, "CONTAINERS_CONF": os.devnull}
        version = _output([program, "--version"], apart, "the node's Podman does not work").split()[-1]
    return Engine(f"Podman {version}", [program, f"--runtime={runtime}"], env, _find_ids(path), backend)


def _docker(command: list[str], path: str, backend: Backend) -> Engine:
    env = {"PATH": path, "DOCKER_HOST": os.environ.get("DOCKER_HOST") or _DOCKER_SOCKET}
    if not env["DOCKER_HOST"].startswith("unix://"):
        raise SandboxError(
            "the node's DOCKER_HOST is not a socket on that machine; unset it, or install podman"
        )
    failure = "the node has no Podman, and cannot use Docker; install podman there"
    found = json.loads(_output([*command, "info", "--format={{json .}}"], env, failure))
    if not found.get("ServerVersion"):
        raise SandboxError(f"{failure} ({' '.join(found.get('ServerErrors') or ())[:400]})")
    if "name=rootless" in (found.get("SecurityOptions") or ()) or "Desktop" in found.get(
        "OperatingSystem", ""
    ):
        raise SandboxError(
            "the node's Docker is rootless or Docker Desktop, which cannot serve; install podman"
        )
    return DockerEngine(f"Docker Engine {found['ServerVersion']}", command, env, None, backend)


def _find_ids(path: str) -> tuple[int, int] | None:
    if os.geteuid() == 0:
        tables = (Path("/proc/self", name).read_text().splitlines() for name in ("uid_map", "gid_map"))
        rows = [[list(map(int, line.split())) for line in table] for table in tables]
        exist = all(any(at <= _SPARE_RANGE <= at + count - IDS for at, _, count in each) for each in rows)
        return (_SPARE_RANGE, _SPARE_RANGE) if exist else None
    if not (shutil.which("newuidmap", path=path) and shutil.which("newgidmap", path=path)):
        return None
    # Those programs are setuid, which a service with NoNewPrivileges cannot use.
    if "\nNoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        return None
    try:
        names = {str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name}
    except KeyError:
        return None
    users, groups = (first_subordinate(Path("/etc", name), names) for name in ("subuid", "subgid"))
    return (users, groups) if users and groups else None


def first_subordinate(table: Path, names: set[str]) -> int | None:
    with suppress(OSError):
        for name, first, count in subordinate_ids.ranges(table.read_text(errors="replace")):
            if name in names and count >= IDS - 1:
                return first
    return None


def _output(command: list[str], env: dict[str, str], failure: str) -> str:
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=_CALL_SECONDS, cwd="/")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"{failure} ({error})") from None
    if done.returncode or not done.stdout.strip():
        raise SandboxError(f"{failure} ({done.stderr.decode(errors='replace').strip()[-400:]})")
    return done.stdout.decode(errors="replace")
