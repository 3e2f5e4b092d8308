"""A user's own tools work in a sandbox, and bring nothing else of the home with them."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from moorage.confinement.interface import Policy, Tools
from moorage.confinement.tool_variables import TOOL_VARIABLES
from moorage.confinement.tools import discover_tools
from tests.confinement.jobs import give_to_jobs, make_tree, sh
from tests.confinement.tiers import open_tier

SECRETS = {".ssh/id": "secret", "notes": "secret", ".local/share/app/token": "secret"}


@pytest.fixture
def home(outside):
    return make_tree(outside / "ann", SECRETS)


async def with_tools(backend, environ, script, *arguments):
    tools = discover_tools({name: str(environ[name]) for name in TOOL_VARIABLES if name in environ}, ())
    async with backend.open_sandbox(Policy(tools)) as sandbox:
        return (await sh(sandbox, script, *arguments)).output


async def readable(backend, environ, *paths):
    return await with_tools(
        backend, environ, 'for f; do if cat "$f" >/dev/null; then echo "$f"; fi; done', *paths
    )


def test_the_home_its_parents_and_its_secrets_are_never_tools(home):
    (home / "keys").symlink_to(".ssh")
    make_tree(home, {"bin/hello": "#!/bin/sh", ".ssh/run": "#!/bin/sh", "moorage/bin/x": "", "lib/data": ""})
    (home / "bin/sneaky").symlink_to(home / ".ssh/run")
    (home / "bin/folder").symlink_to(home)
    risky = [
        home,
        home.parent,
        "/",
        "/etc",
        home / ".ssh",
        home / "keys",
        home / ".local",
        home / "moorage/bin",
    ]
    path = ":".join(map(str, [*risky, ".", "", "relative/bin", home / "bin"]))
    tools = discover_tools({"HOME": str(home), "PATH": path, "JAVA_HOME": str(home)}, [home / "moorage"])
    assert [root for root in tools.roots if root.startswith(("/tmp", "/etc"))] == [str(home / "bin")]
    assert dict(tools.env)["PATH"] == f"{home}/bin:/usr/local/bin:/usr/bin:/bin"


def test_the_tool_variables_import_nothing_heavy():
    code = "import sys, moorage.confinement.tool_variables; assert 'trio' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_venv_at_a_projects_root_shows_only_its_own_parts_and_survives_the_wipe(folder, home):
    project = make_tree(home / "project", {".env": "secret"})
    venv.create(project, symlinks=True)
    (next(project.glob("lib/python*/site-packages")) / "mine.py").write_text("print('imported')")
    environ = {"HOME": str(home), "PATH": f"{project}/bin"}
    script = 'python -c "import mine"; ls -A; test ! -e /tmp/left; : >/tmp/left; ! mv "$1" /tmp/moved'
    async with open_tier("namespaces", folder) as backend:
        give_to_jobs(backend, home.parent)
        assert await readable(backend, environ, project / ".env", home / "notes") == ""
        async with backend.open_sandbox(Policy(discover_tools(environ, ()))) as sandbox:
            for _ in range(2):
                assert (await sh(sandbox, script, home.parent)).output == "imported"
    assert (project / "pyvenv.cfg").exists()


async def test_a_link_to_a_tool_in_tmp_is_put_back_after_a_job_replaces_it(folder, home):
    link = Path(f"{home.parent}-link")
    link.symlink_to(make_tree(home / "tool", {"data": "real"}))
    script = 'cat "$1/data"; rm "$1"; mkdir "$1"; echo planted >"$1/data"'
    try:
        async with (
            open_tier("namespaces", folder) as backend,
            backend.open_sandbox(Policy(Tools((str(link),)))) as sandbox,
        ):
            for _ in range(2):
                assert (await sh(sandbox, script, link)).output == "real"
    finally:
        link.unlink()


async def test_a_link_in_local_bin_brings_its_pipx_venv_and_user_packages_import(backend, home):
    tool = home / ".local/share/pipx/venvs/greet"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", tool], check=True)
    packages = next(tool.glob("lib/python*/site-packages")).relative_to(tool)
    make_tree(
        tool, {"bin/greet": f"#!{tool}/bin/python\nimport greeting", f"{packages}/greeting.py": "print(1)"}
    )
    make_tree(home / ".local", {f"{packages}/mine.py": "print(2)", "bin/other": ""})
    (home / ".local/bin/greet").symlink_to(tool / "bin/greet")
    environ = {"HOME": home, "PATH": home / ".local/bin"}
    assert await with_tools(backend, environ, "greet; /usr/bin/python3 -c 'import mine'") == "1\n2"
    assert await readable(backend, environ, *(home / name for name in SECRETS)) == ""


@pytest.mark.skipif(not shutil.which("node"), reason="no node")
async def test_nvms_node_runs_its_global_packages(backend, home):
    prefix = home / ".nvm/versions/node/v22"
    script = "#!/usr/bin/env node\nconsole.log(require('./word'), process.execPath)"
    package = {"lib/node_modules/hi/cli.js": script, "lib/node_modules/hi/word.js": "module.exports = 'hi'"}
    (make_tree(prefix, package) / "bin").mkdir()
    shutil.copy(shutil.which("node"), prefix / "bin")
    (prefix / "bin/hi").symlink_to("../lib/node_modules/hi/cli.js")
    (home / ".nvm/current").symlink_to(prefix)
    environ = {"HOME": home, "NVM_DIR": home / ".nvm", "PATH": home / ".nvm/current/bin"}
    assert await with_tools(backend, environ, "hi") == f"hi {prefix}/bin/node"


async def test_cargos_credentials_stay_outside(backend, home):
    make_tree(home, {".cargo/bin/cargo": "#!/bin/sh\necho ran", ".cargo/credentials.toml": "secret"})
    environ = {"HOME": home, "CARGO_HOME": home / ".cargo", "PATH": f"{home}/.cargo/bin:{home}/.cargo"}
    assert await with_tools(backend, environ, "cargo") == "ran"
    assert await readable(backend, environ, home / ".cargo/credentials.toml") == ""


@pytest.mark.skipif(not shutil.which("rustup"), reason="no rustup")
async def test_cargo_builds_a_program(folder):
    script = "cargo new -q --vcs none hello; cd hello; cargo run -q --offline; test -d ~/.cargo"
    async with open_tier("namespaces", folder) as backend:
        assert await with_tools(backend, os.environ, script) == "Hello, world!"


@pytest.mark.skipif(not shutil.which("pyenv"), reason="no pyenv")
async def test_pyenvs_shim_picks_the_same_python_as_outside(folder):
    root = subprocess.check_output(["pyenv", "root"], text=True).strip()
    environ = {**os.environ, "PATH": f"{root}/shims:/usr/bin:/bin"}
    script = "python3 -c 'import ssl, sys; print(sys.prefix)'"
    expected = subprocess.check_output(script, shell=True, text=True, env=environ, cwd="/").strip()
    async with open_tier("namespaces", folder) as backend:
        assert await with_tools(backend, environ, script) == expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="no micromamba")
async def test_a_conda_environment_runs_without_its_settings(backend, home):
    prefix = Path(home / "conda/envs/work")
    command = ["micromamba", "create", "-qy", "-r", home / "conda", "-p", prefix, "-c", "conda-forge", "jq"]
    subprocess.run(command, check=True)
    make_tree(prefix, {".condarc": "secret"})
    environ = {"HOME": home, "CONDA_PREFIX": prefix, "PATH": prefix / "bin"}
    assert await with_tools(backend, environ, "command -v jq; jq -n 1+1") == f"{prefix}/bin/jq\n2"
    assert await readable(backend, environ, prefix / ".condarc", home / "notes") == ""
