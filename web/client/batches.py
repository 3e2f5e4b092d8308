"""What the CLI and the Python client do with a batch once it is submitted."""

import math
import os
import posixpath
import time
from binascii import a2b_base64
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from moorage.model import limits
from moorage.model.errors import MoorageError
from moorage.model.files import Entry
from moorage.web.client.api import POLL_MILLISECONDS, Api, batch_path
from moorage.web.client.blobs import upload
from moorage.web.client.options import Options, resources, seating
from moorage.web.client.outputs import Delivery, Row
from moorage.web.client.plan import Gathering, Plan, check_seat, current_folder, pieces, tool_env
from moorage.web.client.results import STREAMS, read_log

FINAL = ("succeeded", "failed", "cancelled", "lost")
BUSY_ROWS = 10
GATHER_SECONDS = 0.25
"""After a page of so many results, how long to let more gather. A request costs as much as several jobs."""


def pages(api: Api, target: str, after: int = 0, *, wait: bool = True) -> Iterator[dict[str, Any]]:
    """Results as they come, with the batch's counts. Without `wait`, only those that are in."""
    path, told = batch_path(target, "/results"), set[str]()
    succeeded = bytearray()  # After a restore, a job may come a second time.
    since = time.monotonic()
    while True:
        page = api.poll(path, after=after) if wait else api.get(path, after=after)
        rows, succeeded = page["results"], succeeded or bytearray(page["batch"]["total"] + 1)
        page["results"] = [row for row in rows if not succeeded[row["index"]]]
        for row in rows:
            succeeded[row["index"]] |= row["state"] == "succeeded"
        if wait and not page["done"]:
            _tell_left_out(api, page["batch"]["left_out"], told)
        yield page
        if page["done"] or not (wait or rows):
            return
        after, before, since = rows[-1]["seq"] if rows else after, since, time.monotonic()
        if wait and len(rows) >= BUSY_ROWS and not page["more"]:
            left_seconds = page["batch"]["queued"] * (since - before) / len(rows)
            time.sleep(min(GATHER_SECONDS, left_seconds / 4))


def _tell_left_out(api: Api, left_out: dict[str, str], told: set[str]) -> None:
    for node in left_out.keys() - told:
        told.add(node)
        api.tell(f"the node {node} is left out: {left_out[node]}")


def jobs(api: Api, target: str, *, unsuccessful: bool = False) -> Iterator[Row]:
    after = 0
    while after is not None:
        page = api.get(batch_path(target, "/jobs"), after=after, state="unsuccessful" if unsuccessful else "")
        yield from page["jobs"]
        after = page["next"]


def follow(api: Api, job: str, write: Callable[[str, bytes], None], *, wait: bool = True) -> Row:
    """Pass on a job's output as it appears, attempt after attempt, and return the job."""
    seen: dict[str, Any] = {"after": 0, "attempt": "", "stdout": 0, "stderr": 0}

    told = set[str]()

    def turn_to(attempt: str | None) -> None:
        if attempt != seen["attempt"]:
            seen.update(attempt=attempt or "", stdout=0, stderr=0)

    while True:
        news = api.poll(batch_path(job, "/output"), **seen, wait_ms=POLL_MILLISECONDS if wait else 500)
        row: Row = news["job"]
        if row["state"] == "queued" and not row["node"]:
            _tell_left_out(api, news["left_out"], told)
        if ended := news["earlier"] or (row["state"] in FINAL and row):
            turn_to(ended["attempt"])
            for stream in STREAMS:
                for data in read_log(api, ended, stream, seen[stream]):
                    write(stream, data)
            if ended is row:
                return row
            seen["after"] = ended["seq"]
            how = ended["detail"] or f"exit code {ended['exit_code']}"
            api.tell(f"that attempt ended ({how}); the next one follows")
        elif news["live"]:
            turn_to(row["attempt"])
            for stream in STREAMS:
                if data := a2b_base64(news["live"].get(stream, "")):
                    write(stream, data)
                    seen[stream] += len(data)
            if not wait and all(len(news["live"].get(stream, "")) < limits.LIVE_BYTES for stream in STREAMS):
                return row
        elif not wait:
            return row


def feed(api: Api, batch: str, chunks: Iterable[bytes]) -> None:
    """Send a job its stdin, no faster than it reads."""
    offset = 0
    for data in _ending_empty(chunks):
        query = {"offset": offset, "end": int(not data), "wait_ms": POLL_MILLISECONDS}
        while not (reply := api.post(batch_path(batch, "/stdin"), data, **query))["taken"]:
            if not reply["wanted"]:
                return
        offset += len(data)


def _ending_empty(chunks: Iterable[bytes]) -> Iterator[bytes]:
    yield from filter(None, chunks)
    yield b""


def home_folder(api: Api, batch: dict[str, Any]) -> str:
    """Where a batch's files belong. Only the home's own coordinator is believed about a local path."""
    folder = batch["origin"].get("folder")
    return folder if api.url is None and batch["user"] == "owner" and folder else current_folder()


class Homecoming(NamedTuple):
    """Where a batch's files go, and from when its results are awaited."""

    target: str
    origin: dict[str, Any]
    folder: str
    since: float
    """Local changes after this time are spared."""
    after: int = 0
    """Results up to this one are from before a retry."""

    @classmethod
    def of(cls, api: Api, batch: dict[str, Any], retried_after: int | None = None) -> "Homecoming":
        since = batch["submitted"] if retried_after is None else time.time()
        return cls(batch["target"], batch["origin"], home_folder(api, batch), since, retried_after or 0)

    @classmethod
    def fresh(cls, batch_id: str, plan: Plan) -> "Homecoming":
        return cls(batch_id, plan.origin, plan.folder, plan.began)


def delivery_for(api: Api, homecoming: Homecoming) -> Delivery:
    """After a retry, the files of the jobs that had succeeded are spoken for."""
    target, origin, folder, since, after = homecoming
    delivery = Delivery(api, folder, since)
    for page in pages(api, target, wait=False) if after and origin.get("outputs") else ():
        for row in page["results"]:
            if row["seq"] <= after and row["state"] == "succeeded":
                delivery.claim(row)
    delivery.problems.clear()
    return delivery


def bring_back(delivery: Delivery, origin: dict[str, Any], rows: Iterable[Row]) -> None:
    """Write what -o asked for. In a `map`, a failed job's files may be half made, so they stay for `pull`."""
    if origin.get("outputs"):
        for row in rows:
            if row["state"] == "succeeded" or origin.get("single"):
                delivery.add(row)
        delivery.write()


def pull(
    api: Api, target: str, folder: str, *, by_job: bool = False, force: bool = False, rename: bool = False
) -> list[str]:
    """Write all the kept files, or if any is in conflict, none."""
    batch = api.get(batch_path(target))
    delivery = Delivery(api, folder, math.inf if force else batch["submitted"], rename=rename)
    for page in pages(api, batch["target"], wait=False):
        for row in page["results"]:
            prefix = f"{row['index']}/" if by_job else ""
            delivery.add(row, prefix=prefix)
    if not page["done"]:
        api.tell(f"{batch['target']} has not finished; these are the files so far")
    delivery.conclude("nothing was written")
    delivery.write()
    delivery.conclude()
    return sorted(delivery.written)


def retry(api: Api, batch: dict[str, Any], options: Options, *, same_inputs: bool) -> int | None:
    """Queue the unsuccessful jobs again. Returns where their results will start, if there are any."""
    request = resources(options) | seating(options) | {"round": batch["round"], "same_image": same_inputs}
    if not same_inputs and batch["origin"].get("folder"):  # The console and the API send from no folder.
        check_seat(api, {"seat": batch["seat"], "command": ["true"], "emulate": True} | seating(options))
        request |= _renew_inputs(api, batch)
    reply = api.post(batch_path(batch["target"], "/retry"), request)
    if reply["obstacle"] and reply["retried"]:
        api.tell(f"no node can run this yet, so it waits: {reply['obstacle']}")
    return None if reply["retried"] == 0 else int(reply["after"])


def _renew_inputs(api: Api, batch: dict[str, Any]) -> dict[str, Any]:
    if "mcp" in batch["origin"]:  # Its words may name any file, and the user did not choose them.
        raise MoorageError("an agent submitted it through `moorage mcp serve`; retry it with --same-inputs")
    spec, folder, was = batch["spec"], home_folder(api, batch), batch["origin"].get("folder")
    if module := spec.get("module"):
        if module.get("part"):  # The steps of a request must all have the same files.
            return {}
        spec = spec | {"command": spec["command"][3:], "setup": {}}  # As the user gave it.
    rows = [
        (row["index"], row["item"], row["given"]) for row in jobs(api, batch["target"], unsuccessful=True)
    ]
    if not rows:
        return {}
    if folder != was or not os.path.isdir(folder):
        raise MoorageError(f"its inputs came from {was}; retry from that folder, or add --same-inputs")
    gathering = Gathering(
        folder,
        spec["command"],
        spec.get("outputs", ()),
        spec.get("setup", {}).get("command"),
        on=spec.get("needs", {}).get("on", ()),
    )
    for _, item, given in rows:
        gathering.add(item, given.get("words", ()), given.get("outputs", ()))
    depth = len(cwd.split("/")) if (cwd := spec.get("cwd", "")) else 0
    inputs, tree, own = gathering.collect(batch["origin"].get("inputs", ()), api.home.path.as_posix(), depth)
    if inputs.cwd != cwd and (batch["index"] or batch["finished"] is None):
        raise MoorageError(
            "it now names a file further up than before; retry the whole batch once it has ended"
        )
    for note in inputs.notes:
        api.tell(note)
    _tell_gone(api, (given for *_, given in rows), folder, cwd)
    upload(api, list(inputs.sources.values()))
    renewed = [
        {"index": index, **files}
        for (index, _, given), files in zip(rows, own, strict=True)
        if files or "files" in given or "trees" in given
    ]
    for start, end in pieces(renewed):
        api.post(batch_path(batch["id"], "/inputs"), renewed[start:end])
    return {
        "tree": tree,
        "setup_tree": gathering.setup_tree,
        "cwd": inputs.cwd,
        "tool_env": tool_env(api, spec["command"][0], folder),
    }


def _tell_gone(api: Api, givens: Iterable[dict[str, Any]], folder: str, cwd: str) -> None:
    sent = (Entry(*entry) for given in givens for entry in given.get("files", ()))
    names = dict.fromkeys(posixpath.relpath(f"/{e.path}", f"/{cwd}") for e in sent if e.kind == "file")
    if gone := [name for name in names if not os.path.lexists(f"{folder}/{name}")]:
        what = (
            f"{gone[0]} and {len(gone) - 1:,} more inputs are no longer here, so their jobs run without them"
            if gone[1:]
            else f"{gone[0]} is no longer here, so its job runs without it"
        )
        api.tell(f"{what}; --same-inputs would use what was sent before")
