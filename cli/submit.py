"""`moorage run` and `moorage map`."""

import os
import shlex
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import click

from moorage.cli import hints
from moorage.cli.defaults import defaults_flag, with_defaults
from moorage.cli.flags import connect, display_flags, job_flags, options_of
from moorage.cli.terminal import OWN_FAILURE, one_line, plural, screen
from moorage.cli.watching import cancelled_if_interrupted, how_it_ended, json_of, watch
from moorage.model import limits
from moorage.model.errors import MoorageError, UsageError
from moorage.model.template import named_columns
from moorage.model.units import format_size
from moorage.runtime import paths, system
from moorage.web.client import batches
from moorage.web.client.api import Api, batch_path
from moorage.web.client.batches import Homecoming
from moorage.web.client.outputs import Delivery, Row
from moorage.web.client.plan import Plan

STDIN_BYTES = 1 << 20

_SETTINGS = {"allow_interspersed_args": False}


@click.command(context_settings=_SETTINGS)
@job_flags
@defaults_flag
@click.option("-n", "--no-stdin", is_flag=True, help="Do not pass stdin on.")
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
def run(command: tuple[str, ...], **flags: Any) -> int:
    """Run one command in a sandbox, as if it ran here.

    Files that the command names travel with it. Its output streams back, and its exit code is the job's.

    \b
      moorage run -- python3 analyse.py data.csv
      moorage run -i . -o 'dist/*' --memory 2G -- make dist
    """
    api = connect()
    flags = with_defaults(api, flags, "run")
    plan = Plan(api, command, None, options_of(flags), dry_run=flags["dry_run"])
    if _preview(plan, flags):
        return 0
    if flags["detach"]:
        if not (flags["no_stdin"] or plan.is_request) and _first_of_stdin():
            raise UsageError(
                "--detach cannot pass stdin on; save it in a file and name that, or add --no-stdin"
            )
        return _detach(plan, {"single": True}, flags)
    first = None if flags["no_stdin"] or plan.is_request else _first_of_stdin()
    failures: list[MoorageError] = []
    with cancelled_if_interrupted(api) as named:
        batch = plan.submit({"single": True}, stdin=first is not None, progress=screen.uploading, named=named)
        if first is not None:
            threading.Thread(target=_feed, args=(api, batch, first, failures), daemon=True).start()
        if plan.is_request:
            from moorage.cli.module_reports import follow_parts

            follow_parts(api, batch)
        if flags["as_json"]:
            (row,) = (row for page in batches.pages(api, batch) for row in page["results"])
        else:
            row = batches.follow(api, f"{batch}.1", screen.write)
    if failures:
        raise failures[0]
    delivery = Delivery(api, plan.folder, plan.began)
    batches.bring_back(delivery, plan.origin, [row])
    if flags["as_json"]:
        screen.json([json_of(api, row)])
    if screen.interactive and row["reason"] in ("exit", "cannot_execute") and row["exit_code"]:
        _hint(plan, () if flags["shell"] else command)
    _remark_on(row, plan)
    delivery.conclude()
    return OWN_FAILURE if row["exit_code"] is None else int(row["exit_code"])


@click.command("map", context_settings=_SETTINGS)
@click.option("--each-line", metavar="FILE", help="An item for each line. - is stdin, which is the default.")
@click.option("-0", "--null", is_flag=True, help="Items end with NUL, as from find -print0.")
@click.option("--csv", metavar="FILE", help="An item for each row; {name} is a column.")
@click.option("--jsonl", metavar="FILE", help="An item for each line of JSON; {name} is a key.")
@click.option("--range", "number_range", metavar="A..B", help="An item for each number, such as 1..100.")
@click.option("-I", "marker", metavar="TEXT", help="Let TEXT stand for the item, in place of {}.")
@display_flags
@click.option(
    "--max-fails", type=click.IntRange(1), metavar="N", help="Cancel the rest once N jobs have failed."
)
@click.option(
    "-j", "--max-running", "--jobs", type=click.IntRange(1), metavar="N", help="Run at most N jobs at once."
)
@job_flags
@defaults_flag
@click.argument("words", nargs=-1, metavar="-- COMMAND... [::: ITEM...]")
def map_(words: tuple[str, ...], **flags: Any) -> int:
    """Run a command once for each item, each in a sandbox.

    {} is the item, {.} the item without its extension, {/} its last part, {//} its folder, {/.} its last
    part without the extension, {#} the job's number, and {1} or {name} a value from several lists or a row.

    \b
      moorage map -o '{.}.webp' -- cwebp {} -o {.}.webp ::: photos/*.jpg
      moorage map --csv grid.csv -- python3 train.py --lr {lr} --seed {seed}
    """
    from moorage.web.client.items import read_items, split_lists

    api = connect()
    options = options_of(flags := with_defaults(api, flags, "run"))
    command, lists = split_lists(words)
    if not (command or flags["module"]):
        raise UsageError(
            "there is no command to run; put it after --, as in: moorage map -- gzip -t ::: *.gz"
        )
    items = read_items(
        lists=[each for word in lists for each in paths.expand(word)],
        **{name: flags[name] for name in ("each_line", "null", "csv", "jsonl", "number_range")},
        named=named_columns([*command, *flags["outputs"]]),
        stdin=sys.stdin.buffer if sys.stdin else open(os.devnull, "rb"),  # noqa: SIM115
        limit=limits.ITEMS,
    )
    for note in items.notes:
        screen.note(note)
    if not items.values:
        screen.note("there are no items, so nothing was run")
        return 0
    plan = Plan(
        api,
        command,
        items.values,
        options,
        columns=items.columns,
        lists=items.lists,
        dry_run=flags["dry_run"],
    )
    origin = {name: flags[name] for name in ("keep_order", "tag")}
    if _preview(plan, flags):
        return 0
    if flags["detach"]:
        return _detach(plan, origin, flags)
    with cancelled_if_interrupted(api) as named:
        batch = plan.submit(origin, progress=screen.uploading, named=named)
        succeeded = watch(api, Homecoming.fresh(batch, plan), flags, range(1, len(plan.jobs) + 1))
    if not succeeded:
        _hint(plan, () if flags["shell"] else command)
    return 0 if succeeded else 1


def _detach(plan: Plan, origin: dict[str, Any], flags: dict[str, Any]) -> int:
    batch = plan.submit(origin, progress=screen.uploading)
    if flags["as_json"]:
        screen.json([{"id": batch, "batch": batch, "total": len(plan.jobs)}])
    else:
        screen.say(batch)
    return 0


def _preview(plan: Plan, flags: dict[str, Any]) -> bool:
    """Give the plan's notes, and for --dry-run, all of it. Returns whether that is all there is to do."""
    for note in plan.notes[:20]:
        screen.note(note)
    if not flags["dry_run"]:
        return False
    sent, skipped = plan.inputs.sent, plan.inputs.skipped
    commands = ([word if word is not None else next(own) for word in plan.command] for own in _words(plan))
    if flags["as_json"]:
        listed = enumerate(zip(plan.items, commands, strict=True), 1)
        report = {
            "jobs": [{"index": index, "item": item, "command": command} for index, (item, command) in listed],
            "sent": [{"path": path, "size": size} for path, size in sent.items()],
            "skipped": [{"path": path, "reason": reason} for path, reason in skipped.items()],
        }
        screen.json([report])
        return True
    for command in commands:
        screen.say(command[-1] if flags["shell"] else shlex.join(command))
    for path, size in sent.items():
        screen.say(f"# sent: {one_line(path, 4096)} ({format_size(size)})")
    for path, reason in skipped.items():
        screen.say(f"# skipped: {one_line(path, 4096)} ({reason})")
    _hint(plan, ())
    return True


def _words(plan: Plan) -> Iterator[Iterator[str]]:
    return (iter(job.get("words", ())) for job in plan.jobs)


def _remark_on(row: Row, plan: Plan) -> None:
    """A job that simply exits gets no remark, so that its stderr stays its own."""
    kept = "files" in row or "tree" in row
    for refusal in row["refusals"]:
        if refusal not in row["detail"]:
            screen.note(refusal)
    if row["reason"] != "exit":
        screen.note(f"job {row['id']} {row['state']}: {how_it_ended(row)}")
    elif row["state"] == "succeeded" and plan.origin["outputs"] and not kept:
        screen.note("the job wrote nothing that -o matches")
    elif screen.interactive and row["state"] != "succeeded":
        screen.note(f"{how_it_ended(row)}; see `moorage why {row['batch']}`")
    if screen.interactive and kept and not plan.origin["outputs"]:
        count = plural(len(row["files"]), "file") if "files" in row else "many files"
        screen.note(f"it left {count}; `moorage pull {row['batch']}` fetches what it left")


def _hint(plan: Plan, typed: Sequence[str]) -> None:
    for hint in *hints.about_paths(plan), *hints.about_the_shell(typed):
        screen.note(hint)


def _stdin_mode() -> int:
    try:
        return os.fstat(0).st_mode
    except OSError:
        return stat.S_IFCHR


def _read_stdin() -> bytes:
    data = system.read_stdin(STDIN_BYTES)
    while data and len(data) < STDIN_BYTES and system.is_stdin_ready() and (more := os.read(0, STDIN_BYTES)):
        data += more
    return data


def _first_of_stdin() -> bytes | None:
    """What has come so far, or None if nothing is piped in."""
    if os.isatty(0) or stat.S_ISDIR(_stdin_mode()):
        return None
    try:
        return (os.read(0, STDIN_BYTES) or None) if system.is_stdin_ready() else b""
    except OSError:
        return None


def _feed(api: Api, batch: str, first: bytes, failures: list[MoorageError]) -> None:
    def chunks() -> Iterator[bytes]:
        yield first
        yield from iter(_read_stdin, b"")

    try:
        batches.feed(api, batch, chunks())
    except (MoorageError, OSError) as error:
        failures.append(MoorageError(f"stdin could not be passed on: {error}"))
        with suppress(MoorageError):
            api.post(batch_path(batch, "/cancel"))
