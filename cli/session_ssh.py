"""`moorage session ssh-config`.

Both of a session's keys are made here. Its host key goes to the seat with each connection and is kept there
only in memory, so it is known from the first, is the same after a stop, and is in no snapshot.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click

from moorage.cli import conduct
from moorage.cli.session_terminals import reach, session_id
from moorage.cli.terminal import printable, screen
from moorage.model.errors import MoorageError
from moorage.runtime import paths, system
from moorage.runtime.files import new_folder
from moorage.web.client.api import Api
from moorage.web.client.line import Line, Message
from moorage.web.client.sessions import session_path

COMPLAINT_BYTES = 2000


def _make_keys(folder: Path, alias: str) -> None:
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = new_folder(folder.parent)
    for name, public, lead in ("identity", "identity.pub", ""), ("host_key", "known_hosts", f"{alias} "):
        key = Ed25519PrivateKey.generate()
        (draft / name).touch(0o600)
        (draft / name).write_bytes(
            key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
        )
        line = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
        (draft / public).write_text(f"{lead}{line.decode()}\n")
    try:
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)
        if not folder.is_dir():  # Or another command made them meanwhile.
            raise


def forget_keys(moorage_home: Path, session: str) -> None:
    if session.isalnum():
        shutil.rmtree(moorage_home / "ssh" / session, ignore_errors=True)


def _request(folder: Path) -> Message:
    host_key, user_key = ((folder / name).read_text().strip() for name in ("host_key", "identity.pub"))
    return "Ssh", {"host_key": host_key, "user_key": user_key}


def _try_server(api: Api, session: str, folder: Path) -> None:
    """An editor would hide the reason, so a server that cannot start is found out now."""
    said = bytearray()
    with Line(api, session, _request(folder), lambda _, data: said.extend(data[:COMPLAINT_BYTES])) as line:
        line.end_input()
        line.wait()
    if b"SSH-2.0-" not in said:
        complaint = said[:COMPLAINT_BYTES].decode(errors="replace").strip().removeprefix("moorage: ")
        raise MoorageError(f"the SSH server did not start: {complaint}")


def _account(api: Api, session: str) -> str:
    """The answer is the seat's, and goes into the user's settings."""
    name: str = api.post(session_path(session, "/exec"), {"argv": ["id", "-un"]})["stdout"].strip()
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise MoorageError("the seat's account has no name that SSH could use")
    return name


def _proxy_command(api: Api, session: str) -> str:
    python = paths.slashed(sys.executable), "-P", "-m", "moorage"
    place = f"--home={api.home.path.as_posix()}", f"--url={api.url or ''}"
    words = [*python, "session", "ssh-config", "--stdio", *place, session]
    return subprocess.list2cmdline(words) if system.NAME == "windows" else shlex.join(words)


def _block(api: Api, session: str, alias: str, folder: Path) -> str:
    def path(name: str) -> str:
        return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", (folder / name).as_posix()))

    settings = {
        "User": _account(api, session),
        "ProxyCommand": _proxy_command(api, session),
        "IdentityFile": path("identity"),
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "PreferredAuthentications": "publickey",
        "HostKeyAlias": alias,
        "UserKnownHostsFile": path("known_hosts"),
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "ForwardAgent": "no",
        "ForwardX11": "no",
        "GSSAPIDelegateCredentials": "no",
    }
    if any(printable(value) != value or "\n" in value or "${" in value for value in settings.values()):
        raise MoorageError(f"ssh's settings cannot name the path {api.home.path}; set another MOORAGE_HOME")
    return "\n  ".join([f"Host {alias}", *(f"{k} {v.replace('%', '%%')}" for k, v in settings.items())])


@click.command("ssh-config")
@session_id
@click.option("--stdio", is_flag=True, help="Be the ProxyCommand that the block names.")
@click.option("--home", "moorage_home", hidden=True)
@click.option("--url", "moorage_url", hidden=True)
def ssh_config(session: str, stdio: bool, **place: str | None) -> int:
    """Print a Host block, with which ssh, scp and editors reach the session.

    \b
      moorage session ssh-config 3fa8 > ~/.ssh/moorage-3fa8
      ssh -F ~/.ssh/moorage-3fa8 moorage-3fa8c0de51b7
    """
    # Windows has no `env` with which the block could set these.
    os.environ.update({name.upper(): value for name, value in place.items() if value is not None})
    api, shown = reach(session)
    if not re.fullmatch(r"[0-9a-f]+", session := shown["id"]):
        raise MoorageError(f"what answers at {api.url} is not a Moorage coordinator")
    alias, folder = f"moorage-{session}", api.home.path / "ssh" / session
    if not folder.is_dir():
        api.home.create()
        _make_keys(folder, alias)
    if stdio:
        return conduct.on_pipes(api, session, _request(folder), passing_signals=False).code
    _try_server(api, session, folder)
    screen.say(_block(api, session, alias, folder))
    if os.environ.get("MOORAGE_URL"):
        screen.note(
            "the block holds no token, so ssh and your editor need MOORAGE_TOKEN in their environment"
        )
    return 0
