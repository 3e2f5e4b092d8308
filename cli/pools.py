"""`moorage pool`: nodes that run as Slurm jobs."""

import time
from typing import Any

import click

from moorage.cli.flags import SIZE, TIME, connect, json_flag, parsed, wants_json
from moorage.cli.groups import InGivenOrder
from moorage.cli.terminal import ago, one_line, plural, screen
from moorage.model.settings import parse_label, parse_name
from moorage.model.units import format_duration, format_size

_name = click.argument("name", type=parsed("name", parse_name))
_COUNT = click.IntRange(1)


@click.group(cls=InGivenOrder)
def pool() -> None:
    """Borrow nodes from a Slurm cluster, for as long as work waits.

    \b
      moorage pool add big --time-limit 4h --cpus 32 --memory 64G -- --partition=batch
      moorage pool show big
    """


@pool.command()
@_name
@click.option("--time-limit", "seconds", type=TIME, required=True, help="Of each allocation, such as 4h.")
@click.option("--cpus", type=_COUNT, metavar="N", help="For each node. The default is Slurm's.")
@click.option("--memory", "memory_bytes", type=SIZE, help="For each node. The default is Slurm's.")
@click.option("--gpus", type=click.IntRange(0), metavar="N", help="For each node.")
@click.option("--max-nodes", type=_COUNT, metavar="N", help="Queued and running together. The default is 10.")
@click.option("--max-queued", type=_COUNT, metavar="N", help="In Slurm's queue. The default is 2.")
@click.option(
    "--idle-timeout", "idle_seconds", type=TIME, help="An idle node then leaves. The default is 5m."
)
@click.option(
    "--label",
    "labels",
    type=parsed("key=value", parse_label),
    multiple=True,
    help="A label by which --on can choose its nodes.",
)
@click.option("--share-read", metavar="PATH", multiple=True, help="A path that jobs may be granted, to read.")
@click.option(
    "--share-write", metavar="PATH", multiple=True, help="A path that jobs may be granted, to write."
)
@click.option(
    "--share-net", metavar="HOST:PORT", multiple=True, help="A private address that jobs may be granted."
)
@click.option(
    "--coordinator", "addresses", metavar="ADDRESS", multiple=True, help="Where compute nodes reach it."
)
@click.option(
    "--prepare", metavar="CMD", help="Shell commands to run before the node, such as `module load`."
)
@click.option("--program", metavar="PATH", help="`moorage` on the compute nodes, if it is elsewhere there.")
@click.option("--output-folder", metavar="PATH", help="A shared folder for the allocations' output.")
@click.option("--replace", is_flag=True, help="Change the pool of that name. Its running nodes go on.")
@json_flag
@click.argument("sbatch", metavar="[-- SBATCH_OPTION...]", nargs=-1)
def add(replace: bool, as_json: bool, **flags: Any) -> None:
    """Define a pool. Slurm is asked at once whether it would accept such a job.

    \b
      moorage pool add big --time-limit 4h --cpus 32 --memory 64G -- --partition=batch --account=lab
      moorage pool add gpu --time-limit 1h --cpus 8 --gpus 1 --max-nodes 4 --prepare 'module load cuda'
    """
    api = connect()
    api.starts_private = False
    body = {name: value for name, value in flags.items() if value is not None}
    added = api.post("/pools", body | {"labels": dict(flags["labels"])}, replace=int(replace))
    if as_json:
        return screen.json([added])
    screen.note(
        f"the pool {added['name']} submits when work waits for it: jobs with no --timeout, or one of up to "
        f"{format_duration(added['longest_job_seconds'])}"
    )


def _size(shown: dict[str, Any]) -> str:
    found = shown["measured"] or shown
    gpus = len(found["gpus"]) if shown["measured"] else found["gpus"]
    parts = [
        found["cpus"] and plural(round(found["cpus"]), "CPU"),
        found["memory_bytes"] and format_size(found["memory_bytes"]),
        gpus and plural(gpus, "GPU"),
    ]
    return ", ".join(part for part in parts if part) or "as Slurm gives"


@pool.command("list")
@json_flag
def list_pools(as_json: bool) -> None:
    """List the pools.

    \b
      moorage pool list
    """
    listed = connect().get("/pools")["pools"]
    if as_json:
        screen.json(listed)
    elif listed:
        rows = (
            (
                *(each["name"], each["state"].replace("_", " "), f"{each['running']}/{each['max_nodes']}"),
                *(each["queued"], _size(each), format_duration(each["time_limit_seconds"]), each["detail"]),
            )
            for each in listed
        )
        screen.table(("POOL", "STATE", "RUNNING", "QUEUED", "EACH NODE", "TIME", "REMARKS"), rows)
    else:
        screen.note("there are no pools; `moorage pool add --help` shows how to define one")


def _facts(shown: dict[str, Any]) -> dict[str, object]:
    limit = format_duration(shown["time_limit_seconds"])
    longest = format_duration(shown["longest_job_seconds"])
    return {
        "Pool": shown["name"],
        "State": ": ".join(filter(None, [shown["state"].replace("_", " "), shown["detail"]])),
        "Nodes": "{running} running and {queued} queued; at most {max_nodes}, {max_queued} queued".format_map(
            shown
        ),
        "Each": _size(shown) + (f" (measured; {shown['measured']['tier']})" if shown["measured"] else ""),
        "Time": f"{limit}, for a --timeout of up to {longest}",
        "Idle": format_duration(shown["idle_seconds"]),
        "Labels": " ".join(f"{key}={value}" for key, value in shown["labels"].items()),
        "Shares": " ".join([*shown["share_read"], *shown["share_write"], *shown["share_net"]]),
        "Dials": " ".join(shown["addresses"]),
        "Prepare": shown["prepare"],
        "Program": shown["program"],
        "Output": shown["output_folder"],
        "sbatch": " ".join(shown["sbatch"]),
    }


def _allocation_line(each: dict[str, Any]) -> tuple[object, ...]:
    leaves = each["leaves"] and f"leaves in {format_duration(round(each['leaves'] - time.time()))}"
    state = "failed" if each["failed"] else each["state"]
    where = each["slurm_job"] or "-", state, ago(each["since"]), each["node"], each["host"]
    return *where, each["detail"] or leaves or ""


@pool.command()
@_name
@json_flag
def show(name: str, as_json: bool) -> None:
    """Show a pool, its allocations, and what went wrong last.

    \b
      moorage pool show big
    """
    shown = connect().get(f"/pools/{name}")
    if as_json:
        return screen.json([shown])
    for label, value in _facts(shown).items():
        if value:
            screen.say(f"{label + ':':<9}{one_line(str(value), 2000)}")
    if allocations := shown["allocations"]:
        screen.say("")
        head = "SLURM JOB", "STATE", "SINCE", "NODE", "HOST", "REMARKS"
        screen.table(head, map(_allocation_line, allocations))
    failed = next((each for each in allocations if each["failed"] and each["last_output"]), None)
    if failed and shown["failing"]:
        screen.say(f"\nThe end of {failed['output']}:\n{failed['last_output'].rstrip()}")


def _order(name: str, verb: str, state: str, **query: int) -> None:
    connect().post(f"/pools/{name}/{verb}", **query)
    if wants_json():
        screen.json([{"name": name, "state": state}])


@pool.command()
@_name
@json_flag
def pause(name: str, as_json: bool) -> None:
    """Submit no more allocations. Those that are queued or running go on.

    \b
      moorage pool pause big
    """
    _order(name, "pause", "paused")


@pool.command()
@_name
@json_flag
def resume(name: str, as_json: bool) -> None:
    """Submit again, and forget the pool's failures and what its nodes measured.

    \b
      moorage pool resume big
    """
    _order(name, "resume", "active")


@pool.command()
@_name
@click.option("--force", is_flag=True, help="Even if its nodes run jobs, which then run again elsewhere.")
@json_flag
def rm(name: str, force: bool, as_json: bool) -> None:
    """End a pool's allocations, and remove it.

    \b
      moorage pool rm big
    """
    _order(name, "remove", "removed", force=int(force))


@pool.command(hidden=True)
@click.option("--elapsed", type=float, default=0, hidden=True)
def node(elapsed: float) -> None:
    """Be the node of an allocation. A pool's batch script runs this, with the pool's terms on stdin.

    \b
      moorage pool node
    """
    from moorage.cli import pool_node

    pool_node.run(elapsed)
