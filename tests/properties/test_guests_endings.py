"""What the launcher in a Windows or macOS guest says of how a command ended."""

import json

import trio
from hypothesis import given
from hypothesis import strategies as st

from moorage.confinement.interface import Command
from moorage.guests.vm.launcher.launcher import DETAIL_CHARACTERS, SEE_OUTCOME
from moorage.guests.vm.tenants import Finished, exit_of
from moorage.guests.vm.windows.system import SYSTEM
from tests.guests.vm.shells import Recital
from tests.properties.budgets import budget

VALUES = st.sampled_from(
    [0, 126, 127, 255, 256, -1, 1 << 32, True, 1.5, None, [], "SIGTERM", "SIGINFO", "\x1b\ud800" + "é" * 999]
)
OUTCOMES = st.dictionaries(st.sampled_from(["refused", "detail", "signal", "code"]), VALUES) | VALUES


@budget(40)
@given(OUTCOMES.map(lambda outcome: json.dumps(outcome).encode()) | st.binary(max_size=12))
def test_whatever_the_launcher_says_the_command_has_a_sound_end_and_has_not_succeeded(said):
    class Shell(Recital):
        async def run(self, line, stdin=b""):
            return said

        def open(self, line, terminal):
            return super().open(line)

        receive = Finished(exit_of("exit", SEE_OUTCOME)).receive

    async def main():
        async with SYSTEM.spawn(Shell(), Command(["a"])) as tenant:
            return await tenant.receive()

    ending = trio.run(main)
    assert 0 < ending.code < 256 and ending.detail.isprintable() and len(ending.detail) <= DETAIL_CHARACTERS
