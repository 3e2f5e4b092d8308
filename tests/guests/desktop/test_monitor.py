"""The way to a Windows or macOS desktop, against real QEMU's display. Its guest is only the firmware."""

import os
import re
import subprocess
from types import SimpleNamespace

import pytest
import trio

from moorage.guests.desktop import monitor
from moorage.guests.desktop.hands import Hands
from moorage.guests.desktop.monitor import Monitor
from moorage.guests.desktop.screen import open_screen
from tests.commands import eventually
from tests.confinement.jobs import until
from tests.guests.systems.doubles import powershell
from tests.registries import require

pytestmark = pytest.mark.slow


@pytest.fixture
def qemu(tmp_path):
    require("qemu-system-x86_64")
    socket, log = tmp_path / "vnc", tmp_path / "log"
    machine = "-accel tcg -m 32 -nodefaults -vga std -usb -device usb-tablet -vnc unix:vnc -D log"
    argv = (
        "qemu-system-x86_64",
        *machine.split(),
        "-trace",
        "input_event_key_qcode",
        "-trace",
        "input_event_btn",
    )
    with subprocess.Popen(argv, cwd=tmp_path) as process:
        try:
            eventually(socket.exists)
            yield SimpleNamespace(screen=lambda: trio.open_unix_socket(socket), log=log)
        finally:
            process.kill()


async def test_it_shows_the_monitor_and_presses_shift_for_a_symbol(qemu):
    copied = []

    class Pasting(Monitor):
        async def copy(self, text):
            copied.append(text)
            return [0xFFE3, ord("v")]

    display = Pasting(qemu, "windows")
    async with display.open() as stream, open_screen(stream) as screen:
        frame = await screen.fresh()
        with screen.followed():
            while frame.box[2:] != (720, 400) or len(set(frame.rows)) < 10:  # The firmware's text.
                frame = await screen.after(frame)
        hands = Hands(screen, display)
        await hands.type("a!Bñé\n")
        # QEMU spaces out keys but not buttons, so a click at once could overtake them.
        await until(lambda: "qcode ret, down 0" in qemu.log.read_text())
        await hands.click(10, 10, 4, 1)
    eventually(lambda: "button right, down 0" in qemu.log.read_text())
    events = re.findall(r"(?:qcode|button) (\w+), down (\d)", qemu.log.read_text().replace("qcode con", ""))
    assert " ".join("-+"[int(down)] + name for name, down in events) == (
        "+a -a +shift +1 -1 -shift +shift +b -b -shift +ctrl +v -v -ctrl +ret -ret +right -right"
    )
    assert copied == ["ñé"]


async def test_real_powershell_puts_any_text_on_the_clipboard_and_leaves_no_file(tmp_path, monkeypatch):
    """On Linux, PowerShell's clipboard is the program xclip, for which a script stands in."""
    (xclip := tmp_path / "xclip").write_text(f"#!/bin/sh\ncat >{tmp_path}/clipboard\n")
    xclip.chmod(0o755)
    (memory := tmp_path / "it’s memory").mkdir()
    pwsh, env = powershell(), os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}

    async def run_here(_, command, what):
        await trio.run_process([pwsh, "-NoProfile", *command.argv[-2:]], env=env)

    monkeypatch.setattr(monitor, "run_to_end", run_here)
    monkeypatch.setattr(monitor.windows, "on_desktop", list)
    text = "‘$(naïve)’ 潮 🌊"
    assert await Monitor(SimpleNamespace(memory_path=memory), "windows").copy(text) == [0xFFE3, ord("v")]
    assert (tmp_path / "clipboard").read_text() == text and not list(memory.iterdir())
