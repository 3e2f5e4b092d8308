"""Showing a batch as it runs: each job's output in one piece, progress, and a summary of what failed."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from moorage.cli.terminal import item_text, one_line, plural, screen
from moorage.model.errors import MoorageError, UnreachableError
from moorage.model.limits import JSON_TEXT_BYTES
from moorage.model.units import format_duration
from moorage.web.client import batches
from moorage.web.client.api import Api, batch_path
from moorage.web.client.batches import Homecoming
from moorage.web.client.outputs import Row
from moorage.web.client.results import STREAMS, fields_of, read_log

NAMED_FAILURES = 10


@contextmanager
def cancelled_if_interrupted(api: Api) -> Iterator[Callable[[str], None]]:
    """Yields a function to name the batch with. Like a local command, it dies with its caller."""
    named: list[str] = []
    try:
        yield named.append
    except (KeyboardInterrupt, OSError) as interruption:
        for target in named:
            with suppress(MoorageError, KeyboardInterrupt, OSError):
                count = api.post(batch_path(target, "/cancel"))["cancelled"]
                if count > 1 and not isinstance(interruption, BrokenPipeError):
                    screen.note(f"cancelled {plural(count, 'job')}; `moorage retry {target}` runs them")
        raise
    except UnreachableError as error:
        raise UnreachableError(
            str(error).replace("wait ID", f"wait {named[0]}") if named else str(error)
        ) from None


def json_of(api: Api, row: Row) -> dict[str, Any]:
    fields = fields_of(api, row, JSON_TEXT_BYTES)
    del fields["stdout_bytes"], fields["stderr_bytes"]
    return fields


def how_it_ended(row: Row) -> str:
    if row["reason"] == "exit":
        return f"exit code {row['exit_code']}"
    reason = row["reason"].replace("_", " ")
    return row["detail"] or (f"signal {row['exit_code'] - 128}" if reason == "signal" else reason)


def print_output(api: Api, row: Row, *, tag: bool) -> None:
    prefix = (item_text(row["item"]) + "\t").encode(errors="surrogateescape") if tag else b""
    for stream in STREAMS:
        line_start = True
        for data in read_log(api, row, stream):
            if prefix:
                tagged = data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
                data, line_start = prefix * line_start + tagged, data.endswith(b"\n")
            screen.write(stream, data)
        if not line_start:
            screen.write(stream, b"\n")


class _InOrder:
    """Holds each row back until all those before it have come."""

    def __init__(self, indexes: Iterable[int]) -> None:
        self._indexes = iter(indexes)
        self._next = next(self._indexes, None)
        self._held: dict[int, Row] = {}

    def release(self, rows: Iterable[Row], *, last: bool) -> Iterator[Row]:
        self._held.update((row["index"], row) for row in rows)
        while self._next in self._held:
            yield self._held.pop(self._next)
            self._next = next(self._indexes, None)
        if last:
            yield from (self._held[index] for index in sorted(self._held))


class _Progress:
    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None

    def show(self, batch: dict[str, Any]) -> None:
        now, left = time.monotonic(), batch["queued"] + batch["running"]
        done = batch["total"] - left
        since, done_then = self._first = self._first or (now, done)
        parts = [f"{done:,} of {batch['total']:,} done", f"{batch['running']:,} running"]
        if unsuccessful := done - batch["succeeded"]:
            parts.append(f"{unsuccessful:,} failed")
        if done > done_then and now - since > 0.5:
            parts.append(f"{format_duration(max(1, round(left * (now - since) / (done - done_then))))} left")
        screen.status(done / batch["total"], ", ".join(parts))


def watch(api: Api, homecoming: Homecoming, flags: dict[str, Any], order: Iterable[int]) -> bool:
    """Returns whether all succeeded. `order` gives the indexes that are expected, for --keep-order."""
    target, origin, delivery = homecoming.target, homecoming.origin, batches.delivery_for(api, homecoming)
    sorter = _InOrder(order) if flags.get("keep_order") or origin.get("keep_order") else None
    tag = bool(flags.get("tag") or origin.get("tag"))
    progress, began = _Progress(), time.monotonic()
    states: Counter[str] = Counter()
    barren, refused, unasked = [], set[str](), 0
    try:
        for page in batches.pages(api, target, homecoming.after):
            batches.bring_back(delivery, origin, page["results"])
            rows = list(sorter.release(page["results"], last=page["done"])) if sorter else page["results"]
            if flags.get("as_json"):
                screen.json(json_of(api, row) for row in rows)
            for row in rows:
                states[row["state"]] += 1
                kept = "files" in row or "tree" in row
                unasked += kept and not origin.get("outputs")
                for refusal in row["refusals"]:
                    if refusal not in refused and len(refused) < NAMED_FAILURES:
                        refused.add(refusal)
                        screen.note(f"job {row['id']}: {refusal}")
                if not flags.get("as_json") and ("stdout" in row or "stderr" in row):
                    print_output(api, row, tag=tag)
                if row["state"] in ("failed", "lost") and states["failed"] + states["lost"] <= NAMED_FAILURES:
                    item = f" ({one_line(item_text(row['item']), 60)})" if row["item"] is not None else ""
                    screen.note(f"job {row['id']}{item} {row['state']}: {how_it_ended(row)}")
                elif row["state"] == "cancelled" and states["cancelled"] == 1:
                    screen.note(f"job {row['id']} did not finish: {how_it_ended(row)}")
                elif row["state"] == "succeeded" and origin.get("outputs") and not kept:
                    barren.append(row["id"])
            if not page["done"]:
                progress.show(page["batch"])
    finally:
        screen.clear()
    if barren:
        screen.note(f"{plural(len(barren), 'job')}, such as {barren[0]}, wrote nothing that -o matches")
    if unasked and screen.interactive:
        left = f"{plural(unasked, 'job')} left files, which stay with the batch"
        screen.note(f"{left}; `moorage pull {target}` fetches them, as -o would have")
    succeeded = states["succeeded"] == states.total()
    summary = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    if not succeeded:
        screen.note(f"{summary}. See `moorage why {target}`, and then `moorage retry {target}`.")
    elif screen.interactive:
        files = f"; {plural(len(delivery.written), 'file')} copied back" if delivery.written else ""
        screen.note(f"{target}: {summary} in {format_duration(time.monotonic() - began)}{files}")
    delivery.conclude()
    return succeeded
