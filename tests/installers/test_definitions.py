"""Units, plists and subordinate ids. systemd's own parser reads the units, and plistlib the plists."""

import os
import plistlib
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.installers import launchd, services, systemd
from moorage.installers.interface import Service
from moorage.model import subordinate_ids
from moorage.model.errors import MoorageError, UsageError
from tests.commands import need

AWKWARD = ["a b", '"', "'", "\\", "\\n", "$HOME", "${HOME}", "%h", "%%", ";", "#", "<&>]]>", "é 日本", "`id`"]


def awkward_service(folder, role, *flags):
    (python := folder / "my $python %h é/python3").parent.mkdir()
    python.symlink_to("/bin/true")
    flags = *flags, *(f"--label=k={text}" for text in AWKWARD), ";"
    env = (("PATH", ":".join(AWKWARD)),)
    return Service(role, folder / " ".join(AWKWARD), (str(python), "-I"), flags, env)


@pytest.mark.parametrize(
    ("role", "account", "flags"),
    [
        ("node", "nobody-else", ()),
        ("node", None, ()),
        ("coordinator", "x", ()),
        ("coordinator", "x", ("--with-node",)),
    ],
)
def test_systemd_accepts_the_unit_and_reads_each_word_as_it_was_given(tmp_path, role, account, flags):
    need("systemd-analyze")
    service = awkward_service(tmp_path, role, *flags)
    (unit := tmp_path / "moorage.service").write_text(systemd.unit_text(service, account))

    def verify(level):
        command = ["systemd-analyze", "verify", "--man=no", "--generators=no", unit]
        done = subprocess.run(
            command, env=os.environ | {"SYSTEMD_LOG_LEVEL": level}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    assert [line for line in verify("info").stderr.splitlines() if "moorage.service" in line] == []
    dump = verify("debug").stdout
    (command,) = re.findall(r"Command Line: (.*)", dump)
    assert [re.sub(r"\\([$`])", r"\1", word) for word in shlex.split(command)] == service.command
    assert f"Environment: PATH={service.env[0][1]}\n" in dump
    sandboxes = role == "node" or bool(flags)
    assert ("Delegate: yes" in dump) == sandboxes
    assert ("ProtectKernelTunables: yes" in dump) == (not sandboxes)


def test_a_python_that_systemd_would_not_run_is_refused_with_the_cause():
    with pytest.raises(MoorageError, match="quote or a backslash"):
        systemd.unit_text(Service("node", Path("/home"), ("/ann's/python",)), None)


@pytest.mark.parametrize("account", ["_moorage_node", None])
def test_a_plist_holds_each_word_as_it_was_given(tmp_path, account):
    service = awkward_service(tmp_path, "node")
    keys = plistlib.loads(launchd.plist_text(service, account).encode())
    assert (keys["ProgramArguments"], keys["EnvironmentVariables"]) == (service.command, dict(service.env))
    assert keys.get("UserName") == account


@pytest.mark.parametrize("kind", [systemd.Systemd, launchd.Launchd])
def test_a_users_service_is_found_in_the_home_that_it_was_installed_with(tmp_path, monkeypatch, kind):
    init, service = kind(system=False), awkward_service(tmp_path, "node")
    monkeypatch.setattr(init, "read", lambda _: init.define(service))
    assert init.installed_home("node") == service.home != init.home("node")


@pytest.mark.parametrize("text", ["a\nExecStartPre=/bin/false", "a\rb", "\x1b", os.fsdecode(b"\xff")])
def test_text_that_no_unit_can_hold_is_refused(text):
    with pytest.raises(UsageError, match="rename"):
        services.describe(systemd.Systemd(system=True), "node", [f"--share-read=/{text}"])


def test_only_a_users_service_is_given_the_shells_tools_and_nothing_else_of_it(monkeypatch):
    monkeypatch.setenv("JAVA_HOME", "/opt/java")
    monkeypatch.setenv("API_KEY", "secret")
    env = dict(services.describe(systemd.Systemd(system=False), "node", []).env)
    assert (env["JAVA_HOME"], env["PATH"], env.get("API_KEY")) == ("/opt/java", os.environ["PATH"], None)
    assert services.describe(systemd.Systemd(system=True), "node", []).env == ()


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 500_000), st.sampled_from([1, 1000, 65535, 65536, 200_000]))))
def test_subordinate_ids_overlap_nobodys(taken):
    first = subordinate_ids.first_free(taken)
    assert first >= subordinate_ids.FIRST
    assert all(start + count <= first or first + subordinate_ids.COUNT <= start for start, count in taken)


def test_subordinate_ids_fill_a_gap_that_fits_exactly_and_can_run_out():
    table = "ann:100000:65536\r\n# a note\nbroken\n1001:231072:65536"
    taken = [(first, count) for _, first, count in subordinate_ids.ranges(table)]
    assert subordinate_ids.first_free(taken) == 165536
    assert subordinate_ids.first_free([*taken, (200_000, 1)]) == 296608
    assert subordinate_ids.first_free([(100_000, 600_000_000)]) is None
