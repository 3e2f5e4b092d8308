"""Git repositories for tests, and sessions that are made from them."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.sessions.steering import Steered

POEM = "".join(f"line {number}\n" for number in range(1, 21))
ADA = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Ada"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "ada@example.org"),
}


def git(folder, *words, input=None):
    command = ["git", "-C", folder, "-c", "protocol.file.allow=always", "-c", "safe.bareRepository=all"]
    command += words
    done = subprocess.run(command, env=os.environ | ADA, input=input, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).rstrip("\n")


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder, files, message="A change"):
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)
    return git(folder, "rev-parse", "HEAD")


def repository(folder, files=None, *flags):
    Path(folder).mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-qb", "main", *flags)
    if files:
        commit(folder, files, "The first")
    return folder


def contents(folder):
    """Each file's bytes and whether it is executable, and each link's target. The top `.git` is left out."""
    found = {}
    for path in Path(folder).rglob("*"):
        if (name := str(path.relative_to(folder))).partition("/")[0] == ".git":
            continue
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_file():
            found[name] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def changed(session):
    return {each["path"]: each["status"] for each in session.api("/diff")["files"]}


@pytest.fixture
def start(moorage):
    made = []

    def start(*flags, agent="none", **options):
        made.append(Steered(moorage, agent, *flags, **options))
        return made[-1]

    yield start
    for session in made:
        session.api("/remove", {})
