"""The commands that look after a home and its coordinator."""

import json
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.flags import TIME, connect, json_flag, wants_json
from moorage.cli.terminal import ago, plural, screen
from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.model.units import format_size
from moorage.web.client.api import Api
from moorage.web.client.home import Home

if TYPE_CHECKING:
    from moorage.model.hosts import HostingRow


@click.command()
@click.option("--guests", is_flag=True, help="Try a container and a VM too, which takes some seconds.")
@json_flag
def doctor(guests: bool, as_json: bool) -> int:
    """Measure how firmly this machine confines a job.

    It runs a probe in a real sandbox, and exits 1 if no job could run here.

    \b
      moorage doctor
      moorage doctor --guests
    """
    from attrs import asdict

    from moorage.cli.measuring import measure_guests_here, measure_here
    from moorage.model.controls import ALWAYS_REQUIRED
    from moorage.model.hosts import hosting_row

    found = measure_here(home := connect().home)
    hostings = measure_guests_here(home, found) if guests else {}
    hosts = {kind: hosting_row(each) for kind, each in hostings.items()}
    usable = all(found.controls[name].level == "enforced" for name in ALWAYS_REQUIRED)
    if as_json:
        screen.json([asdict(found) | {"usable": usable} | ({"guests": hosts} if guests else {})])
    else:
        screen.say(f"Confinement: {found.tier}{'' if usable else '. No job can run on this machine.'}\n")
        rows = ((name, control.level, control.detail) for name, control in found.controls.items())
        screen.table(("CONTROL", "LEVEL", "DETAIL"), rows)
        if found.advice:
            screen.say(f"\n{found.advice}")
        for kind, hosting in hosts.items():
            _show_hosting(kind, hosting)
    return 0 if usable else 1


def _show_hosting(kind: str, hosting: "HostingRow") -> None:
    from moorage.model.hosts import hosting_in_words

    runs, remarks = hosting_in_words(hosting)
    screen.say(f"\n{'Containers' if kind == 'container' else 'VMs'}: {runs}; {remarks}")
    if controls := hosting["controls"]:
        screen.say("")
        screen.table(
            ("CONTROL", "LEVEL", "DETAIL"), ((name, *each.values()) for name, each in controls.items())
        )


def _tree_lines(actor: dict[str, Any], lead: str = "", below: str = "") -> Iterator[str]:
    figures = actor["detail"] | ({"restarts": actor["restarts"]} if actor["restarts"] else {})
    if mailbox := actor["mailbox"]:
        figures["mailbox"] = f"{mailbox.get('waiting')}/{mailbox.get('capacity')}"
    yield f"{lead}{actor['name']}  {' '.join(f'{name}={value}' for name, value in figures.items())}".rstrip()
    for child in actor["children"]:
        last = child is actor["children"][-1]
        yield from _tree_lines(child, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))


@click.command()
@click.option("--tree", is_flag=True, help="Show the live actors too.")
@json_flag
def status(tree: bool, as_json: bool) -> None:
    """Show the coordinator, its nodes and how many jobs it has.

    \b
      moorage status --tree
    """
    found = connect().get("/status", tree=int(tree))
    if as_json:
        screen.json([found])
        return
    counts = found["counts"]
    states = ("running", "queued", "succeeded", "failed", "cancelled", "lost")
    jobs = ", ".join(f"{counts[state]:,} {state}" for state in states if counts[state]) or "none"
    screen.say(f"Coordinator  {'private, ' * found['private']}pid {found['pid']}, version {found['version']}")
    screen.say(f"Console      {found['console_url']}")
    screen.say(f"API          {found['api_url']}\nHome         {found['home']}\nJobs         {jobs}")
    if not found["private"]:
        screen.say(f"Nodes dial   {', '.join(found['addresses'])}")
    backup = found["backup"]
    failing = f"; the last try failed: {backup['error']}" if "error" in backup else ""
    made = f"{ago(backup['time'])}, {backup['file']}" if backup["time"] else "never"
    screen.say(f"Backup       {made}{failing}")
    for node in found["nodes"][:20]:
        lends = f"{node['cpus']:g} CPUs, {format_size(node['memory_bytes'])}, confinement: {node['tier']}"
        screen.say(f"Node         {node['name']}, {node['state']}, {lends}")
    if tree:
        for root in (
            found["tree"],
            *(each | {"name": f"node {name}"} for name, each in found["node_trees"].items()),
        ):
            screen.say("\n" + "\n".join(_tree_lines(root)))


def _entries(api: Api, after: int) -> Iterator[dict[str, Any]]:
    while entries := api.get("/ledger", after=after)["entries"]:
        after = entries[-1]["seq"]
        yield from entries


def _about(api: Api, commit: str) -> list[dict[str, Any]]:
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit := commit.strip().lower()):
        raise UsageError("--commit takes seven or more digits of a commit's id")
    found, before = list[dict[str, Any]](), 0
    while before is not None:
        page = api.get("/ledger/search", kind="task.", search=commit, before=before)
        found += (each for each in page["entries"] if str(each.get("commit")).startswith(commit))
        before = page["next"]
    if not found:
        raise NotFoundError(
            f"the ledger has nothing on {commit}; if it was trimmed, `moorage stream show {commit}` may"
        )
    return found[::-1]


@click.group(invoke_without_command=True)
@click.option("-n", "--last", type=click.IntRange(1), metavar="N", help="Show only the last N entries.")
@click.option("--commit", metavar="ID", help="Show only what it says of this commit of a stream.")
@json_flag
@click.pass_context
def ledger(context: click.Context, last: int | None, commit: str | None, as_json: bool) -> None:
    """Show the record of what was done, by whom, where and under which confinement.

    \b
      moorage ledger --last 20
      moorage ledger verify
    """
    if context.invoked_subcommand:
        return
    api = connect()
    for entry in _entries(api, -(last or 0)) if commit is None else _about(api, commit)[-(last or 0) :]:
        if as_json:
            screen.json([entry])
            continue
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.pop("time", 0)))
        lead = f"{entry.pop('seq')}  {when}  {entry.pop('kind', '')}  {entry.pop('by', '')}"
        shown = {
            name: value
            for name, value in entry.items()
            if name not in ("hash", "result", "attempt", "inputs")
        }
        facts = (
            f"{k}={v if isinstance(v, str) else json.dumps(v)}"
            for k, v in shown.items()
            if v not in (None, [])
        )
        screen.say(f"{lead}  {' '.join(facts)}")


@ledger.command()
@click.option("--head", metavar="N:HASH", help="A head that an earlier check printed, to catch a cut tail.")
@json_flag
def verify(head: str | None, as_json: bool) -> int:
    """Check the ledger's hash chain, and name the first entry that was altered or removed.

    \b
      moorage ledger verify
    """
    report = connect().get("/ledger/verify", head=head or "")
    if wants_json():
        screen.json([report])
    elif report["ok"]:
        screen.say(f"The ledger is intact: {report['entries']:,} entries. Its head is {report['head']}")
    else:
        raise MoorageError(f"the ledger is broken: {report['problem']}")
    return 0 if report["ok"] else 1


@click.command()
@click.option("--older-than", type=TIME, help="Forget batches that ended this long ago; 0 for all that have.")
@json_flag
def gc(older_than: float | None, as_json: bool) -> None:
    """Forget old batches, and free the files that only they held.

    The coordinator does this by itself, for batches older than the setting `retention` (30 days).

    \b
      moorage gc --older-than 7d
    """
    report = connect().post("/gc", {"older_than_seconds": older_than})
    if as_json:
        screen.json([report])
    else:
        freed = f"{format_size(report['freed_bytes'])} in {plural(report['blobs'], 'file')}"
        screen.say(f"Forgot {plural(report['batches'], 'batch')}, and freed {freed}.")


@click.command()
@json_flag
def down(as_json: bool) -> None:
    """Stop this home's coordinator. Unfinished jobs stay queued, and run when it next starts.

    \b
      moorage down
    """
    stopped = Home().stop()
    if as_json:
        screen.json([{"stopped": stopped}])
    elif not stopped:
        screen.note("no coordinator is running for this home")
