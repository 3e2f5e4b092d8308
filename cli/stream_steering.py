"""The commands by which people decide on tasks, bring work home, and stop a stream."""

from contextlib import suppress

import click

from moorage.cli.flags import connect, json_flag
from moorage.cli.session_life import read_prompt
from moorage.cli.stream_views import chosen, is_task, standing, stream_name, target_name
from moorage.cli.terminal import screen
from moorage.model.errors import MoorageError, UsageError
from moorage.model.remotes import check_branch
from moorage.runtime import paths
from moorage.web.client import streams
from moorage.web.client.git import Git
from moorage.web.client.streams import Shown, path_of

task_numbers = click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
commit_flag = click.option("--commit", metavar="ID", help="Only if this is still the task's commit.")


def _report(task: Shown, did: str, as_json: bool) -> None:
    if as_json:
        screen.json([task])
    else:
        screen.say(f"{did}; task {task['id']} {standing(task)}")


@click.command()
@task_numbers
@commit_flag
@json_flag
def approve(tasks: tuple[str, ...], commit: str | None, as_json: bool) -> None:
    """Approve a task's commit. It lands once those before it in the line have.

    \b
      moorage stream approve 3 4
      moorage stream approve 3 --commit 9f3c2ab41d07
    """
    api = connect()
    if commit is not None and len(tasks) > 1:
        raise UsageError("--commit goes with one task")
    for shown in [api.get(path_of("tasks", each)) for each in tasks]:
        seen = (shown["commit"] or "") if commit is None else commit
        task = api.post(path_of("tasks", shown["id"], "/approve"), {"commit": seen})
        _report(task, f"approved {seen[:12]}", as_json)


@click.command()
@task_numbers
@click.option("-m", "--message", metavar="TEXT", help="What its role is to change. - reads it from stdin.")
@commit_flag
@json_flag
def reject(tasks: tuple[str, ...], message: str | None, commit: str | None, as_json: bool) -> None:
    """Send a task back to its role with a message, or without one, end it.

    \b
      moorage stream reject 3 -m 'Keep the old name as an alias'
      moorage stream reject 4
    """
    api, body = (
        connect(),
        {"message": "" if message is None else read_prompt(message), "commit": commit or ""},
    )
    for shown in [api.get(path_of("tasks", each)) for each in tasks]:
        task = api.post(path_of("tasks", shown["id"], "/reject"), body)
        _report(task, "sent back" if message else "`moorage stream retry` undoes this", as_json)


@click.command()
@task_numbers
@json_flag
def retry(tasks: tuple[str, ...], as_json: bool) -> None:
    """Go on with a task that needs help, or that was rejected.

    \b
      moorage stream retry 3
    """
    api = connect()
    for shown in [api.get(path_of("tasks", each)) for each in tasks]:
        _report(api.post(path_of("tasks", shown["id"], "/retry")), "retried", as_json)


@click.command()
@target_name
@click.option("--branch", metavar="NAME", help="The default is moorage/STREAM, or moorage/STREAM-TASK.")
@click.option("--to", metavar="DIR", help="The repository. The default is where the stream was applied.")
@json_flag
def pull(target: str | None, branch: str | None, to: str | None, as_json: bool) -> None:
    """Make a local branch of what has landed, or of one task's commit. No file is changed.

    \b
      moorage stream pull && git merge moorage/shop
      moorage stream pull 3
    """
    api = connect()
    task = api.get(path_of("tasks", target)) if is_task(api, target) else None
    stream = chosen(api, task["stream"] if task else target)
    if not (folder := to or streams.folder_of(api, stream)):
        raise UsageError("the stream was not applied from a folder of yours on this machine; give --to DIR")
    if branch is None:
        branch = f"moorage/{stream['name']}" + (f"-{task['id']}" if task else "")
    check_branch(branch)
    history = api.get(path_of(*(("tasks", task["id"]) if task else ("streams", stream["name"])), "/history"))
    streams.pull(api, folder := paths.realpath(folder), branch, history)
    if history["commit"] == stream["commit"] != stream["pulled"]:
        with suppress(MoorageError):  # Anyone may pull, and only its own user's pull counts.
            api.post(path_of("streams", stream["name"], "/pulled"), {"commit": history["commit"]})
    if as_json:
        return screen.json([{"to": folder, "branch": branch, "commit": history["commit"]}])
    screen.say(f"{branch} is at {history['commit'][:12]} in {folder}")
    if not task and Git(folder).attempt("merge-base", "--is-ancestor", history["commit"], "HEAD") is None:
        screen.note(f"take it into your own branch with `git merge {branch}`")


@click.command()
@stream_name
def pause(name: str | None) -> None:
    """Start nothing more in a stream. What is under way runs to its end.

    \b
      moorage stream pause
    """
    api = connect()
    api.post(path_of("streams", name := chosen(api, name)["name"], "/pause"))
    screen.note(f"{name} is paused")


@click.command()
@stream_name
def resume(name: str | None) -> None:
    """Go on after a pause, or after you have mended what held the stream up.

    \b
      moorage stream resume
    """
    api = connect()
    api.post(path_of("streams", name := chosen(api, name)["name"], "/resume"))
    hold = chosen(api, name)["hold"]
    screen.note(f"{name} still waits: {hold}" if hold else f"{name} goes on")


@click.command()
@click.argument("name", metavar="STREAM")
@click.option("--force", is_flag=True, help="Even with open tasks, or with work that was never pulled.")
def rm(name: str, force: bool) -> None:
    """Remove a stream, with its tasks and their sessions. The ledger keeps its entries.

    \b
      moorage stream rm shop
    """
    api = connect()
    stream = chosen(api, name)
    if not (force or stream["remote"] or stream["commit"] == stream["fetched"]):
        folder = streams.folder_of(api, stream)
        if not (folder and streams.has_commit(Git(folder), stream["commit"])):
            raise MoorageError(
                f"what landed on {name} would be lost; `moorage stream pull` it, or add --force"
            )
    api.post(path_of("streams", name, "/remove"), force=int(force))
    screen.note(f"removed {name}")
