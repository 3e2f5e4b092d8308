"""Finding the nodes that suit some needs, without asking the whole fleet each time."""

from collections.abc import Callable, Iterator

from moorage.model.jobs import Needs
from moorage.model.placement import Node

SHORTLISTS = 64
"""For how many different needs a list is kept. The one that was used longest ago goes first."""


class Shortlists:
    """A node that is found not to suit is struck off, and stays off until it is added again."""

    def __init__(self, suits: Callable[[Needs, Node], bool]) -> None:
        self._suits = suits
        self._all: dict[Node, None] = {}
        self._lists: dict[Needs, dict[Node, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._all)

    def add(self, node: Node) -> None:
        """It goes to the end of each list."""
        for nodes in self._all, *self._lists.values():
            nodes.pop(node, None)
            nodes[node] = None

    def discard(self, node: Node) -> None:
        self._all.pop(node, None)

    def forget(self, node: Node) -> None:
        """A list that is never read again would keep it for ever."""
        for nodes in self._all, *self._lists.values():
            nodes.pop(node, None)

    def suiting(self, needs: Needs) -> Iterator[Node]:
        """Add nothing while this is being read."""
        if (nodes := self._lists.pop(needs, None)) is None:
            nodes = self._all.copy()
            if len(self._lists) >= SHORTLISTS:
                del self._lists[next(iter(self._lists))]
        self._lists[needs], struck = nodes, []
        try:
            for node in nodes:
                if node in self._all and self._suits(needs, node):
                    yield node
                else:
                    struck.append(node)
        finally:
            for node in struck:
                del nodes[node]
