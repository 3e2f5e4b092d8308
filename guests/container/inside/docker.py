"""Run a container on Docker Engine, whose daemon is root's and is shared with whoever else uses it.

All that Moorage makes there bears a label that names the home. The keeper leaves the daemon's root at once,
for a user namespace whose only user is the jobs' own. So an image's files are given to that user as it is
imported, and nothing that a tenant makes belongs to anyone else.
"""

from __future__ import annotations

import hashlib
import os
import subprocess

from moorage.confinement.linux import grants, mounts, processes, view
from moorage.confinement.linux.storage import disk_usage
from moorage.confinement.linux.wire import BadGrant
from moorage.guests.container.inside.plan import HOST_NAME, KIT, TOP, Plan, csv_line

HOME_LABEL, KEEP_LABEL = "moorage.home", "moorage.keep"

_CALL_SECONDS = 600
# A session gains one at each stop, and Docker allows 125.
_MAX_LAYERS = 48
# The keeper watches the limit, and can say that it was passed. The daemon's is for a job that outruns it.
_MEMORY_SLACK_BYTES = 256 << 20


class Client:
    def __init__(self, command: list[str], env: dict[str, str], home: str) -> None:
        self.command, self.env, self.home = command, env, home
        self.label = f"{HOME_LABEL}={home}"

    def __call__(
        self, *arguments: str, seconds: float | None = _CALL_SECONDS, stdin: int | None = None
    ) -> str:
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                env=self.env,
                cwd="/",
                capture_output=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"docker {arguments[0]} did not answer within {seconds} s") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-600:]
            raise OSError(f"docker {arguments[0]} failed: {said}")
        return done.stdout.decode(errors="replace").strip()

    def name(self, kind: str, of: str) -> str:
        """For an image or a container."""
        return f"{self.home}-{kind}-{hashlib.sha256(os.fsencode(of)).hexdigest()[:24]}"

    def has(self, image: str) -> bool:
        """Not by `docker images`, which finds nothing under a name that starts with docker.io."""
        try:
            self("image", "inspect", "--format={{.Id}}", image)
        except OSError as error:
            if "no such image" not in str(error).lower():
                raise
            return False
        return True

    def forget(self, image: str) -> None:
        if self.has(image):
            self("rmi", image)
        self._prune(image)

    def retire(self, *filters: str) -> None:
        """End and remove this home's containers. A session's root is first kept as its next image."""
        options = [f"--filter={each}" for each in (f"label={self.label}", *filters)]
        form = '{{.ID}} {{.State}} {{.Label "' + KEEP_LABEL + '"}}'
        for line in self("ps", "--all", *options, f"--format={form}").splitlines():
            container, state, *image = line.split()
            if image and state != "created":
                self._keep(container, image[0])
            else:
                self("rm", "--force", container)

    def _keep(self, container: str, image: str) -> None:
        self("stop", "-t", "0", container)
        base = self("container", "inspect", "--format={{.Image}}", container)
        if int(self("image", "inspect", "--format={{len .RootFS.Layers}}", base)) < _MAX_LAYERS:
            self("commit", container, image)
            self("rm", container)
            return
        labels = f"--change=LABEL {self.label} {KEEP_LABEL}={image}"
        with subprocess.Popen(
            [*self.command, "export", container], stdout=subprocess.PIPE, env=self.env
        ) as export:
            assert export.stdout
            flat = self("import", labels, "-", stdin=export.stdout.fileno())
        if export.returncode:
            raise OSError("docker export failed")
        self("tag", flat, image)
        self("rm", container)
        self._prune(image)

    def _prune(self, image: str) -> None:
        """The nameless images that a session's root has been."""
        self(
            "image",
            "prune",
            "--force",
            f"--filter=label={self.label}",
            f"--filter=label={KEEP_LABEL}={image}",
        )


class Docker:
    cgroup = None

    def __init__(self, plan: Plan) -> None:
        self._plan, self._docker = plan, Client(plan.engine, plan.engine_env, plan.home)
        self.door = f"{plan.folder}/door"
        os.mkdir(self.door)
        granted = grants.listed(plan)
        for grant in granted:
            if grants.hidden_in(plan, grant):
                raise BadGrant(
                    f"{grant.path} holds Moorage's own files, which Docker cannot hide. Share less."
                )
            if not grant.writable and view.within(os.path.dirname(os.path.dirname(grant.path)), plan.write):
                raise BadGrant(
                    f"{grant.path} lies deep in a writable share, where Docker cannot keep it as it is."
                )
        # The daemon opens each by its path, which a job could swap for a link. The keeper checks what it got.
        plan.identities = {grant.target: identity(grant.open()) for grant in granted}
        assert plan.workspace
        self._name = self._docker.name("root", plan.workspace if plan.lasting else os.urandom(16).hex())
        self._options = self._create_options(granted)

    def start(self, log: int) -> int:
        plan, docker, image = self._plan, self._docker, self._plan.source
        if plan.lasting:
            docker.retire(f"name={self._name}")
            image = self._name if docker.has(self._name) else image
        # Apart from its start, and never cut short, so that no container can appear after `end`.
        docker("create", *self._options, f"--entrypoint={plan.keeper[0]}", image, *plan.keeper[1:])
        command = [*docker.command, "start", "--attach", self._name]
        outputs = [(os.POSIX_SPAWN_DUP2, log, target) for target in (1, 2)]
        return os.posix_spawn(command[0], command, docker.env, file_actions=outputs)

    def measure(self) -> int:
        written = self._docker("container", "inspect", "--size", "--format={{.SizeRw}}", self._name)
        folders = [*(f"{self._plan.workspace}/{name}" for name in view.LASTING), f"{self._plan.folder}/tmp"]
        return sum(map(disk_usage, folders)) + (int(written) if written.isdigit() else 0)

    def end(self, pid: int) -> None:
        os.kill(pid, processes.SIGKILL)
        os.waitpid(pid, 0)
        if self._plan.lasting:
            self._docker.retire(f"name={self._name}")
        else:
            self._docker("rm", "--force", self._name)

    def _create_options(self, granted: list[grants.Grant]) -> list[str]:
        plan = self._plan
        binds = {
            f"{plan.entry}/kit": (plan.kit, False),
            f"{plan.entry}/door": (self.door, False),
            KIT: (plan.kit, False),
            view.WORK: (f"{plan.workspace}/work", True),
            view.HOME: (f"{plan.workspace}/home", True),
            **dict.fromkeys(
                ("/tmp",) if plan.exec_written else ("/tmp", "/var/tmp"), (f"{plan.folder}/tmp", True)
            ),
            **{grant.target: (grant.path, grant.writable) for grant in granted},
        }
        for grant in granted:
            for folder in ("/tmp/", "/var/tmp/"):
                # Or the daemon would make them, and only root could remove them.
                if grant.target.startswith(folder) and folder[:-1] in binds:
                    point = f"{plan.folder}/tmp/{grant.target.removeprefix(folder)}"
                    mounts.make_point(point, is_folder=os.path.isdir(grant.path))
        plan.binds = {target: writable for target, (_, writable) in binds.items()}
        options = [
            "--mount="
            + csv_line("type=bind", f"src={source}", f"dst={target}", *["readonly"] * (not writable))
            for target, (source, writable) in binds.items()
        ]
        owned = "uid={},gid={}".format(*plan.user_ids)
        options += [f"--tmpfs={TOP}:mode=755,{owned}"]
        options += [f"--tmpfs={view.MEMORY}:mode=700,size=16m,nr_inodes=4096,{owned}"]
        options += [f"--label={KEEP_LABEL}={self._name}"] * plan.lasting + ["--read-only"] * (
            not plan.exec_written
        )
        if plan.cpus is not None:
            options.append(f"--cpus={min(plan.cpus, len(os.sched_getaffinity(0))):.2f}")
        if plan.memory_bytes is not None:
            options += [
                f"--{name}={plan.memory_bytes + _MEMORY_SLACK_BYTES}" for name in ("memory", "memory-swap")
            ]
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        return [
            *(f"--name={self._name}", f"--label={self._docker.label}", "--pull=never", "--init=false"),
            *("--network=none", "--dns=127.0.0.1", "--dns-search=.", "--ipc=private", "--userns=host"),
            *(f"--hostname={HOST_NAME}", f"--add-host={HOST_NAME}:127.0.0.1", "--log-driver=none"),
            *(f"--shm-size={memory_bytes // 2}", f"--pids-limit={plan.max_processes + 1}"),
            *("--sysctl=net.ipv4.ip_unprivileged_port_start=0", "--env=LC_ALL=C", "--env=TZ=UTC0"),
            *("--user=0:0", "--cap-drop=ALL", "--cap-add=CHOWN", "--cap-add=SETUID", "--cap-add=SETGID"),
            # Docker's filter denies the keeper its user namespace. The keeper loads a host seat's instead.
            *("--security-opt=no-new-privileges", "--security-opt=seccomp=unconfined"),
            *("--security-opt=label=disable", *options),
        ]


def identity(descriptor: int) -> tuple[int, int]:
    """It closes `descriptor`."""
    status = os.fstat(descriptor)
    os.close(descriptor)
    return status.st_dev, status.st_ino
