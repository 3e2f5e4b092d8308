"""The guests' scripts, in real PowerShell 7 and zsh. What would change a machine is a double."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.guests.vm.macos import desktop as macos
from moorage.guests.vm.macos.system import masked
from moorage.guests.vm.windows import desktop as windows
from moorage.guests.vm.windows.system import SYSTEM as WINDOWS
from tests.commands import ROOT, eventually
from tests.guests.systems.doubles import HOSTILE, LocalShell, powershell
from tests.registries import require

SCRIPTS = ROOT / "guests/vm/windows"
QUIET = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}


def pwsh(script: str, folder: Path, *words, **env):
    (folder / "test.ps1").write_text(f"$ErrorActionPreference = 'Stop'\n{script}")
    env |= {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
    env |= QUIET
    argv = [powershell(), "-NoProfile", "-NonInteractive", "-File", folder / "test.ps1", *words]
    return subprocess.run(argv, capture_output=True, text=True, env=env, cwd=folder)


def teller(folder: Path) -> Path:
    """A program that writes what it was given to `told`."""
    (program := folder / "it's a program").write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys\n"
        "json.dump([sys.argv[1:], os.getcwd(), os.environ['GIVEN']], open('part', 'w'))\n"
        "os.rename('part', 'told')"
    )
    program.chmod(0o755)
    return program


def told(folder: Path):
    eventually((folder / "told").exists, 120)
    return json.loads((folder / "told").read_text())


@pytest.mark.slow
def test_every_script_parses_with_nothing_that_windows_own_powershell_lacks(tmp_path):
    script = """
    $newer = 'TernaryExpressionAst', 'PipelineChainAst'
    foreach ($file in $args) {
        $tokens = $errors = $null
        $tree = [Management.Automation.Language.Parser]::ParseFile($file, [ref]$tokens, [ref]$errors)
        $errors + $tree.FindAll({ $args[0].GetType().Name -in $newer }, $true) | ForEach-Object { "$_" }
        $tokens | Where-Object Kind -like 'Question*' | ForEach-Object Text
        'parsed'
    }"""
    files = sorted(SCRIPTS.glob("*.ps1"))
    assert len(files) == 4 and all(file.read_bytes().isascii() for file in files)  # 5.1 assumes no UTF-8.
    assert pwsh(script, tmp_path, *files).stdout.split("\n") == ["parsed"] * len(files) + [""]


@pytest.mark.slow
def test_a_program_on_windows_desktop_gets_its_arguments_variables_and_folder(tmp_path):
    # .NET splits a command line by Windows' rules on every system. A task starts with no variables.
    script = """
    function New-ScheduledTaskAction($Execute, $Argument) { $Argument }
    function New-ScheduledTaskPrincipal($UserId, $LogonType, $RunLevel) { "$UserId $LogonType" }
    function New-ScheduledTaskSettingsSet {}
    function Register-ScheduledTask($Action, $Principal) { $global:task = $Action, $Principal }
    function Unregister-ScheduledTask { Write-Host "removed $($task[1])" }
    function Start-ScheduledTask {
        $null = $task[0] -match '-File "(.*)" -Request "(.*)"$'
        $env:GIVEN = $null
        & $Matches[1] -Request $Matches[2]
    }
    foreach ($wish in $args[1, 2]) { & $args[0] -Wish $wish; "code $LASTEXITCODE" }"""
    (notes := tmp_path / "notes").mkdir()
    good = windows.on_desktop([str(teller(tmp_path)), *HOSTILE], str(notes))
    bad = windows.on_desktop([""], str(notes))
    assert good[1] == "-Wish" and (SCRIPTS / Path(good[0]).name).exists()
    done = pwsh(script, tmp_path, SCRIPTS / "desktop.ps1", good[2], bad[2], GIVEN="‘é’ $x")
    assert told(tmp_path) == [HOSTILE, str(tmp_path), "‘é’ $x"]
    assert done.stdout.count("removed agent Interactive") == 2 and done.stdout.endswith("code 1\n")
    assert "file name" in done.stderr and not list(notes.iterdir())


@pytest.mark.slow
def test_windows_setup_opens_the_door_last_and_powers_off_if_a_step_fails(tmp_path):
    script = """
    $tree = [Management.Automation.Language.Parser]::ParseFile($args[0], [ref]$null, [ref]$null)
    $real = $tree.Find({ $args[0].Name -eq 'Invoke-Program' }, $true).Extent.Text
    Invoke-Expression $real.Replace('Invoke-Program', 'Invoke-Really')
    function Log { Write-Host "> $($args | ForEach-Object { $_ })" }
    function Run($Program, $Arguments) {
        Log $Program $Arguments
        if ($Program -like '*git.exe') { Invoke-Really /bin/sh "-c `"exit $gitCode`"" }
    }
    foreach ($name in 'New-Item', 'Copy-Item', 'Set-Content', 'Get-Content', 'Stop-Service', 'Set-Service',
        'Start-Service', 'shutdown.exe') { Set-Item function:$name "Log $name @args" }
    Set-Alias Invoke-Program Run
    foreach ($gitCode in 0, 5) { & $args[0]; '====' }"""
    good, bad, _ = pwsh(script, tmp_path, SCRIPTS / "setup.ps1").stdout.split("====")
    steps = [line for line in good.splitlines() if line.startswith(">")]
    assert steps[-1] == "> Start-Service sshd" and "MaxSessions 300" in good and "shutdown" not in good
    assert "ended with code 5" in bad and "> shutdown.exe /s" in bad and "sshd" not in bad


@pytest.mark.slow
def test_windows_clock_can_be_put_back(tmp_path):
    script = "function Set-Date($Adjust) { Write-Host $Adjust.TotalSeconds }\n"
    script += (SCRIPTS / "clock.ps1").read_text()
    assert pwsh(script, tmp_path, "-90500").stdout == "-90.5\n"


@pytest.mark.slow
async def test_the_wait_for_windows_logon_fits_cmds_line_and_ends_where_there_is_no_explorer(
    tmp_path, nursery
):
    (tmp_path / "powershell.exe").write_text(f'#!/bin/sh\nexec "{powershell()}" "$@"\n')
    (tmp_path / "powershell.exe").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), **QUIET}
    await WINDOWS.prepare(shell := LocalShell(["/bin/sh", "-c"], env, nursery))
    assert len(*shell.lines) < 8191


def doubles(folder: Path, **scripts: str) -> dict[str, str]:
    """An environment whose PATH has only harmless programs, and these."""
    require("zsh")
    (folder / "bin").mkdir()
    for name in "zsh", "env", "mkdir", "rmdir", "touch", "install", "chmod", "mktemp", "cp", "grep":
        (folder / "bin" / name).symlink_to(shutil.which(name))
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{folder}/log\n{script}\n')
        (folder / "bin" / name).chmod(0o755)
    return {"PATH": str(folder / "bin"), "TMPDIR": str(folder), "LANG": "C.UTF-8"}


def test_a_program_on_the_macs_desktop_gets_its_arguments_and_another_name_is_an_application(tmp_path):
    sudo = 'while [ "$1" != launchctl ] && [ "$1" != -- ]; do shift; done; [ "$1" != -- ] || shift; exec "$@"'
    env = doubles(tmp_path, sudo=sudo, launchctl='shift 2; exec "$@"', open="exit 1") | {"GIVEN": "$x"}
    subprocess.run(macos.on_desktop([str(teller(tmp_path)), *HOSTILE]), env=env, cwd=tmp_path, check=True)
    assert told(tmp_path) == [HOSTILE, str(tmp_path), "$x"]
    assert subprocess.run(macos.on_desktop(["No Such", "*"]), env=env).returncode == 1
    log = (tmp_path / "log").read_text()
    assert f"launchctl asuser {os.getuid()} " in log and log.endswith("open -a No Such --args *\n")


def test_the_macs_setup_lets_the_node_in_last_and_can_be_run_again(tmp_path):
    root, disc = tmp_path / "root", tmp_path / "disc"
    for path in (
        *(disc / name for name in ("password", "kcpassword", "key.pub")),
        root / "usr/local/bin/node",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"the {path.name}")
    (root / "etc/ssh").mkdir(parents=True)
    (root / "etc/ssh/sshd_config").write_text("UsePAM yes\n")
    shutil.copy(ROOT / "guests/vm/macos/setup.zsh", disc / "setup")
    env = {"MOORAGE_ROOT": str(root)} | doubles(
        tmp_path,
        **dict.fromkeys(("sysadminctl", "defaults", "chown", "pmset", "sudo"), ""),
        id=f'[ "$1" = -u ] && echo 0 || [ -d {root}/Users/agent ]',
        createhomedir=f"mkdir -p {root}/Users/agent",
        # An image that is attached already stays where it is.
        hdiutil=f'cd {tmp_path}; [ "$1" = detach ] && exec rmdir attached; '
        '! mkdir attached || touch "$5/Command Line Tools.pkg"',
        installer='[ -z "$FAIL" ]',
        launchctl='[ "$1" != print ]',
    )
    failed = subprocess.run(["zsh", disc / "setup"], env=env | {"FAIL": "1"}, capture_output=True, text=True)
    assert failed.returncode and "run the same command again" in failed.stderr and not (root / "var").exists()
    for _ in range(2):
        (root / "etc/sudoers.d/moorage").chmod(0o640)  # On a Mac it runs as root, who needs no such right.
        subprocess.run(["zsh", disc / "setup"], env=env, check=True)
    log = (tmp_path / "log").read_text()
    assert log.count("-addUser agent") == 1 and log.splitlines()[-1].startswith("launchctl bootstrap system")
    assert "/Command Line Tools.pkg -target /" in log and (root / "Users/agent/workspace").is_dir()
    assert (root / "var/root/.ssh/authorized_keys").read_text() == "the key.pub"
    config = (root / "etc/ssh/sshd_config").read_text()
    assert config.count("MaxSessions 300") == 1 and config.endswith("UsePAM yes\n")
    path = subprocess.run(
        ["zsh", "-c", "echo $PATH"], env=env | {"HOME": f"{root}/Users/agent"}, capture_output=True
    )
    assert path.stdout.startswith(b"/usr/local/bin:")


def test_the_macs_login_password_is_masked_as_loginwindow_reads_it():
    assert masked("admin").hex() == "1ced3f4abcbcddeaa3b91f7d" and len(masked("x" * 12)) == 24
