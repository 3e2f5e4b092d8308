"""The README and each guide, followed for real. What needs the internet or an init is left out by name."""

import re
import shutil

import pytest

from tests.agents.doubles import declaration
from tests.commands import need
from tests.fleets import Daemon
from tests.guests.container.images import debian_root
from tests.manual.pages import PAGES, spans
from tests.manual.reader import Reader
from tests.sessions.repositories import ADA, contents, git, repository

pytestmark = pytest.mark.slow

FIX = {"Fix the flaky test": "write steady.txt fixed"}
"""A prompt, as a step of the double."""
NO_BROWSER = {"moorage console": "moorage console --no-open"}


@pytest.fixture
def shop(alone):
    """In a repository whose tests pass once it is fixed, with the double in the place of Claude Code."""
    need("git", "make")
    alone.cwd = repository(alone.cwd / "shop", {"Makefile": "test:\n\ttest -e steady.txt -o -e README\n"})
    alone.env |= ADA | {"HOME": str(alone.cwd.parent.parent)}
    alone.write("../../key.txt", "made-up-key\n")
    alone("agent", "add", "-", input=declaration("claude", keyed=True, installed=True))
    return alone


def log_in(cli):
    cli("agent", "install", "claude")
    cli("login", "claude", "--key-file", "-", input="made-up-key")


def test_every_guide_is_followed():
    guides = {name for name in PAGES if name.startswith("docs/guides/")}
    assert guides <= {f"docs/guides/{name.removeprefix('test_')}.md" for name in globals()}


def test_readme(shop):
    """Its first two commands are those of tests/test_install.py."""
    log_in(shop)
    shop.write("analyse.py", "import sys; print(open(sys.argv[1]).read())")
    shop.write("data.csv", "")
    shop.write("grid.csv", "lr\n0.1\nx\n")
    shop.write("train.py", "import sys; float(sys.argv[2])")
    mended = {"{lr}": "{lr} # exits 1", "moorage retry": "echo > train.py; moorage retry"}
    Reader(shop).follow("README.md", instead=FIX | NO_BROWSER | mended, without=["bin/"])
    (session,) = shop("session", "list").stdout.splitlines()[1:]
    shop("session", "wait", session.split()[0])


def test_batches(alone):
    Reader(alone).follow("docs/guides/batches.md")
    assert len(list((alone.cwd / "totals").iterdir())) == 40


def test_fleet(new_fleet, project):
    reader, fleets = Reader(None), []

    def coordinator(*flags):
        fleets.append(new_fleet(*flags))
        reader.cli = fleets[0].cli

    def node(*flags):
        fleets[0].nodes["spare"] = Daemon(fleets[0].home("spare"), "node", *flags)
        fleets[0].wait_for("spare", "online")

    daemons = {"moorage coordinator ": coordinator, "moorage node ": node}
    reader.follow("docs/guides/fleet.md", instead=NO_BROWSER, without=["moorage service"], by_hand=daemons)
    assert {each["name"]: each["state"] for each in reader.cli.lines("nodes")} == {
        "desk": "online",
        "spare": "online",
    }
    assert (project / "fleet.backup").exists()


def test_agents(shop):
    more = {"Now note it in the changelog": "write CHANGES steadier"}
    Reader(shop).follow("docs/guides/agents.md", instead=FIX | more)
    assert git(shop.cwd, "status", "--short").split() == ["??", "CHANGES", "??", "steady.txt"]


def test_streams(shop):
    log_in(shop)
    approving = """sed -i 's/"Reject it.*/"say VERDICT: approve"/' moorage.toml; moorage stream apply --yes"""
    steps = {
        "Explain the discounts in the README": "run echo cheap >> README",
        "moorage stream apply": approving,
    }
    Reader(shop).follow("docs/guides/streams.md", instead=FIX | steps)
    assert (shop.read("steady.txt").strip(), shop.read("README")) == ("fixed", "cheap\ncheap\n")


def test_modules(alone):
    Reader(alone).follow("docs/guides/modules.md")
    assert alone("run", "--module", "words", "-p", "top=1", "--", "log.txt").stdout == "3 and\n"


@pytest.mark.timeout(900)
def test_guests(alone):
    need("podman")
    imported = {"moorage image build python": f"moorage image import python {debian_root()}"}
    vm = ["moorage guest build", "moorage run --env vm:"]
    Reader(alone).follow("docs/guides/guests.md", instead=imported | {"/usr/local/": "/usr/"}, without=vm)


def test_parallel(alone, tmp_path):
    need("parallel")
    alone.env["PARALLEL_HOME"] = str(tmp_path)
    table = PAGES["docs/guides/parallel.md"].partition("## The same work")[2].partition("\n## ")[0]
    outcomes, reader = [], Reader(alone)
    for command in spans(table):
        shutil.rmtree(alone.cwd)
        alone.cwd.mkdir()
        reader.follow("docs/guides/parallel.md")
        before = contents(alone.cwd)
        reader.type(command)
        assert reader.last or contents(alone.cwd) != before, command
        outcomes.append((reader.last, contents(alone.cwd)))
    assert len(outcomes) == 2 * len(re.findall(r"^\| `", table, re.MULTILINE)) > 0
    assert outcomes[::2] == outcomes[1::2]
