"""runtime/system and its users, on Windows' CPython."""

import json
import subprocess

import pytest

pytestmark = pytest.mark.slow


def ask(wine, folder, script):
    prelude = "import json, os, sys\nfrom pathlib import Path\nfrom moorage.runtime import system\nif True:"
    return json.loads(wine.python("-c", prelude + script, cwd=folder).stdout)


def test_a_home_is_closed_to_others_and_its_locks_exclude(wine, tmp_path):
    (tmp_path / "home").mkdir(0o755)
    script = """
        from moorage.runtime.system.windows_access import describe
        from moorage.web.client.home import Home
        home, taken = Home("home"), []
        before, _, after = describe(home.path), home.create(), describe(home.path)
        for first, second in (False, False), (False, True), (True, True), (True, False):
            with home.lock("a", shared=first), home.lock("a", shared=second, wait=False) as also:
                taken.append(also)
        print(json.dumps([before, after, taken]))"""
    before, after, taken = ask(wine, tmp_path, script)
    assert ";WD)" in before and ";WD)" not in after
    assert (tmp_path / "home").stat().st_mode & 0o007 == 0  # Wine gives the administrators the group's bits.
    assert taken == [False, False, True, False]


@pytest.mark.exhaustive
def test_every_command_and_every_module_of_the_node_imports(wine, tmp_path):
    script = """
        import click, importlib, pkgutil
        from moorage.cli.main import moorage
        def walk(command):
            command.get_help(context := click.Context(command))
            names = command.list_commands(context) if isinstance(command, click.Group) else ()
            return 1 + sum(walk(command.get_command(context, name)) for name in names)
        for package in "actors.node", "actors.seat", "actors.agents", "web.client", "model", "cli":
            path = importlib.import_module(f"moorage.{package}").__path__
            for found in pkgutil.iter_modules(path, f"moorage.{package}."):
                importlib.import_module(found.name)
        print(json.dumps([walk(moorage), [name for name in sys.modules if "confinement.linux" in name]]))"""
    commands, of_linux = ask(wine, tmp_path, script)
    assert commands > 80 and of_linux == []


@pytest.mark.exhaustive
def test_files_are_replaced_while_read_only_or_briefly_open_and_blobs_while_read(wine, tmp_path):
    script = """
        import threading
        from moorage.runtime.blobs import BlobStore
        from moorage.runtime.files import write_whole
        write_whole(file := Path("file"), b"old")
        file.chmod(0o444)
        threading.Timer(0.3, file.open().close).start()
        write_whole(file, b"new\\n")
        store = BlobStore(Path("blobs"))
        with open((blob := store.add(b"a\\n\\x1a")).content, "rb"):
            store.add(b"a\\n\\x1a")
        system.sync_tree(Path("."))
        print(json.dumps([store.missing([blob.digest], ""), store.read(blob.digest).decode()]))"""
    assert ask(wine, tmp_path, script) == [{}, "a\n\x1a"]
    assert (tmp_path / "file").read_bytes() == b"new\n" and not list((tmp_path / "blobs/partial").iterdir())


@pytest.mark.exhaustive
def test_the_proxy_knows_the_nodes_own_addresses_and_its_neighbours(wine, tmp_path):
    script = """
        from ipaddress import ip_address
        from moorage.actors.node.neighbourhood import locate
        asked = list(map(ip_address, ["45.0.0.2", "45.0.0.9", "47.0.0.9", "48.0.0.9", "44.0.0.9"]))
        print(json.dumps(list(map(locate(asked).get, asked))))"""
    network = "link add lan type veth peer name far\nlink set lan up\nlink set far up\n"
    network += (
        "address add 45.0.0.2/24 dev lan\nroute add 47.0.0.0/24 dev lan\nroute add 48.0.0.0/24 via 45.0.0.1\n"
    )
    subprocess.run([*wine.enter, "ip", "-batch", "-"], input=network, text=True, check=True)
    try:
        assert ask(wine, tmp_path, script) == ["own", "on_link", "on_link", None, None]
    finally:
        subprocess.run([*wine.enter, "ip", "link", "delete", "lan"], check=True)
