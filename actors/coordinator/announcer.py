"""Keeping track of where the coordinator can be reached, and telling nodes, and the local network."""

import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address

import trio

from moorage.actors.discovery import announce
from moorage.actors.node.neighbourhood import own_addresses, wait_for_address_change
from moorage.model.addresses import join_address, split_address
from moorage.model.messages import Whereabouts
from moorage.runtime.actor import Actor

LISTED = 4


class Announcer:
    def __init__(
        self,
        bound: tuple[str, int],
        advertised: Sequence[str],
        authority: str,
        tell_nodes: Callable[[Whereabouts], None],
        *,
        announces: bool,
    ) -> None:
        self._host, self._port = bound
        self._advertised = [join_address(*split_address(text, self._port)) for text in advertised]
        self._authority = authority
        self._tell_nodes = tell_nodes
        self._everywhere = ip_address(self._host).is_unspecified
        self._announces = announces and not ip_address(self._host).is_loopback
        self.whereabouts = Whereabouts((), False)

    async def run(self, me: Actor) -> None:
        while True:
            hosts = await trio.to_thread.run_sync(own_addresses) if self._everywhere else [self._host]
            hosts = [host for host in hosts if ":" in self._host or ":" not in host][:LISTED]
            # The machine's name outlasts its addresses, where the network's DNS knows it.
            named = [socket.gethostname(), "127.0.0.1"] if self._everywhere else []
            found = [join_address(host, self._port) for host in hosts + named]
            self.whereabouts = Whereabouts(tuple(self._advertised or found), self._announces)
            self._tell_nodes(self.whereabouts)
            me.describe = lambda: {"addresses": list(self.whereabouts.addresses)}
            me.ready()
            async with trio.open_nursery() as nursery:
                if self._announces:
                    nursery.start_soon(announce, self._port, self._authority, hosts)
                if not self._everywhere:
                    await trio.sleep_forever()
                await wait_for_address_change()
                nursery.cancel_scope.cancel()
