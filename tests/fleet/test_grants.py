"""Network, paths, secrets and --setup, through real sandboxes."""

import os
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.commands import PYTHON, Moorage, eventually, need
from tests.registries import CLIENTS, MARKER, serve_registries

HOST = "host.moorage.internal"


@pytest.fixture(scope="module")
def registries(tmp_path_factory):
    with serve_registries(tmp_path_factory.mktemp("registries")) as served:
        yield served


@pytest.fixture(scope="module")
def sharing(registries, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    for name in "read", "write", "unshared":
        (folder / name).mkdir()
        (folder / name / "file").write_text(name)
    (folder / "read/link").symlink_to(folder / "unshared")
    shares = sorted({f"127.0.0.1:{registries.port(client)}" for client in CLIENTS})
    config = (
        f"[node]\nshare_net = {shares}\nshare_read = ['{folder}/read']\nshare_write = ['{folder}/write']\n"
    )
    (folder / "project").mkdir()
    with closing(Moorage(folder / "home", folder / "project", config)) as command:
        yield command


@pytest.mark.parametrize("client", CLIENTS)
def test_ordinary_tools_reach_a_granted_host_with_no_set_up(sharing, registries, client):
    grant = f"{HOST}:{registries.port(client)}"
    assert MARKER in sharing("run", "--allow-net", grant, *registries.command(client, HOST)).stdout


@pytest.mark.parametrize("grants", [[], ["--allow-net", "example.org"]])
def test_a_refusal_names_the_host_in_the_error_in_why_and_in_the_ledger(sharing, registries, grants):
    need("curl")
    refused = f"{HOST}:{registries.port('curl')}"
    done = sharing("run", *grants, "curl", "-sf", f"https://{refused}/", code=None)
    assert done.returncode and f"--allow-net {refused}" in done.stderr
    assert refused in sharing("why", sharing.lines("jobs")[0]["id"]).stdout
    assert refused in sharing.lines("ledger")[-1]["refusals"][0]


def test_a_grant_alone_does_not_open_what_the_owner_does_not_share(moorage, registries):
    need("curl")
    address = f"127.0.0.1:{registries.port('curl')}"
    result = moorage.json("run", "--allow-net", address, "curl", "-sf", f"http://{address}/", code=22)
    assert "--share-net" in result["refusals"][0]


def test_path_grants_hold_within_what_is_shared(sharing):
    read, write, unshared = (sharing.home.parent / name for name in ("read", "write", "unshared"))
    sharing("run", "cat", read / "file", code=1)
    sharing("run", "--allow-read", read, "--allow-write", write, "cp", read / "file", write / "copy")
    assert (write / "copy").read_text() == "read"
    sharing("run", "--allow-read", write, "touch", write / "other", code=1)
    for flag, path in (
        ("--allow-read", unshared),
        ("--allow-write", read),
        ("--allow-read", f"{read}/../unshared"),
    ):
        assert "does not share" in sharing("run", flag, path, "true", code=125).stderr
    assert "a link out of" in sharing("run", "--allow-read", read / "link", "true", code=125).stderr


def test_a_secret_reaches_its_job_and_nothing_that_is_stored(alone):
    value = "s3cret-" + os.urandom(8).hex()
    assert "secret set TOKEN" in alone("run", "--secret", "TOKEN", "true", code=125).stderr
    alone("secret", "set", "TOKEN", input=f"{value}\r\n")
    script = "import os, time\nv = os.environ['TOKEN']\nprint(len(v), v[:9], end='', flush=True)\n"
    script += "time.sleep(0.2)\nprint(v[9:])\nraise SystemExit(v)"
    done = alone("run", "--secret", "TOKEN", PYTHON, "-c", script, code=1)
    assert (done.stdout, done.stderr) == (f"{len(value)} ***\n", "***\n")
    assert alone("run", "printenv", "TOKEN", code=1).stdout == ""
    assert "TOKEN" in alone("secret", "list").stdout
    alone("backup", alone.home / "copy.backup")
    assert not [
        path for path in alone.home.rglob("*") if path.is_file() and value.encode() in path.read_bytes()
    ]
    alone("secret", "rm", "TOKEN")
    assert "no secret named TOKEN" in alone("secret", "rm", "TOKEN", code=1).stderr


def test_setup_runs_once_for_its_text_and_files_and_jobs_get_it_read_only(alone):
    alone.write("tool.sh", "#!/bin/sh\necho one\n", 0o755)
    setup = (
        "--setup",
        'mkdir "$MOORAGE_PREFIX/bin"; cp tool.sh "$MOORAGE_PREFIX/bin/tool"; date +%N > $MOORAGE_PREFIX/at',
    )
    job = "--shell", "tool; cat $MOORAGE_PREFIX/at; ! touch $MOORAGE_PREFIX/{}"
    (first,) = {result["stdout"] for result in alone.lines("map", *setup, *job, ":::", *"abcd")}
    alone("down")
    assert alone("map", *setup, *job, ":::", "a").stdout == first and first.startswith("one\n")
    alone.write("tool.sh", "#!/bin/sh\necho two\n", 0o755)
    assert alone("map", *setup, *job, ":::", "a").stdout.startswith("two\n")


def test_a_variable_that_setup_names_is_part_of_its_text(moorage):
    words = "--setup", "echo $V > $MOORAGE_PREFIX/v", "--shell", "cat $MOORAGE_PREFIX/v"
    assert [moorage("run", "-e", f"V={value}", *words).stdout for value in "12"] == ["1\n", "2\n"]


def test_a_setup_that_fails_everywhere_fails_the_jobs_with_its_words_and_can_be_retried(moorage):
    moorage.write("install.sh", "echo no luck >&2; exit 3")
    results = moorage.lines("map", "--setup", "sh install.sh", "echo", ":::", *"abc", code=1)
    assert {(r["reason"], r["detail"]) for r in results} == {
        ("setup", "--setup failed: it exited with code 3; no luck")
    }
    moorage.write("install.sh", "true")
    assert moorage("retry", "-k", results[0]["batch"]).stdout == "a\nb\nc\n"


def test_a_node_that_lacks_the_command_a_tool_or_the_setup_is_left_out_with_the_reason(new_fleet):
    fleet = new_fleet()
    tool = fleet.cli.write("../tools/rare-tool", "#!/bin/sh\n", 0o755)
    fleet.join("bare")
    waiting = fleet.cli.detach("run", "--needs", "rare-tool", "true")
    eventually(
        lambda: (
            "bare: the node is left out of this batch: it --needs rare-tool"
            in fleet.cli("why", waiting).stdout
        )
    )
    fleet.join("able", "--cpus", 1, env={"PATH": f"{tool.parent}:/usr/bin:/bin"})
    assert fleet.cli.json("wait", waiting)["node"] == "able"
    for words, reason in (
        (["rare-tool"], "command not found"),
        (["--setup", "rare-tool", "true"], "--setup failed"),
    ):
        results = fleet.cli.lines("map", "--range", "1..6", *words)
        assert {(result["node"], result["attempts"]) for result in results} == {("able", 1)}
        assert reason in fleet.cli("why", results[0]["batch"]).stdout
    assert fleet.cli.json("run", "nowhere-at-all", code=127)["reason"] == "cannot_execute"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_sweep_that_needs_numpy_runs_on_two_nodes_that_lack_it(new_fleet, tmp_path):
    (wheels := tmp_path / "index/numpy").mkdir(parents=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", wheels, "numpy"],
        check=True,
    )
    handler = partial(SimpleHTTPRequestHandler, directory=wheels.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        address, fleet = f"127.0.0.1:{index.server_port}", new_fleet()
        for name in "one", "two":
            fleet.join(
                name, "--cpus", 1, "--share-net", address, env={"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
            )
            fleet.cli("run", "--on", name, "python3", "-c", "import numpy", code=1)
        fleet.cli.write("requirements.txt", "numpy\n")
        fleet.cli.write("grid.csv", "n\n" + "".join(f"{n}\n" for n in range(1, 9)))
        fleet.cli.write("sweep.py", "import sys, numpy\nprint(numpy.arange(int(sys.argv[1]) + 1).sum())")
        setup = "--setup", f"pip install -i http://{address}/ -r requirements.txt", "--setup-net", address
        results = fleet.cli.lines("map", "-k", *setup, "--csv", "grid.csv", "python3", "sweep.py", "{n}")
        index.shutdown()
    assert [int(result["stdout"]) for result in results] == [n * (n + 1) // 2 for n in range(1, 9)]
    assert {result["node"] for result in results} == {"one", "two"}


def test_your_own_search_paths_come_before_the_setups_and_do_not_hide_them(moorage):
    setup = "--setup", "mkdir -p $MOORAGE_PREFIX/lib/python3/site-packages"
    words = "-e", "PYTHONPATH=src", "-e", "NODE_PATH=lib", "printenv", "PYTHONPATH", "NODE_PATH"
    python, node = (line.split(":") for line in moorage("run", *setup, *words).stdout.split())
    assert python[0] == "src" and python[-1].endswith("/lib/python3/site-packages")
    assert node[0] == "lib" and node[-1].endswith("/node_modules")
    assert moorage("run", *words).stdout == "src\nlib\n"
