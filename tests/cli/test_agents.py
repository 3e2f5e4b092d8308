"""`moorage agent` and `moorage login`."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import time
from contextlib import closing

import pytest

from moorage.actors.coordinator.record import logins
from moorage.actors.coordinator.record.database import connect
from moorage.actors.coordinator.record.vault import Vault
from tests.agents.doubles import declaration
from tests.agents.mirror import NODE_ARCHIVE, SUMS, Mirror
from tests.commands import Moorage, need

KEY = "sk-real-0123456789abcdef"
TINY = 'format = 1\nname = "{}"\ncommand = ["tiny"]\ninstall.npm = "tiny@{}"\n'


def pack(file, files):
    with tarfile.open(file, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return file


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """Its Node.js is the system's, under another version."""
    folder = tmp_path_factory.mktemp("mirror")
    release = {
        "name": "tiny",
        "version": "1.0.0",
        "bin": {"tiny": "cli.js"},
        "scripts": {"install": "exit 1"},
    }
    package = {
        "package/package.json": json.dumps(release),
        "package/cli.js": "#!/usr/bin/env node\nconsole.log(6 * 7)",
    }
    node = f'#!/bin/sh\n[ "$1" != --version ] || exec echo v22.0.0\nexec {shutil.which("node")} "$@"'
    with Mirror().serving() as served:
        release["dist"] = {"tarball": f"{served.url}/tiny.tgz"}
        served.files["/tiny"] = json.dumps({"name": "tiny", "versions": {"1.0.0": release}})
        served.files["/tiny.tgz"] = pack(folder / "tiny.tgz", package)
        served.offer_node(pack(folder / "node.tar.gz", {"node-v22.0.0/bin/node": node}))
        yield served


@pytest.fixture(scope="module")
def cli(tmp_path_factory, mirror):
    folder = tmp_path_factory.mktemp("agents")
    with closing(
        Moorage(folder / "home", folder, f"[node]\ncpus = 2\nshare_net = ['{mirror.address}']")
    ) as command:
        yield command


@pytest.fixture
def old_node():
    need("/usr/bin/node", "/usr/bin/npm")
    if subprocess.check_output(["/usr/bin/node", "--version"], text=True) >= "v22":
        pytest.skip("needs a /usr/bin/node older than 22")


def listed(cli, *words):
    return {each["name"]: each for each in map(json.loads, cli(*words, "--json").stdout.splitlines())}


def stored(cli, name):
    (key,) = cli.home.glob("*/secrets.key")
    with closing(connect(key.with_name("record.sqlite"), write=False)) as db:
        return logins.for_agent(db, Vault.open(key), "owner", name).value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_is_read_as_people_save_it(cli, encoding):
    cli("login", "gemini", "--key-file", cli.write("key.txt", f"{KEY}-{encoding} \r\n".encode(encoding)))
    assert stored(cli, "gemini") == f"{KEY}-{encoding}"


def test_a_key_is_listed_and_removed_and_never_shown_or_kept_in_the_clear(cli):
    shown = cli("login", "claude", "--key-file", "-", input=KEY).stderr
    assert "https://api.anthropic.com alone" in shown
    assert listed(cli, "login")["claude"]["kind"] == listed(cli, "agent", "list")["claude"]["login"] == "key"
    shown += cli("login").stdout + cli("ledger", "--json").stdout
    assert "login.set" in shown and KEY not in shown
    assert not [file for file in cli.home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    cli("logout", "claude")
    assert "claude" not in listed(cli, "login")
    assert "no such login" in cli("logout", "claude", code=1).stderr


def test_mistakes_in_a_login_are_named(cli):
    said = cli("login", "claude", "--key-file", KEY, code=2).stderr
    assert "cannot be read" in said and KEY not in said
    wide = cli.write("wide.txt", KEY.encode("utf-16-le"))
    assert "save it as UTF-8" in cli("login", "claude", "--key-file", wide, code=2).stderr
    assert "there are claude, codex" in cli("login", "cloud", "--key-file", "-", input=KEY, code=1).stderr
    assert "--key-file" in cli("login", "github", code=2).stderr
    assert "--from-file ~/.codex/auth.json" in cli("login", "codex", env={"PATH": "/nowhere"}, code=1).stderr


def test_a_subscription_is_made_by_the_vendors_program_in_a_home_that_is_then_removed(cli):
    script = (
        """#!/bin/sh\n[ "$1$CODEX_HOME" = login ] && echo "{\\"home\\": \\"$HOME\\"}" >~/.codex/auth.json"""
    )
    program = cli.write("bin/codex", script, 0o755)
    env = {"PATH": f"{program.parent}:{os.environ['PATH']}", "CODEX_HOME": "/the/everyday/one"}
    cli("login", "codex", env=env)
    assert not os.path.exists(json.loads(stored(cli, "codex"))["home"])
    program.write_text("#!/bin/sh\nexit 4")
    assert "code 4, and made no login" in cli("login", "codex", env=env, code=1).stderr


def test_a_token_that_the_vendors_program_shows_is_pasted_in(cli):
    program = cli.write("bin/claude", '#!/bin/sh\n[ "$1" = setup-token ]', 0o755)
    cli(
        "login",
        "claude",
        env={"PATH": f"{program.parent}:{os.environ['PATH']}"},
        input="sk-ant-oat01-ab\n cd\n",
    )
    assert stored(cli, "claude") == "sk-ant-oat01-abcd"
    assert "claude setup-token" in cli("login", "claude", "--from-file", "-", input='{"a": 1}', code=2).stderr


def test_a_users_declaration_hides_a_built_in_one_until_it_is_removed(cli):
    text = cli("agent", "show", "devin").stdout
    cli(
        "agent",
        "add",
        cli.write("mine.toml", "\ufeff" + text.replace('"Devin"', '"Mine"').replace("\n", "\r\n")),
    )
    assert "Mine, your own" in cli("agent", "list").stdout
    cli("agent", "rm", "devin")
    assert listed(cli, "agent", "list")["devin"]["title"] == "Devin"
    bad = cli.write("bad.toml", text.replace("mcp_file", "mcpfile"))
    assert (
        f"{bad}: `mcpfile` means nothing here; did you mean `mcp_file`?"
        in cli("agent", "add", bad, code=2).stderr
    )


@pytest.mark.slow
def test_an_install_brings_node_js_and_is_done_once(cli, mirror, old_node):
    cli("agent", "add", "-", input=TINY.format("tiny", "1.0.0"))
    outcome = json.loads(cli("agent", "install", "tiny", "--json", *mirror.flags).stdout)
    assert outcome["state"] == "installed" and listed(cli, "agent", "list")["tiny"]["installed"]
    assert f"/dist/latest-v22.x/{NODE_ARCHIVE}" in mirror.asked
    mirror.asked.clear()
    assert cli("agent", "install", "tiny").stdout == f"{outcome['node']}: installed\n"
    assert mirror.asked == []


@pytest.mark.slow
def test_an_install_that_fails_says_why(cli, mirror, old_node, monkeypatch):
    cli("agent", "add", "-", input=TINY.format("absent", "9.9.9"))
    said = cli("agent", "install", "absent", *mirror.flags, code=1).stdout
    assert "installing absent failed" in said and "npm could not install tiny@9.9.9" in said
    monkeypatch.setitem(mirror.files, SUMS, f"{'0' * 64}  {NODE_ARCHIVE}\n")
    assert "does not match its checksum" in cli("agent", "install", "absent", code=1).stdout
    monkeypatch.delitem(mirror.files, SUMS)
    assert "--node-mirror, or install Node.js 22" in cli("agent", "install", "absent", code=1).stdout
    assert "no node named far is online" in cli("agent", "install", "absent", "--on", "far", code=2).stderr


def output_of(cli, agent, command, *flags, **options):
    shown = cli(
        "session", "new", "--agent", agent, "--prompt", "Hello.", "--wait", "--json", *flags, **options
    )
    return cli("session", "exec", json.loads(shown.stdout)["id"], "--", "sh", "-c", command).stdout


def test_one_install_serves_every_shell_and_session_and_leaves_the_projects_runtimes_alone(cli):
    stamped = declaration("stamped", installed=True).replace("chmod +x", "date +%s%N >made; chmod +x")
    cli("agent", "add", "-", input=stamped)
    assert "moorage agent install stamped" in cli("session", "new", "--agent", "stamped", code=None).stderr
    cli("agent", "install", "stamped")
    installed = time.time_ns()
    other_shell = {"PATH": f"{cli.write('tools/bin/tool', '', 0o755).parent}:{os.environ['PATH']}"}
    show = 'cat $MOORAGE_PREFIX/made; echo "$NODE_PATH$PYTHONUSERBASE" | grep prefix; true'
    assert int(output_of(cli, "stamped", show, env=other_shell)) < installed


@pytest.mark.slow
def test_each_online_node_installs_now_and_a_later_one_on_first_use(new_fleet):
    fleet = new_fleet()
    fleet.join("ash")
    fleet.join("elm")
    fleet.cli("agent", "add", "-", input=declaration(installed=True))
    assert fleet.cli("agent", "install", "double").stdout == "ash: installed\nelm: installed\n"
    fleet.join("oak")
    assert output_of(fleet.cli, "double", "command -v double", "--on", "oak").endswith("/prefix/bin/double\n")
