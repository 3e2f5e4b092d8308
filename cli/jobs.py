"""The commands that take the id of a batch or a job."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import click

from moorage.cli.flags import connect, display_flags, json_flag, options_of, resource_flags, seat_flags
from moorage.cli.terminal import ago, item_text, one_line, plural, screen
from moorage.cli.watching import cancelled_if_interrupted, how_it_ended, json_of, print_output, watch
from moorage.model.units import format_duration
from moorage.web.client import batches
from moorage.web.client.api import Api, batch_path
from moorage.web.client.outputs import Row

_id = click.argument("target", metavar="ID")


def _all_batches(api: Api) -> Iterator[dict[str, Any]]:
    before = 0
    while before is not None:
        page = api.get("/batches", before=before)
        yield from page["batches"]
        before = page["next"]


@click.command()
@click.argument("target", metavar="[ID]", required=False)
@click.option("-a", "--all", "everything", is_flag=True, help="List every batch, not the latest 20.")
@click.option("--failed", is_flag=True, help="List only the jobs that ended without success.")
@json_flag
def jobs(target: str | None, everything: bool, failed: bool, as_json: bool) -> None:
    """List batches, the newest first, or the jobs of one.

    \b
      moorage jobs
      moorage jobs 3fa8 --failed
    """
    api = connect()
    if target is not None:
        rows = batches.jobs(api, target, unsuccessful=failed)
        if as_json:
            for row in rows:
                screen.json([json_of(api, row)])
        else:
            screen.table(("JOB", "STATE", "RESULT", "TIME", "NODE", "ITEM"), map(_job_line, rows))
        return
    listed = (batch for batch in _all_batches(api) if not failed or batch["state"] in batches.FINAL[1:])
    if as_json:
        screen.json(listed)
    elif shown := list(islice(listed, None if everything else 20)):
        screen.table(
            ("BATCH", "STATE", "DONE", "FAILED", "SUBMITTED", "ENV", "COMMAND"), map(_batch_line, shown)
        )
    else:
        screen.note("there are no batches; try `moorage run -- echo hello`")


def _batch_line(batch: dict[str, Any]) -> tuple[object, ...]:
    done = f"{batch['total'] - batch['queued'] - batch['running']}/{batch['total']}"
    failed = batch["failed"] + batch["lost"]
    command = one_line(batch["command"], 60)
    return batch["id"], batch["state"], done, failed, ago(batch["submitted"]), batch["seat"], command


def _job_line(row: Row) -> tuple[object, ...]:
    result = one_line(how_it_ended(row), 40) if row["reason"] else ""
    took = format_duration(row["wall_seconds"]) if row["wall_seconds"] else ""
    return row["id"], row["state"], result, took, row["node"] or "", one_line(item_text(row["item"]))


def _indexes(batch: dict[str, Any]) -> range:
    return range(batch["index"] or 1, (batch["index"] or batch["total"]) + 1)


@click.command()
@_id
@display_flags
@json_flag
def wait(target: str, **flags: Any) -> int:
    """Wait for a batch or a job, print its output and copy back what -o asked for.

    It exits 0 if all succeeded. Ctrl-C stops the waiting, not the work.

    \b
      moorage wait "$(moorage map --detach -- gzip -t ::: *.gz)"
    """
    api = connect()
    batch = api.get(batch_path(target))
    return int(not watch(api, batches.Homecoming.of(api, batch), flags, _indexes(batch)))


@click.command()
@_id
@click.option("--same-inputs", is_flag=True, help="Use the input files and the image as they were.")
@resource_flags
@seat_flags
@display_flags
@click.option("--detach", is_flag=True, help="Print the id and return.")
@json_flag
def retry(target: str, **flags: Any) -> int:
    """Run the jobs that did not succeed again, with the input files as they are now.

    \b
      moorage retry 3fa8
      moorage retry 3fa8 --memory 4G
    """
    api = connect()
    batch = api.get(batch_path(target))
    target = batch["target"]
    after = batches.retry(api, batch, options_of(flags), same_inputs=flags["same_inputs"])
    if after is None:
        screen.note(f"nothing to retry: no job of {target} has ended without success")
    if flags["detach"]:
        screen.json([{"id": target}]) if flags["as_json"] else screen.say(target)
    if after is None or flags["detach"]:
        return 0
    order = (row["index"] for row in batches.jobs(api, target) if not 0 < (row["seq"] or 0) <= after)
    with cancelled_if_interrupted(api) as named:
        named(target)
        return int(not watch(api, batches.Homecoming.of(api, batch, after), flags, order))


@click.command()
@_id
@click.option("-f", "--follow", is_flag=True, help="Go on until it ends.")
@click.option("--tag", is_flag=True, help="Start each line of a batch's output with its item and a tab.")
@json_flag
def logs(target: str, follow: bool, tag: bool, as_json: bool) -> None:
    """Print what a job, or each job of a batch, wrote to stdout and stderr.

    \b
      moorage logs -f 3fa8.17
    """
    api = connect()
    batch = api.get(batch_path(target))
    if (batch["index"] or batch["total"] == 1) and not (as_json or tag):
        batches.follow(api, f"{batch['id']}.{batch['index'] or 1}", screen.write, wait=follow)
        return
    finishing = (row for page in batches.pages(api, batch["target"]) for row in page["results"])
    for row in finishing if follow else batches.jobs(api, batch["target"]):
        if as_json:
            screen.json([json_of(api, row)])
        elif row["state"] == "running" and not tag:
            batches.follow(api, row["id"], screen.write, wait=False)
        else:
            print_output(api, row, tag=tag)


@click.command()
@_id
@click.option("--to", "folder", metavar="DIR", default=".", help="The folder to write into.")
@click.option("--by-job", is_flag=True, help="Give each job a folder, named for its index.")
@click.option("--force", is_flag=True, help="Replace files that have changed here since the batch began.")
@click.option("--rename", is_flag=True, help="Give other names to files whose own this system cannot hold.")
@json_flag
def pull(target: str, folder: str, by_job: bool, force: bool, rename: bool, as_json: bool) -> None:
    """Copy back the files that jobs made or changed.

    \b
      moorage pull 3fa8 --to results
    """
    written = batches.pull(connect(), target, folder, by_job=by_job, force=force, rename=rename)
    if as_json:
        screen.json([{"to": folder, "files": written}])
        return
    for path in written:
        screen.say(one_line(path, 4096))
    if not written:
        screen.note(f"{target} left no files")


@click.command()
@_id
@json_flag
def cancel(target: str, as_json: bool) -> None:
    """Stop a job, or all the unfinished jobs of a batch.

    \b
      moorage cancel 3fa8
    """
    reply = connect().post(batch_path(target, "/cancel"))
    if as_json:
        screen.json([reply])
    else:
        screen.note(f"cancelled {plural(reply['cancelled'], 'job')} of {reply['id']}")


@click.command()
@_id
@json_flag
def why(target: str, as_json: bool) -> None:
    """Say why a job waits, or why it failed and what would help.

    \b
      moorage why 3fa8.17
    """
    reply = connect().get(batch_path(target, "/why"))
    if as_json:
        screen.json([reply])
        return
    lines = []
    if reply["after"]:
        lines.append(f"Waiting for {', '.join(reply['after'])} to succeed (--after).")
    if reply["running_on"]:
        lines.append(f"Running on {', '.join(reply['running_on'])}.")
    lines += [f"Frozen on {node['name']}: {node['reason']}." for node in reply["frozen"]]
    if reply["out_of_touch"]:
        lines.append(
            f"Held by {', '.join(reply['out_of_touch'])}, which is out of touch; it may yet come back."
        )
    if reply["queued"]:
        lines.append("Queued:" if reply["nodes"] or reply["pools"] else "Queued, and the fleet has no node.")
        lines += [f"  {node['name']}: {node['reason']}" for node in reply["nodes"]]
        lines += [f"  pool {pool['name']}: {pool['reason']}" for pool in reply["pools"]]
    for group in reply["failures"]:
        ids = group["jobs"][:3]
        more = f" and {rest:,} more" if (rest := group["count"] - len(ids)) else ""
        lines.append(f"{', '.join(ids)}{more} {group['state']}: {group['cause']}")
        lines += [f"  Refused: {refusal}" for refusal in group["refusals"]]
        if said := group["clue"] or group["last_line"]:
            lines.append(f"  {ids[0] if ids and group['count'] > 1 else 'It'} said: {one_line(said, 300)}")
        lines += [
            f"  {label}: {group[key]}"
            for label, key in (("Try", "remedy"), ("A guess", "guess"))
            if group[key]
        ]
    if any(group["count"] > 1 for group in reply["failures"]):
        lines.append(f"`moorage jobs {reply['id']} --failed` lists them, with their items.")
    lines = lines or [f"{reply['id']} succeeded."]
    if not reply["queued"]:
        lines += [f"The node {name} was left out: {reason}" for name, reason in reply["left_out"].items()]
    screen.say("\n".join(lines))
