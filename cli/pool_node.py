"""Composing the process of a pool's node, within its Slurm job.

The coordinator dismisses it when it is idle or its time is nearly up. The clocks here are for when the
coordinator cannot.
"""

import logging
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import trio

from moorage.actors.node import enrolment
from moorage.actors.node.lending import Lending
from moorage.actors.node.node import Node
from moorage.actors.node.tether import Tether
from moorage.cli.process import Ending, machine_name, run_daemon, start_logging
from moorage.confinement import trees
from moorage.confinement.backend import open_backend
from moorage.confinement.interface import SandboxError
from moorage.model.allotment import allotment, seconds_left
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import is_within
from moorage.model.network import parse_shares
from moorage.model.pools import COMMISSION_VERSION, LABEL, TEXT_LENGTH, Commission, margin_seconds
from moorage.model.settings import Settings
from moorage.model.units import format_duration, format_size
from moorage.runtime import codec
from moorage.runtime.actor import become
from moorage.runtime.joincode import JoinCode
from moorage.runtime.supervisor import Child, open_supervisor
from moorage.web.client.home import Home

log = logging.getLogger(__name__)

JOIN_SECONDS = 300
STRANDED_SECONDS = 300
"""With nothing to run and no coordinator, it waits at least so long for that to come back."""
CHECK_SECONDS = 5

_TAKEN = "taken"
"""A home has this file once its node holds the lock, so one that has it and is not locked is debris."""


def _commission() -> Commission:
    if "SLURM_JOB_ID" not in os.environ:
        raise UsageError("only a pool's own Slurm job runs this; `moorage pool add` defines a pool")
    try:
        commission = codec.loads(sys.stdin.buffer.read(16 * TEXT_LENGTH), Commission)
    except codec.DecodeError as error:
        raise MoorageError(f"the pool's terms did not arrive on stdin: {error}") from None
    if commission.version > COMMISSION_VERSION:
        raise MoorageError("the coordinator's Moorage is newer than the compute nodes'; upgrade theirs")
    return commission


@contextmanager
def _scratch_home(prefix: str, shares: Sequence[str]) -> Iterator[Home]:
    """A node hides only its own home. Where jobs could reach the folder of them all, they could read the keys
    of other allocations' nodes, and forge a home for the sweep."""
    try:
        scratch = os.path.realpath(tempfile.gettempdir())
        if shared := [path for path in shares if is_within(scratch, os.path.realpath(path))]:
            raise MoorageError(
                f"the node's home would be in {scratch}, and the pool shares {shared[0]} with its jobs; "
                "share less, or export another TMPDIR in --prepare"
            )
        home = Home(tempfile.mkdtemp(prefix=prefix))
    except OSError as error:
        raise MoorageError(f"the node can make no home: {error}; export TMPDIR in --prepare") from None
    with home.lock("node.lock"):
        try:
            (home.path / _TAKEN).touch()
            yield home
        finally:
            trees.remove(str(home.path))


async def _sweep(own: Home, prefix: str) -> None:
    """Remove the homes of this user's pool nodes that were killed on this machine."""
    for folder in own.path.parent.glob(f"{prefix}*"):
        with suppress(OSError, SandboxError):
            found = folder.lstat()  # Once, or another user could swap a folder for a link in between.
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != own.path.stat().st_uid:
                continue
            if (folder / _TAKEN).exists():
                with Home(folder).lock("node.lock", wait=False) as abandoned:
                    if abandoned:
                        async with open_backend(folder / "joined" / "seats"):
                            log.info("removing %s, which a killed node left", folder)
                        await trio.to_thread.run_sync(trees.remove, str(folder))


def run(elapsed: float) -> None:
    """`elapsed` is how long the allocation had run when this process began."""
    commission = _commission()
    pool, code = commission.pool, JoinCode.decode(commission.code)
    given = allotment(os.environ, os.cpu_count() or 1, psutil.virtual_memory().total)
    limit = time.monotonic() + seconds_left(os.environ, pool.seconds - elapsed, time.time())
    settings = Settings(
        node_cpus=given.cpus,
        node_memory=given.memory_bytes,
        node_labels=(*pool.labels.items(), (LABEL, pool.name)),
        node_share_read=pool.share_read,
        node_share_write=pool.share_write,
        node_share_net=parse_shares(pool.share_net),
    )

    async def serve(ending: Ending) -> None:
        def leave(why: str) -> None:
            log.info("leaving: %s", why)
            ending.scope.cancel()

        await _sweep(home, prefix)
        (folder := home.path / "joined").mkdir(0o700)
        with trio.move_on_after(JOIN_SECONDS) as patience:
            member = await enrolment.join(folder, code, (), pool.name, insist=False)
        if patience.cancelled_caught:
            raise MoorageError(
                f"the node could not join within {format_duration(JOIN_SECONDS)}; if compute nodes reach the "
                f"coordinator at none of {', '.join(code.addresses)}, give the pool --coordinator ADDRESS"
            )
        memory = format_size(given.memory_bytes)
        log.info("this is the node %s, with %d CPUs and %s", member.name, given.cpus, memory)
        lending = Lending(settings, [home.path, Path(commission.private)], allotment=given)
        node = Node(folder, Tether(folder, member, (), leave), lending)
        ends = limit - margin_seconds(pool.seconds) / 2
        with become("moorage"):
            async with open_supervisor() as supervisor:
                await supervisor.start(Child("node", node.run, node.mailbox))
                leave(await _outstay(node, ends - time.monotonic(), max(pool.idle_seconds, STRANDED_SECONDS)))
                await trio.sleep_forever()

    async def main() -> None:
        ending = Ending()
        await ending.run(partial(serve, ending))

    start_logging(logging.StreamHandler(sys.stderr), settings)
    prefix = f"moorage-pool.{machine_name(settings)}."  # Scratch may be shared, and its locks not be.
    with _scratch_home(prefix, (*pool.share_read, *pool.share_write)) as home:
        run_daemon("the node", main)


async def _outstay(node: Node, left_seconds: float, patience_seconds: float) -> str:
    with trio.move_on_after(max(left_seconds, 0)):
        in_use = trio.current_time()
        while trio.current_time() - in_use < patience_seconds:
            await trio.sleep(CHECK_SECONDS)
            in_use = in_use if node.is_stranded else trio.current_time()
        return "it has nothing to run, and no link to the coordinator"
    return "its time is up"
