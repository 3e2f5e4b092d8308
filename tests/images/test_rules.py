"""What is refused by looking at a file or a request, and what a build's command does."""

import os
import subprocess
import tarfile

import pytest

from moorage.model.builds import Request, name_for, spec_of, whole_reference
from moorage.model.errors import UsageError
from moorage.model.guests import Image
from moorage.model.recipes import command_of
from moorage.model.settings import parse_env
from moorage.web.client.media import check_medium
from moorage.web.client.roots import EARLY_MEMBERS, Root, inspect_root
from tests.images.yard import ELF, ISO, QCOW, new_root, tar_of

DIGEST = "0" * 64


def named(value):
    return value if isinstance(value, str) else ""


def header(kind, size, name="bin/ls"):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content)
        return str(tmp_path / "file")

    return write


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_root_tells_its_architecture_and_whether_it_has_a_desktop(file, mode):
    assert inspect_root(file(new_root(mode))) == Root("x86_64", desktop=False)
    late = {f"app/{n}": b"" for n in range(2 * EARLY_MEMBERS)} | {"usr/bin/sh": b"", "usr/bin/Xtigervnc": b""}
    assert inspect_root(file(tar_of(late, mode))) == Root("", desktop=True)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is not a tar"),
        (QCOW, "is not a tar"),
        (b"\x28\xb5\x2f\xfd...", "unzstd"),
        (tar_of({}), "at its top nothing"),
        (tar_of({"manifest.json": b"[]", "a/layer.tar": b""}), "docker export"),
        (tar_of({"bin/sh": ELF + bytes(9000)})[:5000], "cut short"),
        (tar_of({"bin/sh": ELF + os.urandom(90_000)}, "w:gz")[:50_000], "cut short"),
        (header(tarfile.REGTYPE, 0) + header(tarfile.GNUTYPE_LONGNAME, 2 << 20), "header is too long"),
        (header(tarfile.GNUTYPE_LONGNAME, 0) * 1500 + new_root(), "damaged"),
        (header(tarfile.REGTYPE, 0) + header(tarfile.REGTYPE, -512), "damaged"),
        # Only one that stopped early could miss that this is cut short too.
        (tar_of({f"linux/{n}": bytes(600) for n in range(2 * EARLY_MEMBERS)})[:500_000], "at its top linux"),
    ],
    ids=named,
)
def test_what_is_no_root_is_named(file, content, said):
    with pytest.raises(UsageError, match=said):
        inspect_root(file(content))


@pytest.mark.parametrize(
    ("content", "system", "said"),
    [
        (ISO, "linux", "installer's disc"),
        (b"<html>", "linux", "neither a qcow2 nor"),
        (b"\xfd7zXZ\0", "linux", "compressed with xz"),
        (QCOW, "windows", "not an ISO"),
    ],
    ids=named,
)
def test_a_wrong_medium_is_named(file, content, system, said):
    with pytest.raises(UsageError, match=said):
        check_medium(file(content), system)


@pytest.mark.parametrize(
    ("given", "whole", "name"),
    [
        ("debian", "docker.io/library/debian:latest", "debian"),
        ("python:3.13-slim", "docker.io/library/python:3.13-slim", "python-3.13-slim"),
        ("dir:here", "docker.io/library/dir:here", "dir-here"),
        ("some/one:1", "docker.io/some/one:1", "one-1"),
        ("registry:5000/a", "registry:5000/a:latest", "a"),
        ("localhost:5000/a/b", "localhost:5000/a/b:latest", "b"),
        (f"ghcr.io/a/b@sha256:{DIGEST}", f"ghcr.io/a/b@sha256:{DIGEST}", "b"),
    ],
)
def test_a_reference_names_its_registry(given, whole, name):
    assert (whole_reference(given), name_for(given)) == (whole, name)


@pytest.mark.parametrize(
    "given", ["--help", "dir:/etc", "docker://a", "Debian", "a b", "a\n", "a" * 500, "ghcr.io@evil.test/a"]
)
def test_what_is_no_reference_is_refused(given):
    with pytest.raises(UsageError, match="no image's reference"):
        whole_reference(given)


@pytest.mark.parametrize("text", ["", "vm", "vm:", "host:a", "vm:../a", "container:debian:12"])
def test_what_is_no_seat_is_refused(text):
    with pytest.raises(UsageError):
        parse_env(text)


@pytest.mark.parametrize(
    ("request_", "said"),
    [
        (Request("vm", "a"), "starts from one cloud image"),
        (Request("vm", "a", reference="debian"), "cannot start from a registry"),
        (Request("container", "a", reference="debian", files={"root.tar": DIGEST}), "names several"),
        (Request("container", "a", files={"medium": DIGEST}), "no file named 'medium'"),
        (Request("container", "a", system="windows"), "is of Linux"),
        (Request("container", "a", options={"edition": "Pro"}), "only for a Windows"),
        (Request("container", "a", script="#" * 70_000), "at most 64 KiB"),
        (Request("container", "a/b"), "cannot be a name"),
        (Request("container", "a", timeout_seconds=0), "--timeout"),
    ],
    ids=named,
)
def test_a_wrong_build_is_named(request_, said):
    with pytest.raises(UsageError, match=said):
        spec_of(request_, None)


def test_templates_are_not_for_windows():
    with pytest.raises(UsageError, match="for Linux"):
        spec_of(Request("vm", "a", "b", templates=("go",)), Image("vm", "b", "windows"))


def test_a_script_for_windows_must_fit_its_command_line():
    def line(script):
        spec = spec_of(Request("vm", "a", "b", script=script), Image("vm", "b", "windows"))
        return subprocess.list2cmdline(spec.command)

    assert len(line('"' * 16_000)) < 32_767
    with pytest.raises(UsageError, match="at most 16,000 characters"):
        line('"' * 17_000)


@pytest.mark.parametrize(
    ("script", "code", "printed"),
    [
        ("echo \"it's\" '$HOME' %s", 0, "it's $HOME %s\n"),
        ("false\necho went on", 1, ""),
        ("#!/bin/bash\necho ${BASH:+bash}; exit 3", 3, "bash\n"),
    ],
)
def test_a_script_runs_as_it_was_written_and_stops_at_a_failure(tmp_path, script, code, printed):
    done = subprocess.run(command_of("linux", (), script), cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, printed)


def test_a_template_says_that_it_needs_apt(tmp_path):
    command = command_of("linux", ["go"], "")
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1 and "installs with apt" in done.stderr
