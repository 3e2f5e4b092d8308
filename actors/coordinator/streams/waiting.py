"""The streams that wait for a person, for the console's overview."""

from typing import TypedDict

from moorage.actors.coordinator.record import streams
from moorage.actors.coordinator.record.database import Db
from moorage.model.stream_rules import hold_of


class Waiting(TypedDict):
    name: str
    user: str
    approvers: list[str]
    """Those whom its gates name."""
    hold: str
    """Why it starts no work."""
    needs_approval: int
    needs_help: int


_QUERY = """SELECT * FROM (
    SELECT name, held,
        (SELECT count(*) FROM tasks WHERE stream = name AND state = 'needs_approval') AS needs_approval,
        (SELECT count(*) FROM tasks WHERE stream = name AND state = 'needs_help') AS needs_help
    FROM streams
) WHERE held OR needs_approval OR needs_help ORDER BY name"""


def listing(db: Db) -> list[Waiting]:
    """One that is paused waits for nobody until it is resumed."""
    found = ((streams.get(db, row["name"]), row) for row in db.execute(_QUERY).fetchall())
    return [
        Waiting(
            name=stream.name,
            user=stream.user,
            approvers=sorted({name for gate in stream.plan.gates.values() for name in gate.approvers}),
            hold=hold_of(stream),
            needs_approval=row["needs_approval"],
            needs_help=row["needs_help"],
        )
        for stream, row in found
        if not stream.paused
    ]
