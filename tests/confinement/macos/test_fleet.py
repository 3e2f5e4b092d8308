"""A real coordinator, and a real node on the macOS back end under the stand-in."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from moorage.confinement.posix import places
from tests.agents.doubles import add_double
from tests.commands import PYTHON
from tests.sessions.steering import Steered

pytestmark = pytest.mark.slow

SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    if "id" in message:
        print(json.dumps({"id": message["id"], "result": {"facts": sys.argv[1:]}}), flush=True)
"""


def join(fleet, built, belief):
    return fleet.join(
        "mac", prefix=[sys.executable, str(Path(__file__).with_name("node.py")), str(built), belief]
    )


def test_a_node_whose_sandbox_confines_nothing_says_so_and_takes_no_work(stood_in, new_fleet, tmp_path):
    fleet = new_fleet()
    node = join(fleet, stood_in, "wary")
    controls = fleet.node("mac")["controls"]
    assert [controls[name]["level"] for name in ("files", "network", "memory")] == [
        "absent",
        "absent",
        "watched",
    ]
    batch = fleet.cli.detach("run", "--", "touch", tmp_path / "ran")
    why = fleet.cli("why", batch).stdout
    assert "mac" in why and "files" in why
    assert "No job can run on this machine" in node.command("doctor", code=None).stdout
    assert not (tmp_path / "ran").exists()


def test_jobs_setups_and_sessions_take_their_paths_from_the_sandbox(stood_in, new_fleet, request):
    fleet = new_fleet(name="Application Support")
    cli = fleet.cli
    node = join(fleet, stood_in, "credulous")
    # A home with a space in its path has its prefixes elsewhere, and nothing sweeps those.
    (seats,) = node.command.home.glob("*/seats")
    request.addfinalizer(partial(shutil.rmtree, places.shared_prefixes(seats)))
    cli.write("in.txt", "given")
    setup = 'mkdir "$MOORAGE_PREFIX/bin"; ln -s /bin/cat "$MOORAGE_PREFIX/bin/show"'
    script = 'show in.txt >out.txt; head -n 1 "$SSL_CERT_FILE"; echo "$SSL_CERT_FILE" >&2'
    cli("secret", "set", "KEY", input="a-value-0123456789")
    flags = "--setup", setup, "--secret", "KEY@example.org", "-i", "in.txt", "-o", "out.txt"
    done = cli("run", *flags, "--", "sh", "-ec", script)
    assert (done.stdout != "", (cli.cwd / "out.txt").read_text()) == (True, "given")
    assert "/moorage/etc" not in done.stderr

    add_double(cli)
    server = {"command": PYTHON, "args": ["-IS", "-c", SERVER, "${workspaceFolder}/a", "--at=${HOME}"]}
    cli.write("mcp.json", json.dumps({"mcpServers": {"local": server}}))
    cli("mcp", "import", "mcp.json")
    session = Steered(cli, "double", "--mcp", "local", "--prompt", "call local facts", "--wait")
    work, home = session.sh("pwd; echo ~").splitlines()
    assert work.startswith(str(fleet.folder))
    assert json.loads(session.entries("tool_call")[-1]["output"])["facts"] == [f"{work}/a", f"--at={home}"]
    session.sh("echo changed >made")
    session("pull", "--to", "pulled")
    assert (cli.cwd / "pulled/made").read_text() == "changed\n"
