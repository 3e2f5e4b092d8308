"""The commands that declare a stream and give it work."""

import json
import os
import re
import sys
from typing import Any

import click

from moorage.cli.defaults import FILE
from moorage.cli.flags import connect, json_flag
from moorage.cli.projects import file_flag, project_file, settle, yes_flag
from moorage.cli.session_life import read_prompt
from moorage.cli.stream_views import await_tasks, chosen, steps_of
from moorage.cli.terminal import screen
from moorage.model.errors import MoorageError, UsageError
from moorage.model.streams import OPEN_TASKS
from moorage.web.client import streams
from moorage.web.client.git import Git
from moorage.web.client.plan import current_folder, tool_env
from moorage.web.client.projects import read_project, stream_grants
from moorage.web.client.sessions import new_key
from moorage.web.client.workspaces import origin_of

_TESTS = {
    "Cargo.toml": ("cargo test", "@crates", []),
    "go.mod": ("go test ./...", "@go", []),
    "package.json": ("npm install && npm test", "@npm", ["package.json", ".npmrc"]),
    "pom.xml": ("mvn -B test", "@maven", ["pom.xml"]),
    "pyproject.toml": ("python3 -m pytest", "", ["**/conftest.py"]),
    "Makefile": ("make test", "", ["*[Mm]akefile"]),
}
"""By the file that suggests it: the command, the registry that it needs, and the files that define it."""

_TEMPLATE = """\
[roles.build]
agent = {agent}
instructions = "Do the task, with tests for what you change. Run the tests before you finish."
{net}
[roles.review]
agent = {agent}
instructions = "Reject it if it is wrong, incomplete or untested, or if it weakens a test."

[gates.tests]
command = {command}
timeout = "30m"
protect = {protect}  # the files that no task may change
{net}
[gates.review]
role = "review"

[gates.approval]
approval = true

[streams.{name}]
steps = ["build", "tests", "review", "approval"]
branch = {branch}
# remote = "https://github.com/OWNER/NAME"  # to land there; without it, `moorage stream pull` brings the work
# pull_request = true
# token_budget = "20M"
"""


@click.command()
@click.option("--agent", metavar="NAME", default="claude", help="For both roles. The default is claude.")
@click.option("--test", metavar="CMD", help="The command of the test gate. The default is a guess.")
def init(agent: str, test: str | None) -> None:
    """Write a moorage.toml with a stream: build, tests, review and your approval.

    \b
      moorage stream init --agent codex --test 'make check'
    """
    folder = current_folder()
    if not os.path.lexists(".git"):
        raise UsageError("run this at the top of a git repository")
    start = "format = 1\n"
    if os.path.lexists(FILE):
        project, start = read_project(FILE)
        if project.roles or project.gates or project.streams:
            raise MoorageError(f"{FILE} declares roles, gates or streams already; edit it")
    guess = next((found for sign, found in _TESTS.items() if os.path.exists(sign)), None)
    command, preset, protect = (test, "", []) if test else guess or ("make test", "", [])
    name = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9_]+", "-", os.path.basename(folder).lower()))[:40]
    branch = Git(folder).attempt("symbolic-ref", "-q", "--short", "HEAD") or "main"
    values = {"agent": agent, "command": command, "branch": branch, "protect": protect}
    text = _TEMPLATE.format(
        name=name.rstrip("-") or "main",
        net=f'allow_net = ["{preset}"]\n' if preset else '# allow_net = ["@pypi"]\n',
        **{key: json.dumps(value, ensure_ascii=False) for key, value in values.items()},
    )
    text = text if protect else text.replace("protect = []", '# protect = ["*[Mm]akefile"]')
    with open(FILE, "a", encoding="utf-8", errors="replace", newline="") as file:
        file.write(("" if file.tell() else start) + "\n" * (2 - start.endswith("\n")) + text)
    screen.note(
        f"wrote {FILE}, whose test gate runs `{command}`; look it over, and run `moorage stream apply`"
    )


@click.command()
@file_flag
@yes_flag
@click.option("--replace", is_flag=True, help="Even a stream of yours that was applied from another folder.")
@click.option("--dry-run", is_flag=True, help="Only check the file, and that you have all that it needs.")
@json_flag
def apply(file: str | None, yes: bool, replace: bool, dry_run: bool, as_json: bool) -> None:
    """Make the streams of moorage.toml, or bring them up to date. Only what you apply counts.

    \b
      moorage stream apply
    """
    api, file = connect(), project_file(file)
    (project, text), folder = read_project(file), os.path.dirname(file)
    local = {name: each["branch"] for name, each in project.streams.items() if "remote" not in each}
    for name, branch in local.items():
        try:
            streams.branch_commit(folder, branch)
        except UsageError as error:
            raise UsageError(f"{file}: `streams.{name}.branch`: {error}") from None
    git = Git(folder)
    definition = {
        "text": text,
        "file": file,
        "default_env": api.home.settings().default_env,
        "tool_env": tool_env(api, None, folder),
        "author": os.environ.get("GIT_AUTHOR_NAME") or git.attempt("config", "user.name") or "",
        "email": os.environ.get("GIT_AUTHOR_EMAIL") or git.attempt("config", "user.email") or "",
    }
    request = {"definition": definition, "origin": origin_of(folder), "replace": replace}
    known = {each["name"]: each for each in api.post("/streams", request, dry_run=1)["streams"]}
    if dry_run:
        return screen.note(f"{file} can be applied")
    settle(api.home, file, stream_grants(project), yes=yes)
    sources = {
        name: source
        for name, branch in local.items()
        if (source := streams.send_branch(api, folder, branch, known.get(name), screen.uploading))
    }
    applied = api.post("/streams", request | {"sources": sources})["streams"]
    if as_json:
        return screen.json(applied)
    for each in applied:
        screen.say(f"{each['name']}: {steps_of(each)}")
    if not known:
        screen.note("give it a task with `moorage stream add TEXT`")


def _texts(words: list[str], each_line: str | None) -> list[str]:
    if each_line is None:
        return [read_prompt(words.pop()) if words[-1] == "-" else words.pop()]
    from moorage.web.client.items import read_items

    others: dict[str, Any] = {"lists": [], "null": False, "csv": None, "jsonl": None, "number_range": None}
    items = read_items(each_line=each_line, named=(), stdin=sys.stdin.buffer, limit=OPEN_TASKS, **others)
    return [text for text in map(str, items.values) if text.strip()]


@click.command()
@click.argument("words", nargs=-1, metavar="[STREAM] TEXT")
@click.option("--each-line", metavar="FILE", help="In place of TEXT: a task for each line. - is stdin.")
@click.option("--wait", is_flag=True, help="Follow them until each has landed or waits for a person.")
@json_flag
def add(words: tuple[str, ...], each_line: str | None, wait: bool, as_json: bool) -> int:
    """Add a task, and print its number. A TEXT of - is read from stdin.

    \b
      moorage stream add 'Fix the flaky test'
      moorage stream add docs --each-line todo.txt
    """
    rest = list(words)
    if len(rest) - (each_line is None) not in (0, 1):
        raise UsageError("give the task's text as one argument, in quotes, or give --each-line")
    if not (texts := _texts(rest, each_line)):
        screen.note("there are no lines, so no task was added")
        return 0
    api = connect()
    stream = chosen(api, rest[0] if rest else None)
    if not rest and texts == [stream["name"]]:
        raise UsageError(f"{stream['name']} is the stream's name; give the task's text after it")
    request: dict[str, Any] = {"key": new_key(), "texts": texts}
    if not stream["remote"] and (folder := streams.folder_of(api, stream)):
        request["source"] = streams.send_branch(api, folder, stream["branch"], stream, screen.uploading)
    numbers = api.post(streams.path_of("streams", stream["name"], "/tasks"), request)["tasks"]
    if wait:
        return await_tasks(api, stream["name"], numbers, as_json=as_json)
    if as_json:
        screen.json({"id": number, "stream": stream["name"]} for number in numbers)
    else:
        screen.say("\n".join(map(str, numbers)))
    if stream["hold"]:
        screen.note(f"the stream waits: {stream['hold']}")
    return 0
