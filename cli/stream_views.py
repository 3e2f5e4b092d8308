"""The commands that show streams and tasks."""

import os
import re
import time
from collections.abc import Collection
from typing import Any

import click

from moorage.cli.defaults import find_project
from moorage.cli.flags import connect, json_flag
from moorage.cli.session_work import show_counts
from moorage.cli.terminal import ago, one_line, printable, screen
from moorage.model.errors import UsageError
from moorage.model.units import format_duration
from moorage.runtime import system
from moorage.web.client.api import Api
from moorage.web.client.streams import Shown, path_of
from moorage.web.client.workspaces import origin_of

LOOK_MILLISECONDS = 2000
LOG_LINES = 20

_AT_REST = "landed", "rejected", "needs_approval", "needs_help"

stream_name = click.argument("name", metavar="[STREAM]", required=False)
target_name = click.argument("target", metavar="[STREAM|TASK]", required=False)


def is_task(api: Api, target: str | None) -> bool:
    """A commit's id could also be a stream's name, and the stream then wins."""
    if not re.fullmatch(r"#?[0-9]+|[0-9a-fA-F]{7,64}", target or ""):
        return False
    return target not in [each["name"] for each in api.get("/streams")["streams"]]


def chosen(api: Api, name: str | None) -> Shown:
    """With no name: the one stream of this project, or else the user's only one."""
    if name is not None:
        return dict(api.get(path_of("streams", name), ended=0))
    user = api.get("/me")["user"]
    own: list[Shown] = [each for each in api.get("/streams")["streams"] if each["user"] == user]
    if file := find_project():
        own = [each for each in own if each["origin"] == origin_of(os.path.dirname(file))]
    if not own:
        whose = f"no stream of {file} has been applied" if file else "you have no stream"
        raise UsageError(f"{whose}; `moorage stream init` declares one, and `moorage stream apply` makes it")
    if len(own) > 1:
        raise UsageError(f"name the stream: {', '.join(each['name'] for each in own)}")
    return own[0]


def steps_of(stream: Shown) -> str:
    end = f"a pull request for {stream['branch']}" if stream["pull_request"] else stream["branch"]
    return " → ".join([*(step["name"] for step in stream["steps"]), end]) + (
        f" of {stream['remote']}" if stream["remote"] else ""
    )


def _words(state: str) -> str:
    return state.replace("_", " ")


def _counts(stream: Shown) -> str:
    return ", ".join(f"{count:,} {_words(state)}" for state, count in stream["counts"].items()) or "none"


def standing(task: Shown) -> str:
    if not (detail := task["detail"] or task["pull_request"]) and task["state"] == "landed":
        return f"landed as {task['commit'][:12]}"
    return _words(task["state"]) + (f": {detail}" if detail else "")


@click.command("list")
@json_flag
def list_(as_json: bool) -> None:
    """List the streams.

    \b
      moorage stream list
    """
    found = connect().get("/streams")["streams"]
    if as_json:
        screen.json(found)
    elif not found:
        screen.note("there are no streams; `moorage stream init` declares one")
    else:
        rows = [
            (each["name"], each["user"], each["branch"], _state_of(each), _counts(each)) for each in found
        ]
        screen.table(("STREAM", "USER", "BRANCH", "STATE", "TASKS"), rows)


def _state_of(stream: Shown) -> str:
    return "paused" if stream["paused"] else "held" if stream["hold"] else "open"


def _show_stream(stream: Shown) -> None:
    tokens = f"{stream['tokens']:,}" + f" of {stream['token_budget']:,}" * bool(stream["token_budget"])
    budget = f" of {format_duration(limit)}" if (limit := stream["time_budget_seconds"]) else ""
    screen.say(f"Stream   {stream['name']}, of {stream['user']}\nSteps    {steps_of(stream)}")
    screen.say(f"Used     {tokens} tokens, {format_duration(stream['seconds'])}{budget}")
    screen.say(f"Tasks    {_counts(stream)}")
    if stream["hold"]:
        screen.say(f"Waits    {stream['hold']}")
    if stream["tasks"]:
        screen.say("")
        rows = [
            (task["id"], one_line(task["title"], 40), ago(task["changed"]), standing(task))
            for task in stream["tasks"]
        ]
        screen.table(("TASK", "TITLE", "SINCE", "STATE"), rows)


def _where(run: Shown) -> str:
    what = f"job {run['job']}" if run.get("job") else f"{run.get('agent')} in session {run.get('session')}"
    held = ", ".join(filter(None, [run.get("seat"), run.get("confinement")]))
    return f"{what} on {run.get('node') or 'no node'} ({held})"


def _show_event(event: Shown) -> None:
    commit, step, kind = event["commit"][:12], event["step"], event["kind"]
    said = {
        "turn": f"{step} {'took its turn' if event['passed'] else 'was cut short'}",
        "commit": f"commit {commit}, on {event['text'][:12]}"
        if event["passed"]
        else "no commit could be made",
        "conflict": "it conflicts with what lands before it",
        "gate": f"{step} {'passed' if event['passed'] else 'failed'} {commit}",
        "stuck": "it needed help",
        "rejected": "sent back" if event["text"] else "rejected",
        "landed": f"landed as {commit}",
    }.get(kind, kind)
    when = time.strftime("%m-%d %H:%M:%S", time.localtime(event["time"]))
    screen.say(f"{when}  {said}" + f", by {event['by']}" * bool(event["by"]))
    texts = [] if kind == "commit" and event["passed"] else event["text"].splitlines()[:LOG_LINES]
    for run in event["runs"]:
        texts.append(_where(run))
        if not (run["passed"] and run["job"]):
            texts += [f"| {line}" for line in run["output"].splitlines()[-LOG_LINES:]]
    for line in filter(None, texts):
        screen.say(f"{'':16}{line.expandtabs()}")


def _show_task(task: Shown) -> None:
    screen.say(f"Task     {task['id']}, of {task['stream']}: {task['title']}\nState    {standing(task)}")
    if task["commit"]:
        screen.say(f"Commit   {task['commit']}")
    if task["session"]:
        screen.say(f"Session  {task['session']}")
    screen.say(f"Used     {task['tokens']:,} tokens, {format_duration(task['seconds'])}")
    if account := task["account"]:
        screen.say(f"Ledger   entry {account['seq']}")
        for role in account["roles"]:
            screen.say(f"Role     {role['role']}: {_where(role)}")
        for gate in account["gates"]:
            how = (
                f"approved by {gate['approver']}"
                if "approver" in gate
                else "; ".join(map(_where, gate["runs"]))
            )
            screen.say(f"Gate     {gate['gate']}: {how}")
    screen.say(f"\n{task['text'].expandtabs()}\n")
    for event in task["history"]:
        _show_event(event)


@click.command()
@target_name
@json_flag
def show(target: str | None, as_json: bool) -> None:
    """Show a stream's tasks, or one task's history. A commit's id names its task too.

    \b
      moorage stream show
      moorage stream show 3
      moorage stream show 9f3c2ab
    """
    api = connect()
    task = is_task(api, target)
    shown = api.get(path_of("tasks", target) if task else path_of("streams", chosen(api, target)["name"]))
    if as_json:
        screen.json([shown])
    elif task:
        _show_task(shown)
    else:
        _show_stream(shown)


def await_tasks(api: Api, name: str, numbers: Collection[int] | None, *, as_json: bool) -> int:
    """With no `numbers`, for all that are open."""
    path, told = path_of("streams", name), dict[int, str]()
    stream = api.get(path, ended=0)
    numbers = [task["id"] for task in stream["tasks"]] if numbers is None else numbers
    tasks: dict[int, Any] = {}
    while True:
        open_ = {task["id"]: task for task in stream["tasks"]}
        for number in numbers:
            if number in open_ or tasks.get(number, {}).get("state") not in ("landed", "rejected"):
                tasks[number] = open_.get(number) or api.get(path_of("tasks", number))
            if told.get(number) != (now := standing(tasks[number])):
                screen.note(f"task {number} {now}")
                told[number] = now
        if not stream["busy"] or all(task["state"] in _AT_REST for task in tasks.values()):
            break
        stream = api.poll(path, ended=0, wait_ms=LOOK_MILLISECONDS)
    screen.json(tasks.values() if as_json else [])
    states = {task["state"] for task in tasks.values()}
    if "needs_approval" in states:
        screen.note("see a task with `moorage stream diff TASK`; then `approve` or `reject` it")
    elif "landed" in states and not (
        stream["remote"] or stream["commit"] in (stream["fetched"], stream["pulled"])
    ):
        screen.note("`moorage stream pull` brings the work home")
    return 0 if states <= {"landed", "needs_approval", "in_line"} and not stream["hold"] else 1


@click.command()
@target_name
@json_flag
def wait(target: str | None, as_json: bool) -> int:
    """Follow tasks until each has ended or waits for a person. It exits 1 if one needs help.

    \b
      moorage stream wait
    """
    api = connect()
    if not is_task(api, target):
        return await_tasks(api, chosen(api, target)["name"], None, as_json=as_json)
    task = api.get(path_of("tasks", target))
    return await_tasks(api, task["stream"], [task["id"]], as_json=as_json)


@click.command()
@click.argument("task")
@click.option("--stat", is_flag=True, help="List the files, with their counts of lines.")
@json_flag
def diff(task: str, stat: bool, as_json: bool) -> None:
    """Show what a task's commit changes.

    \b
      moorage stream diff 3
    """
    found = connect().get(path_of("tasks", task, "/diff"))
    if as_json:
        return screen.json([found])
    screen.note(f"commit {found['commit'][:12]}")
    if stat:
        return show_counts(found)
    text = "\t".join(map(printable, found["patch"].split("\t"))) if system.is_terminal(1) else found["patch"]
    screen.write("stdout", text.encode())
    if found["truncated"]:
        screen.note(f"that is only its start; `moorage stream pull {task}` brings the whole commit")
