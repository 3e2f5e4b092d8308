"""Composing the process of a node that has joined a fleet."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial

import trio

from moorage.actors.node import enrolment, membership
from moorage.actors.node.lending import Lending
from moorage.actors.node.node import Node
from moorage.actors.node.tether import Tether
from moorage.cli.process import Ending, machine_name, run_daemon, start_logging
from moorage.model.errors import MoorageError, UsageError
from moorage.model.settings import Settings
from moorage.runtime import system
from moorage.runtime.actor import become
from moorage.runtime.joincode import JoinCode
from moorage.runtime.supervisor import Child, open_supervisor
from moorage.web.client.home import Home

log = logging.getLogger(__name__)


def run(
    home: Home,
    settings: Settings,
    code: JoinCode | None,
    addresses: Sequence[str],
    ready: Callable[[], None] = lambda: None,
) -> None:
    async def serve(ending: Ending) -> None:
        name, insist = machine_name(settings), settings.node_name is not None
        member = membership.load(folder)
        if code is not None:
            member = await enrolment.join(folder, code, addresses, name, insist=insist)
        if member is None:
            raise UsageError(
                "this machine has not joined a fleet; add --join with a code from `moorage join-code`"
            )
        log.info("this is the node %s", member.name)
        ready()
        if insist and name != member.name:
            log.warning("it keeps the name that it joined under; to rename it, revoke it and join again")
        tether = Tether(folder, member, addresses, ending.fail)
        node = Node(folder, tether, Lending(settings, [home.path]))
        with become("moorage"):
            async with open_supervisor() as supervisor:
                await supervisor.start(Child("renewal", tether.keep_fresh))
                await supervisor.start(Child("node", node.run, node.mailbox))
                await trio.sleep_forever()

    async def main() -> None:
        ending = Ending()
        await ending.run(partial(serve, ending))

    home.create()
    (folder := home.path / "joined").mkdir(system.FOLDER_MODE, exist_ok=True)
    start_logging(logging.StreamHandler(sys.stderr), settings)
    with home.lock("node.lock", wait=False) as alone:
        if not alone:
            raise MoorageError(
                f"a node is already running for {home.path}; give this one another MOORAGE_HOME"
            )
        run_daemon("the node", main)
