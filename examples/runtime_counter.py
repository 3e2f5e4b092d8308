"""A supervised counter that crashes and is restarted, reached over a typed link on loopback."""

import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from moorage.runtime.actor import Actor, become
from moorage.runtime.codec import Codec
from moorage.runtime.identity import Authority, SelfIssued
from moorage.runtime.link import Connection, Link, LinkError, open_connection, serve_connections
from moorage.runtime.mailbox import ActorDownError, Mailbox, Request
from moorage.runtime.supervisor import Child, open_supervisor


@frozen
class Add(Request[int]):
    amount: int


@frozen
class Total:
    value: int


@frozen
class Sorry:
    reason: str


QUESTIONS: Codec[Add] = Codec(Add)
ANSWERS: Codec[Total | Sorry] = Codec(Total | Sorry)


async def count(mailbox: Mailbox[Add], me: Actor) -> None:
    total = 0
    me.describe = lambda: {"total": total}
    me.ready()
    async for request in mailbox:
        if request.amount == 13:
            raise ValueError("unlucky")
        total += request.amount
        request.reply(total)


async def attend(counter: Mailbox[Add], connection: Connection, me: Actor) -> None:
    if connection.peer is None:
        raise LinkError("no certificate")
    me.name = connection.peer.name
    link = Link(connection, QUESTIONS, ANSWERS)
    while True:
        for request in await link.receive():
            try:
                await link.send(Total(await request.ask(counter)))
            except ActorDownError as error:
                await link.send(Sorry(str(error)))


async def add(link: Link[Total | Sorry, Add], amount: int) -> Total | Sorry:
    await link.send(Add(amount))
    return await link.receive_one()


def show(actor: dict[str, Any], indent: str = "") -> None:
    print(f"{indent}{actor['name']}: restarts={actor['restarts']} {actor['detail'] or ''}".rstrip())
    for child in actor["children"]:
        show(child, indent + "  ")


async def main(folder: Path) -> None:
    authority = Authority.open(folder / "ca.pem")
    server = SelfIssued(authority, "server", "server", folder / "server.pem")
    client = SelfIssued(authority, "ann", "client", folder / "ann.pem")
    counter: Mailbox[Add] = Mailbox("counter", capacity=16)
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    gateway = partial(serve_connections, partial(attend, counter), [listener], server)

    with become("service") as root:
        async with listener, open_supervisor("one_for_one") as supervisor:
            await supervisor.start(Child("counter", partial(count, counter), counter))
            await supervisor.start(Child("gateway", gateway))

            async with open_connection(*listener.socket.getsockname(), client()) as connection:
                link = Link(connection, ANSWERS, QUESTIONS)
                for amount in 1, 2, 13:
                    print(f"add {amount}: {await add(link, amount)}")
                # The link outlives the crash. The counter is back after a short delay, with a fresh state.
                for _ in range(500):
                    if isinstance(answer := await add(link, 5), Total):
                        break
                    await trio.sleep(0.02)
                print(f"add 5: {answer}")
                show(root.statistics())


if __name__ == "__main__":
    logging.basicConfig(format="%(levelname)s %(message)s")
    with tempfile.TemporaryDirectory() as temporary:
        trio.run(main, Path(temporary))
