"""Jobs on a Windows node, beside a Linux one.

Wine has no AppContainer. So this node has the stand-in of tests/confinement/windows, which confines nothing,
and skips its probe, which would say so. It runs only the commands below.
"""

import json
import random
import signal

import pytest

from tests.commands import ROOT, Moorage, eventually
from tests.wine.bed import start_daemon, windows_path

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

BIG = b"\r\n\x1a" + random.Random(9).randbytes(3 << 20)
ON_WINDOWS = "--on", "os=windows"

_NODE = f"""
import sys
sys.path.append({windows_path(ROOT)!r})
from moorage.actors.node import node
from moorage.cli.main import main
from tests.confinement.windows.native import stand_in

async def intended(backend):
    return backend.intended

stand_in.install()
node.measure = intended
main()
"""


@pytest.fixture(scope="module")
def desk(wine_bed, linux_fleet):
    """Yields the folder that it shares."""
    (share := linux_fleet.folder / "share").mkdir()
    command = wine_bed.moorage(linux_fleet.folder / "desk", linux_fleet.folder)
    command.prefix = [*wine_bed.python_command, "-c", _NODE]
    code = linux_fleet.cli("join-code").stdout.strip()
    node = start_daemon(
        command, "node", "--join", code, "--name", "desk", "--share-read", windows_path(share)
    )
    try:
        eventually(lambda: linux_fleet.node("desk").get("state") == "online" or node.process.poll(), 120)
        assert node.process.poll() is None, node.log
        yield share
        node.process.send_signal(signal.SIGINT)
        assert node.process.wait(60) == 0 and "Traceback" not in node.log, node.log
    finally:
        node.kill()


@pytest.fixture
def linux(wine_bed, linux_fleet, desk, project):
    return Moorage(linux_fleet.cli.home, project, None, wine_bed.enter)


def test_inputs_stdin_logs_and_outputs_cross_byte_for_byte(linux):
    linux.write("in/big", BIG, 0o444)
    linux.write("ä b.txt", b"a\r\nb\n")
    script = """if True:
        import os, shutil, sys
        os.mkdir("out")
        shutil.copy(sys.argv[1], "out/ö")
        sys.stdout.buffer.write(open("in/big", "rb").read() + sys.stdin.buffer.read())
        sys.stderr.write(sys.platform)"""
    command = "run", *ON_WINDOWS, "-i", "in", "-o", "out", "--", "python3", "-c", script, "ä b.txt"
    for _ in range(2):  # The second has a warm seat and a full cache.
        done = linux(*command, input=BIG[:1000], text=False)
        assert (done.stdout == BIG + BIG[:1000], done.stderr) == (True, b"win32")
        assert (linux.cwd / "out/ö").read_bytes() == b"a\r\nb\n"


@pytest.mark.parametrize(
    ("names", "said"), [(["a", "A"], "for one name"), (["..\\..\\..\\escaped"], "Windows allows no")]
)
def test_inputs_that_windows_would_misname_go_elsewhere_or_wait(linux, linux_fleet, names, said):
    for name in names:
        linux.write(f"in/{name}", name)
    batch = linux.detach("run", *ON_WINDOWS, "-i", "in", "--", "python3", "-V")
    eventually(lambda: said in linux("why", batch).stdout)
    linux("cancel", batch)
    rows = linux.lines("map", "-i", "in", "--range", "1..12", "--", "python3", "-c", "{}")
    assert len(rows) == 12 and "desk" not in {row["node"] for row in rows}
    assert not list(linux_fleet.folder.rglob("escaped"))


def test_a_script_for_sh_is_kept_from_windows(linux):
    assert "--on os=windows" in linux("run", "--on", "desk", "--detach", "--shell", "true").stderr
    assert {row["stdout"] for row in linux.lines("map", "--range", "1..12", "--shell", "uname; : {}")} == {
        "Linux\n"
    }


def test_a_script_whose_interpreter_windows_lacks_goes_elsewhere(linux):
    linux.write("tool", "#!/bin/sh\nsleep 0.2\n", 0o755)
    done = linux("map", "--json", "--range", "1..8", "--", "./tool")
    assert "the node desk is left out: ./tool: its interpreter" in done.stderr


def test_a_share_is_granted_by_its_path_on_the_node(linux, desk):
    (desk / "data").write_text("shared")
    script, path = "import sys; print(open(sys.argv[1]).read(), end='')", windows_path(desk / "data")
    row = linux.json("run", "--allow-read", path, "--", "python3", "-c", script, path)
    assert (row["node"], row["stdout"]) == ("desk", "shared")


def test_a_setup_is_given_to_powershell_and_its_prefix_is_kept(linux, linux_fleet):
    """Wine's PowerShell does nothing, and succeeds."""
    script = "import os; print(os.path.isdir(os.environ['MOORAGE_PREFIX']))"
    assert linux("run", *ON_WINDOWS, "--setup", "Get-Date", "--", "python3", "-c", script).stdout == "True\n"
    assert len(list(linux_fleet.folder.glob("desk/joined/seats-prefixes/*.done"))) == 1


def test_a_bare_session_runs_commands(linux):
    session = json.loads(linux("session", "new", "--agent", "none", *ON_WINDOWS, "--json").stdout)["id"]
    script = "import sys; print(sys.platform, input())"
    assert linux("session", "exec", session, "--", "python3", "-c", script, input="a\n").stdout == "win32 a\n"
    linux("session", "rm", session)
    refused = linux("session", "new", "--agent", "none", *ON_WINDOWS, "--setup", "true", code=2)
    assert "terminals only" in refused.stderr
