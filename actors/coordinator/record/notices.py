"""What the webhook has yet to deliver. A notice is committed with the change that it tells of."""

import json
from typing import Any

from moorage.actors.coordinator.record.database import Db

KEPT = 10_000
"""Beyond so many, the oldest go."""

_NEW = "INSERT INTO notices VALUES (NULL, lower(hex(randomblob(16))), {}, '{}', json_object({}))"
_BATCH = ", ".join(
    f"'{name}', new.{name}"
    for name in ("id", "user", "round", "submitted", "total", "succeeded", "failed", "cancelled", "lost")
)
_COMMAND = "CASE WHEN json_valid(new.origin) THEN substr(json_extract(new.origin, '$.title'), 1, 200) END"
_SESSION = ", ".join(
    f"'{name}', (SELECT {name} FROM sessions WHERE number = new.session)" for name in ("id", "user", "agent")
)
_TURN = f"""{_SESSION}, 'prompt', new.number, 'reason', new.reason,
    'queued', (SELECT count(*) FROM prompts WHERE session = new.session AND ended IS NULL)"""
_WAIT = f"{_SESSION}, 'host', json_extract(new.body, '$.target')"
_TASK = "'task', new.number, 'stream', new.stream, 'state', new.state, 'commit', new.head"
_POOL = "'pool', new.name, 'reason', json_extract(new.standing, '$.complaint')"
_TRIGGERS = {
    "turn_ended": f"""AFTER UPDATE OF ended ON prompts WHEN old.ended IS NULL AND new.ended IS NOT NULL
        AND (new.entry OR NOT EXISTS (SELECT 1 FROM prompts WHERE session = new.session AND ended IS NULL))
        BEGIN {_NEW.format("new.ended", "session.turn_ended", _TURN)}; END""",
    "session_waits": f"""AFTER INSERT ON transcript
        WHEN new.kind = 'host_refused' OR new.kind = 'notice' AND json_extract(new.body, '$.waiting')
        BEGIN {_NEW.format("new.time", "session.waiting", _WAIT)}; END""",
    "batch_ended": f"""AFTER UPDATE OF state ON batches WHEN new.state = 'done' AND old.state != 'done'
        AND NOT EXISTS (SELECT 1 FROM sessions WHERE stay = new.number)
        BEGIN {_NEW.format("new.finished", "batch.ended", f"{_BATCH}, 'command', {_COMMAND}")}; END""",
    "task_moved": f"""AFTER UPDATE OF state ON tasks
        WHEN new.state != old.state AND new.state IN ('needs_approval', 'needs_help', 'landed')
        BEGIN {_NEW.format("new.changed", "task.moved", _TASK)}; END""",
    "stream_held": f"""AFTER UPDATE OF held ON streams WHEN new.held AND NOT old.held
        BEGIN {_NEW.format("CAST(strftime('%s') AS REAL)", "stream.held", "'stream', new.name")}; END""",
    "node_lost": f"""AFTER UPDATE OF lost ON nodes WHEN new.lost IS NOT NULL
        BEGIN {_NEW.format("new.lost", "node.lost", "'name', new.name, 'last_seen', new.seen")}; END""",
    "pool_paused": f"""AFTER UPDATE OF standing ON pools
        WHEN json_extract(new.standing, '$.paused') LIKE 'after %'
        AND json_extract(old.standing, '$.paused') IS NULL
        BEGIN {_NEW.format("json_extract(new.standing, '$.failed_at')", "pool.paused", _POOL)}; END""",
    "notice_added": f"AFTER INSERT ON notices BEGIN DELETE FROM notices WHERE seq <= new.seq - {KEPT}; END",
}


def start_taking(db: Db) -> None:
    """For as long as this connection lasts, so a coordinator with no webhook pays nothing."""
    for name, body in _TRIGGERS.items():
        db.execute(f"CREATE TEMP TRIGGER IF NOT EXISTS {name} {body}")


def oldest(db: Db, limit: int) -> list[dict[str, Any]]:
    """Read as bytes, for a command need not be valid Unicode."""
    query = "SELECT seq, id, time, type, CAST(data AS BLOB) AS data FROM notices ORDER BY seq LIMIT ?"
    rows = db.execute(query, (limit,)).fetchall()
    return [{**row, "data": json.loads(row["data"].decode(errors="replace"))} for row in rows]


def waiting(db: Db) -> int:
    query = "SELECT (SELECT max(seq) FROM notices) - (SELECT min(seq) FROM notices) + 1"
    return db.execute(query).fetchone()[0] or 0


def settle(db: Db, through: int) -> None:
    db.execute("DELETE FROM notices WHERE seq <= ?", (through,))
