"""Operations on the ledger."""

import json
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any, TypedDict

from moorage.actors.coordinator import auditor
from moorage.actors.coordinator.pace import AWAITED_SHARE, read_gently
from moorage.actors.coordinator.record import ledger, ledger_search, views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ledger_search import Found, Search
from moorage.model.errors import UsageError
from moorage.web.api import spreadsheet
from moorage.web.api.operations import LARGEST, Stream, Within, operation
from moorage.web.api.requests import current

EXPORTED_AT_ONCE = 500
_COLUMNS = "seq", "time", "kind", "by", "batch", "job", "node", "particulars", "hash"


class Entries(TypedDict):
    entries: list[dict[str, Any]]


@operation("GET", "/ledger", "viewer", stable=True)
async def read_ledger(*, after: Annotated[int, Within(-LARGEST)] = 0) -> Entries:
    """The next entries, oldest first. A negative `after` counts back from the newest."""
    view = partial(ledger.entries, after=after, limit=views.PAGE_ROWS)
    return {"entries": await current().coordinator.record.read(view)}


@operation("GET", "/ledger/search", "viewer", stable=True)
async def search_ledger(
    *,
    search: str = "",
    kind: str = "",
    by: str = "",
    target: str = "",
    node: str = "",
    jobs: bool = True,
    before: int = 0,
    limit: Annotated[int, Within(1, 500)] = 50,
) -> Found:
    """Search, newest first. `kind` may be the start of one, and `target` is a batch's or job's id. Without
    `jobs`, the entries of single attempts are left out. Go on with `next` until it is null."""
    wanted = Search(search, kind, by, target, node, jobs)
    return await current().coordinator.record.read(lambda db: ledger_search.search(db, wanted, before, limit))


def _row(entry: dict[str, Any]) -> list[object]:
    rest = {name: value for name, value in entry.items() if name not in _COLUMNS}
    entry |= {
        "time": spreadsheet.moment(entry.get("time")),
        "particulars": json.dumps(rest, ensure_ascii=False),
    }
    return [entry["seq"], *(str(entry.get(name, "")) for name in _COLUMNS[1:])]


@operation("GET", "/ledger.csv", "viewer", media_type=spreadsheet.MEDIA_TYPE, stable=True)
async def export_ledger(
    *, search: str = "", kind: str = "", by: str = "", target: str = "", node: str = "", jobs: bool = True
) -> Stream:
    """All that such a search finds, as CSV."""
    record, wanted = current().coordinator.record, Search(search, kind, by, target, node, jobs)

    def stretch(before: int, db: Db) -> tuple[bytes, int | None]:
        found = ledger_search.search(db, wanted, before, EXPORTED_AT_ONCE)
        return spreadsheet.lines(map(_row, found["entries"])), found["next"]

    async def chunks() -> AsyncIterator[bytes]:
        yield spreadsheet.BYTE_ORDER_MARK + spreadsheet.lines([_COLUMNS])
        before: int | None = 0
        while before is not None:
            data, before = await read_gently(record, partial(stretch, before), AWAITED_SHARE)
            yield data

    return Stream(chunks(), spreadsheet.MEDIA_TYPE, "ledger.csv")


@operation("GET", "/ledger/verify", "viewer", stable=True)
async def verify_ledger(*, head: str = "") -> ledger.Verdict:
    """Check the whole chain now, and that it holds a `head` saved from an earlier check."""
    coordinator, saved = current().coordinator, None
    if head:
        if not (match := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", head.strip())):
            raise UsageError(
                "a head is an entry's number, a colon and its hash, as `ledger verify` prints it"
            )
        saved = int(match[1]), match[2]
    return [verdict async for verdict in auditor.verify(coordinator.record, saved, AWAITED_SHARE)][-1]


@operation("GET", "/ledger/verification", "viewer")
async def ledger_verification() -> auditor.Verification:
    """How the check in the background stands. One starts if none has finished within the hour."""
    return current().coordinator.auditor.ask(afresh=False)


@operation("POST", "/ledger/verification", "viewer")
async def start_ledger_verification() -> auditor.Verification:
    """Start a check in the background, unless one is running."""
    return current().coordinator.auditor.ask(afresh=True)
