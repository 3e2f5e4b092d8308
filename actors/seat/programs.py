"""What can run behind a terminal: a command, a login shell, an SSH server, or a connection to a port."""

from contextlib import suppress
from functools import cache
from importlib.resources import files

import trio

from moorage.actors.seat.stay import Stay
from moorage.actors.seat.terminal import Terminal
from moorage.confinement.interface import Command, Exit
from moorage.model.channel_limits import PIECE_BYTES, STDERR, STDOUT
from moorage.model.channels import Exited, Open, Ssh
from moorage.runtime import system

SSH_GRACE_SECONDS = 300

# The seat's account has /bin/sh, which on many systems cannot edit a line.
_CHOOSE_SHELL = 'export SHELL="${SHELL:-$(command -v bash || echo /bin/sh)}"'
_ON_WINDOWS = '[ "${OS-}" != Windows_NT ] || exec powershell.exe -NoLogo'
_LOGIN_SHELL: tuple[str, ...] = "/bin/sh", "-c", f'{_ON_WINDOWS}; {_CHOOSE_SHELL}; exec "$SHELL" -l'
if system.NAME == "windows":
    _LOGIN_SHELL = "powershell", "-NoLogo"


@cache
def _sshd_script() -> str:
    return f"{_CHOOSE_SHELL}\n{files(__package__).joinpath('sshd.sh').read_text()}"


def ssh_server(stay: Stay, keys: Ssh) -> Open:
    argv = "/bin/sh", "-c", _sshd_script(), "moorage-sshd", stay.lodging.memory_path
    env = {"MOORAGE_HOST_KEY": keys.host_key, "MOORAGE_USER_KEY": keys.user_key}
    return Open(argv, env, grace_seconds=SSH_GRACE_SECONDS)


async def run_command(stay: Stay, terminal: Terminal) -> None:
    asked = terminal.asked
    command = Command(asked.argv or _LOGIN_SHELL, stay.env() | asked.env, asked.cwd, terminal.size)
    async with stay.lodging.spawn(command) as tenant, trio.open_nursery() as nursery:

        async def feed() -> None:
            await terminal.feed(tenant.stdin)
            await tenant.stdin.aclose()

        terminal.tenant = tenant
        if terminal.size and terminal.size != command.terminal:
            tenant.resize(*terminal.size)
        for number in terminal.signals:
            tenant.signal(number)
        nursery.start_soon(feed)
        while not isinstance(event := await tenant.receive(), Exit):
            await terminal.write(STDOUT if event.stream == "stdout" else STDERR, event.data)
        terminal.finish(Exited(event.code, event.detail))
        nursery.cancel_scope.cancel()


async def connect_port(stay: Stay, port: int, terminal: Terminal) -> None:
    try:
        stream = await stay.lodging.connect(port)
    except ConnectionRefusedError:
        return terminal.finish(Exited(1, f"nothing listens on port {port} in the session"))
    except OSError as error:
        return terminal.finish(Exited(1, f"port {port} of the session cannot be reached: {error.strerror}"))

    async def feed() -> None:
        await terminal.feed(stream)
        with suppress(trio.BrokenResourceError):
            await stream.send_eof()

    async with stream, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        try:
            while data := await stream.receive_some(PIECE_BYTES):
                await terminal.write(STDOUT, bytes(data))
        except trio.BrokenResourceError:
            terminal.finish(Exited(1))
        else:
            terminal.finish(Exited(0))
