"""Windows' CPython under Wine runs `native/`, conformance cases and a node, with a stand-in AppContainer."""

import http.server
import re
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.commands import ROOT, eventually
from tests.wine.bed import start_daemon, windows_path

HERE = Path(__file__).parent
IN_CI = ("job_objects", "probe", "words", "jobs")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Wine's bed is for Linux")]

# The probe would see through the stand-in, and the node then take no work. So here it is not asked.
NODE = f"""
import sys
sys.path.append({windows_path(ROOT)!r})
from moorage.confinement import probe
from tests.confinement.windows.native import stand_in

async def as_intended(backend):
    return backend.intended

stand_in.install()
probe.measure = as_intended
from moorage.cli.main import main
main()
"""
JOB = """
import os, sys, urllib.request
os.mkdir("out")
page = urllib.request.urlopen(sys.argv[2]).read()
open("out/" + sys.platform, "wb").write(open(sys.argv[1], "rb").read() + page)
"""


def each_file():
    for path in sorted(HERE.glob("native/test_*.py")):
        name = path.stem.removeprefix("test_")
        yield pytest.param(path, id=name, marks=() if name in IN_CI else pytest.mark.exhaustive)


def run_pytest(wine, tmp_path, path, *options):
    """Its last line."""
    runner, packages = HERE / "inside.py", Path(pytest.__file__).parents[1]
    options += f"--confcutdir={windows_path(path.parent)}", f"--basetemp={windows_path(tmp_path / 't')}"
    words = *map(windows_path, (runner, packages, path)), *options, "-q"
    done = wine.python("-X", "utf8", *words, cwd=ROOT, code=None)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("path", list(each_file()))
def test_windows_own_cases(wine, tmp_path, path):
    assert re.match(r"\d+ passed in ", run_pytest(wine, tmp_path, path))


@pytest.mark.exhaustive
def test_the_conformance_cases_that_need_no_posix(wine, tmp_path):
    assert run_pytest(wine, tmp_path, HERE.parent / "conformance", "--stand-in").startswith("8 passed")


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b" and served")


@pytest.mark.exhaustive
def test_a_job_from_linux_gets_its_files_and_its_proxy_on_a_windows_node(wine, new_fleet, tmp_path, project):
    fleet, windows = new_fleet(), wine.moorage(tmp_path / "node", tmp_path)
    windows.prefix = [*wine.python_command, "-c", NODE]
    (project / "job.py").write_text(JOB)
    (project / "a file").write_text("sent")
    with ExitStack() as stack:
        server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Page))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        address, code = f"127.0.0.1:{server.server_port}", fleet.cli("join-code").stdout.strip()
        node = start_daemon(windows, "node", "--join", code, "--name", "desk", "--share-net", address)
        stack.callback(node.kill)
        eventually(
            lambda: node.process.poll() is not None or fleet.node("desk").get("state") == "online", 120
        )
        assert fleet.node("desk").get("state") == "online", node.log
        job = "--", "python3", "job.py", "a file", f"http://{address}/"
        fleet.cli("run", "--on", "os=windows", "--allow-net", address, "-o", "out/*", *job)
    assert (project / "out/win32").read_text() == "sent and served"
