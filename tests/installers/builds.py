"""Building a package as a user does, and looking into what it holds."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.commands import ROOT, need

BUILD_SECONDS = 1800


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} exited {done.returncode}: {done.stdout}{done.stderr}"[-6000:]
    return done.stdout


def build(kind, folder, *flags, **options):
    need("micromamba")
    built = Path(output(ROOT / "bin/package", kind, "--quick", "--out", folder, *flags, **options).strip())
    assert built.parent == folder.resolve()
    return built


def traces_of_this_machine(root):
    """The files under `root` that name the checkout, the builder's caches, or where a file was fetched."""
    settings = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    addresses = [word.strip("'") for line in settings.stdout.splitlines() for word in line.split("=")[1:]]
    hosts = {urlsplit(address).hostname for address in addresses} - {None, "pypi.org"}
    own = ROOT, sys.base_prefix, Path.home() / ".cache", Path.home() / "micromamba", "/tmp/moorage-"
    signs = [
        os.fsencode(each)
        for each in (*own, *hosts, "/conda-forge/linux-", "/conda-forge/win-")
        if each != "/usr"
    ]
    return [
        (str(path.relative_to(root)), sign)
        for path in root.rglob("*")
        if not path.is_dir()
        for content in [os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()]
        for sign in signs
        if sign in content
    ]
