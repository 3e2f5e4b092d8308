"""Commands in Windows and macOS guests, with real Node.js and real shells in place of the guest.

`macos` runs its side under zsh, with bsdtar. `windows` runs its side on Linux, with bash for Git's sh. `wine`
has Windows' own Node.js and MSYS2's sh, behind Wine's cmd.exe.
"""

import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio
from attrs import evolve, frozen

from moorage.confinement.interface import Command, Exit
from moorage.guests.vm import archives
from moorage.guests.vm.macos.system import SYSTEM as MACOS
from moorage.guests.vm.macos.system import MacOs
from moorage.guests.vm.system import Paths, Renewal
from moorage.guests.vm.windows.system import SYSTEM as WINDOWS
from moorage.guests.vm.windows.system import Windows
from moorage.model.guests import Facts
from tests.commands import ROOT
from tests.guests.systems.doubles import HOSTILE, LocalShell
from tests.registries import require

WINE = pytest.param("wine", marks=[pytest.mark.slow, pytest.mark.exhaustive])
everywhere = pytest.mark.parametrize("place", ["macos", "windows", WINE], indirect=True)
on_linux = pytest.mark.parametrize("place", ["macos", "windows"], indirect=True)
on_windows = pytest.mark.parametrize("place", ["windows", WINE], indirect=True)
on_macos = pytest.mark.parametrize("place", ["macos"], indirect=True)

SAY = "const fs = require('fs'), say = (value) => fs.writeSync(1, JSON.stringify(value));"
ECHO = f"{SAY} say(process.argv.slice(2))"
LINGER = f"{SAY} say(process.pid); setInterval(() => {{}}, 1000)"


@frozen
class Place:
    kind: str
    root: Path
    system: MacOs | Windows
    login: list[str]
    env: dict[str, str]


def recorder(path: Path) -> None:
    """In place of a program that would change this machine."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('#!/bin/sh\necho "$@" >>"$0.log"\n')
    path.chmod(0o755)


def link(folder: Path, suffix: str, **programs: str) -> None:
    require(*programs.values())
    folder.mkdir(parents=True, exist_ok=True)
    for name, program in programs.items():
        (folder / f"{name}{suffix}").symlink_to(Path(shutil.which(program)).resolve())


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    require("wine", "unshare")
    if not (ROOT / ".venv/wine/node.exe").exists():
        pytest.skip("`bin/setup wine` has not been run")
    prefix = tmp_path_factory.mktemp("wine")
    env = {"PATH": os.environ["PATH"], "HOME": str(prefix), "WINEPREFIX": str(prefix), "LANG": "C.UTF-8"}
    env |= {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml=", "WINEPATH": f"Z:{ROOT}/.venv/wine"}
    quiet = {"env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    subprocess.run(["wineserver", "-p"], **quiet)
    subprocess.run(["wine", "winecfg", "-v", "win10"], **quiet)
    yield env
    subprocess.run(["wineserver", "-k"], **quiet)  # That of this prefix alone.


@pytest.fixture
def tmp_path():
    """One that another user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def place(request, tmp_path):
    require("node", "zsh")
    root = f"Z:{tmp_path}" if request.param == "wine" else str(tmp_path)
    paths = Paths(*(f"{root}/{name}" for name in ("work", "home", "memory", "etc", "prefix")))
    moved = {
        "node": shutil.which("node"),
        "folder": f"{root}/launcher",
        "paths": paths,
        "notes": f"{root}/notes",
    }
    if request.param == "macos":
        programs = "node", "zsh", "chmod", "sleep", "stty", "head"
        link(tmp_path / "bin", "", tar="bsdtar", **{name: name for name in programs})
        for name in "date", "scutil", "shutdown":
            recorder(tmp_path / "bin" / name)
        (tmp_path / ".zshenv").write_text(f"echo noise; export PATH={root}/bin:{root}/own\n")
        system = MacOs(evolve(MACOS.launcher, **moved, settings={"user": "", "account": root}))
        return Place("macos", tmp_path, system, [shutil.which("zsh"), "-fc"], {"PATH": f"{root}/bin"})
    if request.param == "windows":
        link(tmp_path / "git/usr/bin", ".exe", sh="bash", tar="tar")
        (tmp_path / "git/usr/bin/msys-2.0.dll").touch()
        link(tmp_path / "bin", ".exe", node="node")
        for name in "reg.exe", "cmd.exe", "WindowsPowerShell/v1.0/powershell.exe":
            recorder(tmp_path / "System32" / name)
        (tmp_path / "System32/taskkill.exe").write_text('#!/bin/sh\nkill -KILL "$4"\n')
        (tmp_path / "System32/taskkill.exe").chmod(0o755)
        system = Windows(evolve(WINDOWS.launcher, **moved, settings={"git": f"{root}/git"}))
        return Place(
            "windows", tmp_path, system, ["/bin/sh", "-c"], {"Path": f"{root}/bin;", "SystemRoot": root}
        )
    moved["node"] = f"Z:{ROOT}/.venv/wine/node.exe".replace("/", "\\")
    system = Windows(evolve(WINDOWS.launcher, **moved, settings={"git": f"Z:{ROOT}/.venv/wine/Library"}))
    return Place("wine", tmp_path, system, ["wine", "cmd.exe", "/c"], request.getfixturevalue("wine"))


@asynccontextmanager
async def started(place, renewal=None):
    async with trio.open_nursery() as nursery:
        shell = LocalShell(place.login, place.env, nursery)
        await place.system.renew(shell, renewal or Renewal(False, "", ()))
        yield shell


async def finish(tenant):
    said = {"stdout": b"", "stderr": b""}
    while not isinstance(event := await tenant.receive(), Exit):
        said[event.stream] += event.data
    return said["stdout"], said["stderr"], event


async def run(place, shell, *argv, stdin=b"", **options):
    async def feed():
        async with tenant.stdin:
            await tenant.stdin.send_all(stdin)

    async with place.system.spawn(shell, Command(argv, **options)) as tenant, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        return await finish(tenant)


async def gone(pid):
    with trio.fail_after(60):
        while psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            await trio.sleep(0.05)


@everywhere
async def test_arguments_variables_and_the_folder_arrive_exactly_and_in_no_line(place):
    env = {f"V{number}": text for number, text in enumerate(HOSTILE) if text} | {"SECRET": "hunter2"}
    async with started(place) as shell:
        (place.root / "work/a b é").mkdir()
        (place.root / "work/a b é/tell.js").write_text(f"{SAY} say([process.argv.slice(2), process.env])")
        out, _, end = await run(place, shell, "node", "tell.js", *HOSTILE, env=env, cwd="a b é")
    argv, seen = json.loads(out)
    assert (argv, end.code) == (HOSTILE, 0)
    assert seen.items() >= env.items() and seen["HOME"].replace("\\", "/") == place.system.launcher.paths.home
    assert "hunter2" not in "".join(shell.lines) and not list((place.root / "notes").iterdir())


@everywhere
async def test_sh_gets_its_arguments_exactly(place):
    async with started(place) as shell:
        out, _, end = await run(place, shell, "/bin/sh", "-c", 'printf "%s\\0" "$@"; exit 3', "sh", *HOSTILE)
    assert (out.decode().split("\0")[:-1], end.code) == (HOSTILE, 3)


@everywhere
async def test_every_byte_passes_in_and_out(place):
    data = bytes(range(256)) * 4096
    script = """const fs = require('fs'), piece = Buffer.alloc(4096);
        const read = () => { try { return fs.readSync(0, piece) } catch { return 0 } };
        for (let size; (size = read()); ) for (const out of [1, 2]) fs.writeSync(out, piece, 0, size)"""
    async with started(place) as shell:
        out, err, _ = await run(place, shell, "node", "-e", script, stdin=data)
    assert [each == data for each in (out, err)] == [True, True]


@on_macos
async def test_stderr_passes_whole_to_a_slow_reader_after_stdout_is_closed(place):
    script = "exec >&-; sleep 0.3; head -c 1000000 /dev/zero >&2"
    async with started(place) as shell, place.system.spawn(shell, Command(["zsh", "-fc", script])) as tenant:
        first = await tenant.receive()
        await trio.sleep(0.3)
        _, rest, end = await finish(tenant)
    assert (len(first.data) + len(rest), end.code) == (1_000_000, 0)


@everywhere
async def test_an_exit_is_told_from_a_command_that_could_not_start(place):
    async with started(place) as shell:
        for code in 127, 255:
            *_, end = await run(place, shell, "node", "-e", f"process.exit({code})")
            assert (end.ending, end.code, end.detail) == ("exit", code, "")
        *_, end = await run(place, shell, "absent")
        assert (end.ending, end.code, end.detail) == ("cannot_execute", 127, "absent: command not found")
        *_, end = await run(place, shell, "node", cwd="nowhere")
        assert (end.ending, end.code, end.detail) == ("cannot_execute", 126, "nowhere: no such folder")


@pytest.mark.parametrize("place", [WINE], indirect=True)
async def test_a_code_that_fits_no_byte_is_a_failure_and_is_named(place):
    async with started(place) as shell:
        *_, end = await run(place, shell, "node", "-e", "process.exit(256)")
    assert (end.code, end.detail) == (255, "its exit code was 256 (0x00000100)")


@on_macos
@pytest.mark.parametrize(
    "lie", ["", '{"signal": "SIGNONE"}', '{"refused": 0, "detail": ""}', "[" * 9999], ids=len
)
async def test_a_guest_that_tells_no_sensible_ending_is_not_believed(place, lie):
    async with started(place) as shell:
        (place.root / "lie").write_text(lie)
        (place.root / "launcher/launcher.js").write_text(
            "const fs = require('fs'), verb = process.argv[2];"
            f"if (verb == 'outcome') fs.writeSync(1, fs.readFileSync('{place.root}/lie'));"
            "process.exit(verb == 'run' ? 255 : 0)"
        )
        *_, end = await run(place, shell, "node")
    assert (end.ending, end.code) == ("killed", 137)


@on_windows
async def test_an_npm_shim_bypasses_cmd_and_a_script_in_the_prefix_comes_first(place):
    require("npm")
    maker = Path(shutil.which("npm")).resolve().parents[1] / "node_modules/cmd-shim"
    maker = maker if maker.exists() else "/usr/share/nodejs/cmd-shim"
    folder = place.root / "prefix/bin"
    folder.mkdir(parents=True)
    (place.root / "prefix/echo.js").write_text(f"#!/usr/bin/env node\n{ECHO}")
    making = "require(process.argv[1])(...process.argv.slice(2))"
    subprocess.run(["node", "-e", making, maker, place.root / "prefix/echo.js", folder / "shim"], check=True)
    (folder / "tar").write_text('#!/bin/sh\nprintf "%s" "$1"\n')
    (folder / "tar").chmod(0o755)
    env = {"MOORAGE_PREFIX": place.system.launcher.paths.prefix}
    async with started(place) as shell:
        assert json.loads((await run(place, shell, "shim", *HOSTILE, env=env))[0]) == HOSTILE
        assert (await run(place, shell, "tar", "*\\\\", env=env))[0] == b"*\\\\"


@on_windows
async def test_a_batch_file_gets_only_what_cmd_cannot_bend(place):
    words = ["a b", "a&b|c<d>e^f", "", "!x!", "end\\", "a=b"]
    async with started(place) as shell:
        (place.root / "work/echo.js").write_text(ECHO)
        (place.root / "work/own.bat").write_text("@node echo.js %*\r\n")
        out, *_ = await run(place, shell, "./own", *words)
        for word in '" & calc & "', "%PATH%", "a\nb":
            *_, end = await run(place, shell, "./own", word)
            assert (end.ending, end.code) == ("cannot_execute", 126) and "batch file" in end.detail
    if place.kind == "wine":
        assert json.loads(out) == words
    else:
        line = f'/d /v:off /s /c ""{place.root}/work/own.bat" "a b" "a&b|c<d>e^f" "" "!x!" end\\ "a=b""\n'
        assert (place.root / "System32/cmd.exe.log").read_text() == line


@on_windows
async def test_a_posix_path_means_gits_folders(place):
    async with started(place) as shell:
        out, *_ = await run(
            place, shell, "sh", "-c", "echo found", env={"path": "/usr/local/bin:/bin"}, cwd="/"
        )
    assert out == b"found\n"


@on_linux  # Wine's taskkill cannot end a tree.
async def test_a_signal_reaches_the_command_and_is_its_ending(place):
    async with started(place) as shell, place.system.spawn(shell, Command(["node", "-e", LINGER])) as tenant:
        with pytest.raises(ValueError):
            tenant.signal(0)
        tenant.signal(signal.SIGTERM)  # It may well come before the command.
        *_, end = await finish(tenant)
    assert (end.ending, end.code) == ("signal", 128 + signal.SIGTERM)


@on_macos
@pytest.mark.parametrize("how", ["kill", "leave"])
async def test_killing_or_leaving_ends_the_whole_group(place, how):
    command = Command(["/bin/sh", "-c", "trap '' HUP; sleep 600 & echo $!; wait"])
    async with started(place) as shell, place.system.spawn(shell, command) as tenant:
        pid = int((await tenant.receive()).data)
        if how == "kill":
            tenant.kill()
            assert (await finish(tenant))[2].ending == "killed"
    await gone(pid)


@on_macos
async def test_what_is_left_running_holds_up_no_exit_and_is_swept_if_asked(place):
    script = (
        "(until [ -e go ]; do sleep 0.05; done; echo late; : >survived) & echo $!; head -c 3000000 /dev/zero"
    )
    async with started(place) as shell:
        out, _, end = await run(place, shell, "/bin/sh", "-c", script, sweep=True)
        await gone(int(out.split()[0]))
        out, _, end = await run(place, shell, "/bin/sh", "-c", script)
        (place.root / "work/go").touch()
        await gone(int(out.split()[0]))
    assert (out.count(0), end.code) == (3_000_000, 0) and (place.root / "work/survived").exists()


@on_macos
async def test_a_terminal_has_its_size_and_its_keys_reach_the_command_alone(place):
    script = "trap 'exit 7' INT; echo $TERM $(stty size); while :; do sleep 0.1; done"
    command = Command(["/bin/sh", "-c", script], terminal=(30, 100))
    async with started(place) as shell, place.system.spawn(shell, command) as tenant:
        assert (await tenant.receive()).data.startswith(b"xterm-256color 30 100")
        await tenant.stdin.send_all(b"\x03")
        assert (await finish(tenant))[2].code == 7


@on_macos
async def test_path_comes_from_zshenv_and_commands_do_not_run_as_root(place):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    shutil.chown(place.root, "nobody")
    link(place.root / "bin", "", id="id")
    launcher = evolve(place.system.launcher, settings={"user": "nobody", "account": str(place.root)})
    async with started(place := evolve(place, system=MacOs(launcher))) as shell:
        out, *_ = await run(place, shell, "/bin/sh", "-c", 'id -un; id -G; echo "$PATH"')
    assert out.decode().split() == ["nobody", "65534", f"{place.root}/bin:{place.root}/own"]


@on_linux
async def test_only_what_changed_since_unpacking_is_packed(place):
    given = io.BytesIO()
    with tarfile.open(fileobj=given, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name in "kept", "edited", "folder/moved":
            archive.addfile(tarfile.TarInfo(name))
    work, system = place.root / "work", place.system

    async def packed(changed):
        archive = io.BytesIO(await shell.run(system.pack(str(work), changed=changed)))
        return {os.path.normpath(name) for name in tarfile.open(fileobj=archive).getnames()}

    async with started(place) as shell:
        (work / "stale").touch()
        await shell.run(system.unpack(str(work)), given.getvalue())
        assert await packed(changed=True) == set()
        (work / "edited").write_text("new")
        (work / "folder").rename(work / "renamed")
        (work / "empty").mkdir()
        (work / "link").symlink_to("/etc")
        os.mkfifo(work / "pipe")
        for name in "-C", "é\n漢":
            (work / name).touch()
        changes = {"edited", "renamed/moved", "empty", "link", "-C", "é\n漢"}
        assert await packed(changed=True) == changes
        assert await packed(changed=False) == changes | {".", "kept", "renamed", "pipe"}


@on_linux
async def test_the_node_takes_a_file_with_a_hole_a_long_name_and_a_hard_link(place):
    work, long = place.root / "work", "é" * 100
    (taken := place.root / "taken").mkdir()
    async with started(place) as shell:
        with open(work / long, "wb") as file:
            file.seek(1 << 20)
            file.write(b"end")
        (work / "twin").hardlink_to(work / long)
        changes = await archives.take_changes(shell, place.system.pack(str(work), changed=True), taken, 9)
    found = {change.path: Path(change.source).read_bytes() == bytes(1 << 20) + b"end" for change in changes}
    assert found == {long: True, "twin": True}


def with_faults_of_windows(place):
    """Node.js there cannot `stat` an app execution alias, and in 23 and 24 `rmSync` removes only ASCII."""
    (faults := place.root / "faults.js").write_text(
        """const fs = require("node:fs"), { rmSync, statSync } = fs;
        fs.rmSync = (file, how) => /[^ -~]/.test(file) || rmSync(file, how);
        fs.statSync = (file, how) => {
          if (file.endsWith("/alias.exe") && statSync(file, how)) throw { code: "EACCES" };
          return statSync(file, how);
        };"""
    )
    return evolve(place, env=place.env | {"NODE_OPTIONS": f"--require={faults}"})


@pytest.mark.parametrize("place", ["windows"], indirect=True)
async def test_a_stores_alias_runs_and_a_name_that_is_not_ascii_is_removed(place):
    link(place.root / "bin", ".exe", alias="bash")
    (place.root / "memory").mkdir()
    (place.root / "memory/clé").touch()
    async with started(with_faults_of_windows(place)) as shell:
        out, *_ = await run(place, shell, "alias", "-c", "echo found")
    assert (out, list((place.root / "memory").iterdir())) == (b"found\n", [])


@on_linux
async def test_a_renewal_sets_the_clock_the_name_and_the_files(place, monkeypatch):
    (place.root / "etc").mkdir()
    (place.root / "etc/old").touch()
    monkeypatch.setattr(time, "time", lambda: 4102444800 + 3723)  # 2100-01-01, at 01:02:03.
    async with started(place, Renewal(True, "seat-1", (("token", b"\0\xff"),))):
        assert {path.name: path.read_bytes() for path in (place.root / "etc").iterdir()} == {
            "token": b"\0\xff"
        }
    logs = {path.name: path.read_text() for path in place.root.rglob("*.log")}
    if place.kind == "macos":
        assert logs["date.log"].startswith("-u 010101022100.") and "HostName seat-1" in logs["scutil.log"]
    else:
        assert "clock.ps1 2" in logs["powershell.exe.log"] and "Hostname /d seat-1" in logs["reg.exe.log"]


@on_macos
async def test_a_shutdown_leaves_no_secret_on_the_disk_and_a_sealed_base_no_work(place):
    async with started(place, Renewal(False, "", (("token", b"x"),))) as shell:
        for name in "work", "home", "memory":
            (place.root / name / "token").touch()
        await place.system.shut_down(shell)
        assert {path.parent.name for path in place.root.rglob("token")} == {"work", "home"}
        assert (place.root / "bin/shutdown.log").read_text() == "-h now\n"
        assert (await place.system.seal(shell, Facts())).desktop and not list(place.root.rglob("token"))
