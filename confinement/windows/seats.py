"""What a sandbox is made of: an AppContainer, its folders, its grants, and its variables. It all blocks."""

import sys

assert sys.platform == "win32"

import getpass
import ntpath
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from moorage.confinement.interface import GrantError, Policy, Tools
from moorage.confinement.windows import access, acls, calls, commands, containers, endings, folders, reach
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.births import Birth, Child
from moorage.confinement.windows.calls import Handle
from moorage.confinement.windows.endings import CannotExecute
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.tools import discover_tools

CONSOLE_HOSTS = 1
"""A console has a conhost.exe, which counts among the processes of the Job Object."""

_SYSTEM_PATH = ("System32", "", r"System32\Wbem", r"System32\WindowsPowerShell\v1.0", r"System32\OpenSSH")
_OF_THE_MACHINE = (
    *reach.PROGRAM_FOLDERS,
    *(
        "CommonProgramFiles",
        "CommonProgramFiles(x86)",
        "CommonProgramW6432",
        "ProgramData",
        "ALLUSERSPROFILE",
    ),
    *("NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE", "PROCESSOR_IDENTIFIER", "OS"),
)
# For a script that says `python3`. The node itself finds python.exe under that name.
_PYTHON3 = "python3.cmd", b"@python %*\r\n"
_LONGEST_CWD = win.MAX_PATH - 2


def shell() -> str:
    return ntpath.join(reach.windows_folder(), "System32", "cmd.exe")


def plain_environment(tools: Tools) -> dict[str, str]:
    """The node's own Python comes after the tools, so that there always is one."""
    root = reach.windows_folder()
    plain = {name: os.environ[name] for name in _OF_THE_MACHINE if name in os.environ}
    plain |= {"SystemRoot": root, "windir": root, "SystemDrive": root[:2], "ComSpec": shell()}
    plain |= {"PATHEXT": commands.PATHEXT, "PYTHONUTF8": "1"}
    with suppress(OSError, ImportError):
        plain["USERNAME"] = getpass.getuser()
    env = commands.merged(plain, dict(tools.env))
    system = [ntpath.normpath(ntpath.join(root, folder)) for folder in _SYSTEM_PATH]
    path = [*commands.variable(env, "PATH").split(";"), ntpath.dirname(reach.own_python()), *system]
    return commands.merged(env, {"PATH": ";".join(dict.fromkeys(filter(None, path)))})


def readable_roots(tools: Tools) -> list[str]:
    """The relay needs the node's Python, in every sandbox."""
    return list(dict.fromkeys([*tools.roots, *own_python_roots()]))


@cache
def own_python_roots() -> tuple[str, ...]:
    return discover_tools({"PATH": ntpath.dirname(reach.own_python())}, ()).roots


class Seat:
    def __init__(
        self, folder: Path, name: str, policy: Policy, private: Sequence[str], workspace: Path | None
    ) -> None:
        self.policy, self.workspace = policy, workspace
        self._folder, self._private = folder, private
        self._container = containers.AppContainer(name, folder.with_suffix(containers.NOTE_SUFFIX))
        self.work, self.home = (str((workspace or folder) / part) for part in ("work", "home"))
        self.files, self.memory = str(folder / "etc"), str(folder / "memory")
        self._shims = str(folder / "bin")
        self.prefix = str(policy.prefix) if policy.prefix else None
        own = [self.work, self.home, self.files, self.memory, *filter(None, [self.prefix])]
        granted = [*readable_roots(policy.tools), *policy.read, *policy.write, *reach.system_folders()]
        self._shown = [*own, *(path for path in granted if not reach.within(path, private))]
        self._env: dict[str, str] = {}

    def open(self) -> None:
        policy, container = self.policy, self._container
        container.open()
        self._shown.append(container.folder)
        os.makedirs(shims := self._shims)
        Path(shims, _PYTHON3[0]).write_bytes(_PYTHON3[1])
        shutil.copyfile(Path(__file__).with_name("site_inside.py"), Path(shims, "sitecustomize.py"))
        os.mkdir(self.files)
        for name, content in policy.files:
            Path(self.files, name).write_bytes(content)
        for path in (shims, self.files):
            container.grant(path, writable=False, lasting=False)
        self._make_own()
        for root in readable_roots(policy.tools):
            # A tool that cannot be granted is only missing, as it is for a job that has no use for it.
            with suppress(OSError):
                self._give(root, writable=False)
        for path in (*policy.read, *policy.write):
            try:
                self._give(path, writable=path in policy.write)
            except OSError as error:
                raise _not_granted(path, error, path in policy.write) from error
        if self.prefix:
            try:
                container.grant(self.prefix, writable=policy.prefix_writable)
            except OSError as error:
                raise GrantError(
                    f"The prefix {self.prefix} cannot be given: {calls.reason(error)}."
                ) from error
        self._env = self._environment(shims)

    def close(self) -> None:
        try:
            self._container.close()
        finally:
            folders.remove(str(self._folder))

    def wipe(self) -> None:
        """A job may have changed its folders themselves, so they are made anew."""
        for path in (self.work, self.home):
            folders.remove(path)
        self._container.renew()
        self._make_own()

    def disk_bytes(self) -> int:
        return sum(map(folders.usage, (self.work, self.home, self.memory, self._container.folder)))

    def environment(self, *layers: Mapping[str, str]) -> dict[str, str]:
        env = commands.merged(self._env, *layers)
        # Windows derives TEMP and TMP from LOCALAPPDATA, so another value would leave the job with neither.
        fixed = {name: commands.variable(self._env, name) for name in ("LOCALAPPDATA", "TEMP", "TMP")}
        modules = filter(None, [self._shims, commands.variable(env, "PYTHONPATH")])
        return commands.merged(env, fixed, {"PYTHONPATH": ";".join(modules)})

    def create(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        jobs: Sequence[JobObject],
        streams: Sequence[Handle] = (),
        *,
        terminal: int = 0,
        console: bool = True,
    ) -> Child:
        """A suspended process. Raises CannotExecute for what is the command's fault."""
        is_shown = partial(reach.is_shown, shown=self._shown, private=self._private)
        if not is_shown(cwd, kind="folder"):
            raise CannotExecute(f"it cannot start in {cwd}: there is no such folder")
        if len(cwd) > _LONGEST_CWD:
            raise CannotExecute(f"it cannot start in {cwd}: Windows takes {_LONGEST_CWD} characters at most")
        program, line = commands.Finder(partial(is_shown, kind="file"), shell()).resolve(argv, env, cwd)
        try:
            return self._container.create(Birth(program, line, env, cwd, jobs, streams, terminal, console))
        except OSError as error:
            if (error.strerror or "").startswith(calls.CreateProcessW.name):
                raise endings.refusal(argv[0], error.winerror) or error from None
            raise

    def _make_own(self) -> None:
        for path in (self.work, self.home, *([self.memory] if self.workspace else [])):
            os.makedirs(path, exist_ok=True)
            self._container.grant(path, writable=True, lasting=not Path(path).is_relative_to(self._folder))
        if not self.workspace:  # In a workspace, a tenant of another sandbox could lead this astray.
            os.makedirs(ntpath.join(self.home, "AppData", "Roaming"))

    def _give(self, top: str, *, writable: bool) -> None:
        if not writable and reach.within(top, [reach.windows_folder()]):
            return
        for path in reach.around(top, self._private):
            if writable or not access.is_open_to_all(path):
                self._container.grant(path, writable=writable)

    def _environment(self, shims: str) -> dict[str, str]:
        env = plain_environment(self.policy.tools)
        path = [commands.variable(env, "PATH"), shims]
        if self.prefix:
            # Where cargo and go, pip, and npm put programs.
            user_scripts = rf"Python{sys.version_info.major}{sys.version_info.minor}\Scripts"
            path[:0] = [ntpath.join(self.prefix, each) for each in ("bin", "Scripts", user_scripts)]
            path.insert(-2, self.prefix)
            env["MOORAGE_PREFIX"] = self.prefix
        own = {"PATH": ";".join(path), "HOME": self.home, "USERPROFILE": self.home}
        own |= {"HOMEDRIVE": self.home[:2], "HOMEPATH": self.home[2:]}
        own["APPDATA"] = ntpath.join(self.home, "AppData", "Roaming")
        # Windows insists on this one, and adds Packages\NAME\AC to it as it makes the process.
        own["LOCALAPPDATA"] = str(Path(self._container.folder).parents[2])
        own |= dict.fromkeys(("TEMP", "TMP", "TMPDIR"), ntpath.join(self._container.folder, "Temp"))
        return commands.merged(env, own)


def _not_granted(path: str, error: OSError, writable: bool) -> GrantError:
    words = f"{path} cannot be shared: {calls.reason(error)}."
    if isinstance(error, PermissionError):
        rights = "M" if writable else "RX"
        user = f"*{acls.sid_text(access.own_user())}"
        fix = f'icacls "{path}" /grant "{user}:(OI)(CI)({rights},WDAC)"'
        words += f" The node must be allowed to change who may use it: {fix}"
    return GrantError(words)
