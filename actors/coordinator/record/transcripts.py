"""Storing what a session's seat reports, each report once, and reading it back."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

import attrs

from moorage.actors.coordinator.record import ledger, prompts, recordings, sessions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.sessions import Row
from moorage.model import desktop
from moorage.model.errors import MoorageError
from moorage.model.session_messages import Controlled, Filmed, Filming, Furnished, Ready, Report, Unfurnished
from moorage.model.sessions import TRANSCRIPT_BYTES
from moorage.model.transcript import (
    TEXT_CHARACTERS,
    Conversing,
    Entry,
    Notice,
    Prompted,
    Said,
    Thought,
    TurnEnded,
    TurnReason,
    Used,
    kind_of,
    rewritten,
)
from moorage.model.units import format_size
from moorage.runtime import codec

PAGE_BYTES = 1 << 20
FULL = f"its transcript has reached {format_size(TRANSCRIPT_BYTES)}; go on in a `moorage session fork`"

_LARGEST = 1 << 40
_CLASSES: dict[str, type[Entry]] = {kind_of(each): each for each in get_args(Entry)}


def take(db: Db, time: float, node: str, attempt: str, first: int, reports: Sequence[Report]) -> int:
    """`first` is how many came before these. Returns how many are stored now."""
    row = sessions.leased(db, node, attempt)
    if row is None or (row["attempt"], row["stored"]) != (attempt, first):
        raise MoorageError("these reports are from a stay that has ended, or a connection that has")
    for report in _joined(reports):
        match report := _vetted(report):
            case Furnished(steps):
                sessions.update(db, row, furnished=steps, made=True)
            case Unfurnished(detail, through):
                sessions.update(db, row, trouble=detail)
                append(db, time, row, Notice(detail, warning=True))
                for turn in prompts.open_turns(db, row):
                    if turn["prompt"] <= through:
                        end_turn(db, time, row, turn["prompt"], "stopped", "the workspace was not ready")
            case Ready():
                sessions.update(db, row, ready=True, made=True)
            case Controlled(taken):
                _note_control(db, time, row, taken)
            case Filming() | Filmed():
                _keep_film(db, time, row, report)
            case _:
                append(db, time, row, report)
    sessions.update(db, row, stored=first + len(reports))
    # One that is full must still be able to start, or it could not be forked.
    grew = any(isinstance(report, Entry) for report in reports)
    if grew and row["bytes"] > TRANSCRIPT_BYTES and not row["ending"]:
        sessions.update(db, row, ending=FULL)
    return first + len(reports)


def _note_control(db: Db, time: float, row: Row, taken: bool) -> None:
    """Nobody but its user is let take it, so the node need not be believed as to who did."""
    user = row["user"]
    what = f"{user} took control of the desktop" if taken else f"{user} no longer has control of the desktop"
    append(db, time, row, Notice(what))
    ledger.note(db, time, "desktop.taken" if taken else "desktop.released", user, session=row["id"])


def _keep_film(db: Db, time: float, row: Row, report: Filming | Filmed) -> None:
    had_room = recordings.has_room(db, row)
    if isinstance(report, Filming):
        recordings.begin(db, time, row, report)
    else:
        recordings.extend(db, row, report)
    if had_room and not recordings.has_room(db, row):
        append(db, time, row, Notice(desktop.FULL, warning=True))


def _joined(reports: Sequence[Report]) -> Iterator[Report]:
    """A model speaks a few letters at a time, and each would be a row."""
    held: Report | None = None
    for report in reports:
        if (
            isinstance(held, Said | Thought)
            and isinstance(report, type(held))
            and len(held.text) + len(report.text) <= TEXT_CHARACTERS
        ):
            held = type(held)(held.text + report.text)
            continue
        if held is not None:
            yield held
        held = report
    if held is not None:
        yield held


def _vetted(report: Report) -> Report:
    """A node is not trusted to send numbers or text that can be stored. They are made to fit, since a
    report that was refused would be sent again for ever, and hold up all that follow it."""
    for name, value in attrs.asdict(report, recurse=False).items():
        if isinstance(value, int | float) and not 0 <= value <= _LARGEST:
            fitted: dict[str, Any] = {name: _LARGEST if value > _LARGEST else 0}
            report = attrs.evolve(report, **fitted)
    return rewritten(report, lambda text: text[:TEXT_CHARACTERS].encode(errors="replace").decode())


def append(db: Db, time: float, row: Row, entry: Entry) -> None:
    body, number = codec.dumps(entry), row["number"]
    statement = """UPDATE sessions SET entries = entries + 1, bytes = bytes + ?, active = ? WHERE number = ?
        RETURNING entries"""
    ((seq,),) = db.execute(statement, (len(body) + 50, time, number)).fetchall()
    db.execute(
        "INSERT INTO transcript VALUES (?, ?, ?, ?, ?)", (number, seq, time, kind_of(type(entry)), body)
    )
    match entry:
        case Prompted(prompt):
            prompts.begin(db, row, prompt, seq)
        case TurnEnded(prompt, reason, detail, seconds):
            prompts.end(db, time, row, prompt, reason, detail)
            db.execute("UPDATE sessions SET seconds = seconds + ? WHERE number = ?", (seconds, number))
        case Conversing(conversation):
            sessions.update(db, row, conversation=conversation)
        case Used():
            db.execute(
                """UPDATE sessions SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,
                cached_tokens = cached_tokens + ? WHERE number = ?""",
                (entry.input_tokens, entry.output_tokens, entry.cached_tokens, number),
            )


def end_turn(db: Db, time: float, row: Row, prompt: int, reason: TurnReason, detail: str) -> None:
    """For one that the seat will never report the end of."""
    append(db, time, row, TurnEnded(prompt, reason, detail))


def read(db: Db, row: Row, after: int, limit: int) -> list[dict[str, Any]]:
    query = "SELECT seq, time, kind, body FROM transcript WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
    entries, room = [], PAGE_BYTES
    for seq, time, kind, body in db.execute(query, (row["number"], after, limit)):
        entries.append(
            {"seq": seq, "time": time, "kind": kind, **attrs.asdict(codec.loads(body, _CLASSES[kind]))}
        )
        if (room := room - len(body)) < 0:
            break
    return entries
