"""Pools and their allocations. They are few and bounded, so each change reads them whole."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.actors.coordinator.record import ledger, members
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.signins import hash_secret
from moorage.model.allocations import may_join
from moorage.model.errors import MoorageError, NotFoundError
from moorage.model.pools import Account, Allocation, Pool, Standing
from moorage.runtime import codec

HISTORY = 20
"""How many of a pool's ended allocations are kept, with their output files."""


def _account(row: sqlite3.Row) -> Account:
    pool, standing = codec.loads(row["definition"], Pool), codec.loads(row["standing"], Standing)
    return Account(row["number"], pool, standing, bool(row["removed"]))


def load(db: Db) -> list[Account]:
    accounts = {row["number"]: _account(row) for row in db.execute("SELECT * FROM pools ORDER BY number")}
    for pool, body in db.execute("SELECT pool, body FROM allocations WHERE NOT ended ORDER BY number"):
        accounts[pool].allocations.append(codec.loads(body, Allocation))
    return list(accounts.values())


def find(accounts: list[Account], name: str) -> Account:
    for account in accounts:
        if account.pool.name == name and not account.removed:
            return account
    raise NotFoundError(f"there is no pool named {name[:80]!r}; `moorage pool list` lists them")


def ended(db: Db, account: Account) -> list[Allocation]:
    """Newest first."""
    query = "SELECT body FROM allocations WHERE pool = ? AND ended ORDER BY number DESC"
    return [codec.loads(body, Allocation) for (body,) in db.execute(query, (account.number,))]


@contextmanager
def changing(db: Db) -> Iterator[list[Account]]:
    """Only what was changed is written, so that a look which finds nothing new costs no sync."""
    yield (accounts := load(db))
    for account in accounts:
        db.execute(
            """UPDATE pools SET removed = ?2, definition = ?3, standing = ?4
            WHERE number = ?1 AND (removed, definition, standing) != (?2, ?3, ?4)""",
            (account.number, account.removed, codec.dumps(account.pool), codec.dumps(account.standing)),
        )
        for allocation in account.allocations:
            _save(db, allocation)


def _save(db: Db, allocation: Allocation) -> None:
    """Its code dies as it leaves."""
    stays = allocation.state not in ("leaving", "ended")
    db.execute(
        """UPDATE allocations SET body = ?2, ended = ?3, node = ?4, code = CASE WHEN ?5 THEN code END
        WHERE number = ?1 AND body != ?2""",
        (
            *(allocation.number, codec.dumps(allocation), allocation.state == "ended"),
            *((stays and allocation.node) or None, stays),
        ),
    )


def add(db: Db, time: float, pool: Pool) -> None:
    row = pool.name, codec.dumps(pool), codec.dumps(Standing(time))
    db.execute("INSERT INTO pools (name, definition, standing) VALUES (?, ?, ?)", row)


def allocate(db: Db, time: float, account: Account, folder: str) -> tuple[Allocation, str]:
    """Returns the secret of its join code too, which is kept nowhere."""
    pool, secret = account.pool, secrets.token_hex(16)
    statement = "INSERT INTO allocations (pool, code, body) VALUES (?, ?, '') RETURNING number"
    ((number,),) = db.execute(statement, (account.number, hash_secret(secret))).fetchall()
    name = f"moorage-{pool.name}-{number}-{secrets.token_hex(4)}"
    allocation = Allocation(number, name, f"{folder}/{name}.out", pool.seconds, time, time)
    account.allocations.append(allocation)
    return allocation, secret


def prune(db: Db) -> list[str]:
    """Returns the output files that are no longer wanted."""
    files = []
    for account in load(db):
        over = account.removed and not account.allocations
        for allocation in ended(db, account)[0 if over else HISTORY :]:
            db.execute("DELETE FROM allocations WHERE number = ?", (allocation.number,))
            files.append(allocation.output)
        if over:
            db.execute("DELETE FROM pools WHERE number = ?", (account.number,))
    return files


def join(db: Db, time: float, number: int, key: str) -> str:
    """The name for the node's certificate, or nothing if Slurm must be asked first. The same key may ask
    again, in case the answer was lost."""
    query = (
        "SELECT name, body FROM allocations JOIN pools ON pools.number = pool WHERE allocations.number = ?"
    )
    pool, body = db.execute(query, (number,)).fetchone()
    allocation, key = codec.loads(body, Allocation), members.POOL + key
    if allocation.node:
        if members.objection(db, allocation.node, key):
            raise MoorageError("this allocation's join code has been used")
    elif may_join(allocation, time):
        name, statement = f"{pool}-{number}", "INSERT OR IGNORE INTO nodes (name, key) VALUES (?, ?)"
        while not db.execute(statement, (name, key)).rowcount:
            name = f"{pool}-{number}-{secrets.token_hex(2)}"
        allocation.node = name
        facts = {"node": name, "key": key, "pool": pool, "slurm_job": allocation.job, "host": allocation.host}
        ledger.note(db, time, "node.joined", ledger.COORDINATOR, **facts)
    else:
        allocation.knocked = True
    _save(db, allocation)
    return allocation.node and members.POOL + allocation.node
