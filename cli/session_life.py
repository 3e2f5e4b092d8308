"""The commands that follow and steer a session."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from moorage.cli.flags import TIME, connect, json_flag, parsed, together
from moorage.cli.terminal import ago, one_line, screen
from moorage.cli.transcripts import Narrator
from moorage.model.errors import UsageError
from moorage.model.units import format_duration, parse_count
from moorage.web.client.api import Api
from moorage.web.client.sessions import new_key, pages, session_path

PROMPT_BYTES = 1 << 20
"""More than any prompt may be, so that the coordinator names the limit."""
OBSTACLE_MILLISECONDS = 1000

session_id = click.argument("session", metavar="ID")
allowance_flags = together(
    click.option("--idle-stop", type=TIME, help="Stop after so long unused. The default is 30m; 0 is never."),
    click.option("--token-budget", type=parsed("n", parse_count), help="For all its turns, such as 2M."),
    click.option("--time-budget", type=TIME, help="How long its turns may take together."),
)


def allowance_of(flags: dict[str, Any]) -> dict[str, Any]:
    names = {
        "idle_stop": "idle_seconds",
        "token_budget": "token_budget",
        "time_budget": "time_budget_seconds",
    }
    return {field: flags[flag] for flag, field in names.items() if flags[flag] is not None}


def read_prompt(text: str) -> str:
    if text == "-":
        try:
            text = sys.stdin.buffer.read(PROMPT_BYTES).decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise UsageError("the prompt on stdin is not UTF-8, or is far too long") from None
    if not text.strip():
        raise UsageError("the prompt is empty")
    return text


def await_ready(api: Api, session: str, after: int) -> tuple[dict[str, Any], int]:
    """Show its preparation. Returns the session, and the last entry that was shown."""
    narrator, path, state, told = Narrator(session), session_path(session), "waiting", ""
    while True:
        page = api.poll(f"{path}/transcript", after=after, state=state, wait_ms=OBSTACLE_MILLISECONDS)
        for entry in page["entries"]:
            if entry["kind"] == "prompted":
                page["more"] = False
                break
            narrator.tell(entry)
            after = entry["seq"]
        stalled, state = state == page["session"]["state"] and not page["entries"], page["session"]["state"]
        if state not in ("waiting", "preparing", "stopping") and not page["more"]:
            narrator.end_line()
            return api.get(path), after
        if stalled and (obstacle := api.get(path)["obstacle"]) not in ("", told):
            screen.note(f"the session waits: {(told := obstacle)}")


def came_up(shown: dict[str, Any]) -> bool:
    """Whether what `await_ready` waited for went well."""
    if shown["state"] == "stopped":
        from moorage.model.sessions import IDLE  # It is slow to load, and seldom needed.

        return not shown["trouble"] and bool(shown["detail"].startswith(IDLE))
    return not shown["trouble"] and shown["state"] != "failed"


def _turn_entries(api: Api, session: str, prompt: int, after: int) -> Iterator[dict[str, Any]]:
    """Up to the end of that turn. One that was called off before it began may have ended before `after`."""
    shown = api.get(session_path(session))
    if shown["obstacle"]:
        screen.note(f"the session waits: {shown['obstacle']}")
    over = all(turn["prompt"] != prompt for turn in shown["turns"])
    for page in pages(api, session, after):
        for entry in page["entries"]:
            yield entry
            if entry["kind"] == "turn_ended" and entry["prompt"] == prompt:
                return
        if over and not page["more"]:
            yield shown["last_turn"] | {"kind": "told", "seconds": 0}
            return


def await_turn(api: Api, session: str, prompt: int, after: int, *, as_json: bool) -> int:
    narrator, answer = Narrator(session, prompts=False), list[str]()
    try:
        for entry in _turn_entries(api, session, prompt, after):
            if not as_json:
                narrator.tell(entry)
            if entry["kind"] in ("prompted", "tool_call"):
                answer.clear()
            elif entry["kind"] == "said":
                answer.append(entry["text"])
    except KeyboardInterrupt:
        narrator.end_line()
        screen.note(f"the turn goes on; `moorage session interrupt {session}` stops it")
        raise
    if as_json:
        turn = {name: entry[name] for name in ("prompt", "reason", "detail", "seconds")}
        screen.json([api.get(session_path(session)) | {"turn": turn | {"answer": "".join(answer)}}])
    return 0 if entry["reason"] == "done" else 1


@click.command("list")
@click.option("--all", "all_users", is_flag=True, help="For admins: every user's.")
@json_flag
def list_(all_users: bool, as_json: bool) -> None:
    """List your sessions, and those shared with you.

    \b
      moorage session list
    """
    api, listed, before = connect(), [], 0
    while before is not None:
        page = api.get("/sessions", all_users=int(all_users), before=before, limit=1000)
        listed += page["sessions"]
        before = page["next"]
    if as_json:
        return screen.json(listed)
    if not listed:
        return screen.note("there are no sessions; `moorage session new` starts one")
    rows = (
        (
            *(each[name] for name in ("id", "state", "user", "agent")),
            each["node"] or "-",
            f"{each['input_tokens'] + each['output_tokens']:,}",
            ago(each["active"]),
            one_line(each["title"], 60),
        )
        for each in listed
    )
    screen.table(("ID", "STATE", "USER", "AGENT", "NODE", "TOKENS", "ACTIVE", "TITLE"), rows)


@click.command()
@session_id
@click.option("--transcript", is_flag=True, help="Print all that was said and done instead.")
@click.option("-f", "--follow", is_flag=True, help="The same, and go on as it grows.")
@json_flag
def show(session: str, transcript: bool, follow: bool, as_json: bool) -> None:
    """Show a session's state, grants and use, or its transcript.

    \b
      moorage session show 3fa8
      moorage session show 3fa8 --follow
    """
    api = connect()
    shown = api.get(session_path(session))
    if transcript or follow:
        narrator = Narrator(shown["id"], as_json=as_json)
        for page in pages(api, shown["id"]):
            for entry in page["entries"]:
                narrator.tell(entry)
            if not (follow or page["more"]):
                return narrator.end_line()
    if as_json:
        return screen.json([shown])
    for name, value in _facts(shown).items():
        if value:
            screen.say(f"{name + ':':<12}{one_line(str(value), 2000)}")


def _facts(shown: dict[str, Any]) -> dict[str, object]:
    charter, last = shown["charter"], shown["last_turn"]
    allowance = charter["allowance"]
    tokens = "{input_tokens:,} in, {output_tokens:,} out, {cached_tokens:,} cached".format_map(shown)
    spent, budget = format_duration(round(shown["seconds"])), allowance["time_budget_seconds"]
    return {
        "Session": shown["id"],
        "Title": shown["title"],
        "State": ": ".join(filter(None, [shown["state"], shown["obstacle"] or shown["detail"]])),
        "Agent": " ".join(filter(None, [shown["agent"], charter["model"]])),
        "User": shown["user"],
        "Readers": " ".join(shown["shared_with"]),
        "Node": shown["node"],
        "Env": shown["seat"] + " (may be emulated)" * charter["spec"]["emulate"],
        "From": shown["origin"].get("dir") or " ".join(each["url"] for each in charter["workspace"]["repos"]),
        "Active": ago(shown["active"]),
        "Network": " ".join(charter["spec"]["net"]) or "none",
        "Desktop": "yes" if charter.get("desktop") else "",
        "MCP": " ".join(charter["mcp"]),
        "Tokens": tokens + (f"; budget {allowance['token_budget']:,}" if allowance["token_budget"] else ""),
        "Worked": spent + (f" of {format_duration(budget)}" if budget else ""),
        "Idle stop": format_duration(allowance["idle_seconds"]) if allowance["idle_seconds"] else "never",
        "Last turn": last and ": ".join(filter(None, [last["reason"], last["detail"]])),
        **{f"Prompt {t['prompt']}": f"{t['state']}: {one_line(t['text'])}" for t in shown["turns"]},
    }


@click.command()
@session_id
@click.argument("text")
@click.option("--wait", is_flag=True, help="Show the turn, and return when it ends.")
@json_flag
def prompt(session: str, text: str, wait: bool, as_json: bool) -> int:
    """Give the agent a prompt; - reads it from stdin. It queues behind a turn that is running.

    \b
      moorage session prompt 3fa8 'Now add a test for it' --wait
    """
    api = connect()
    queued = api.post(session_path(session, "/prompts"), {"key": new_key(), "text": read_prompt(text)})
    if wait:
        return await_turn(api, queued["id"], queued["prompt"], queued["after"], as_json=as_json)
    screen.json([queued] if as_json else [])
    return 0


@click.command()
@session_id
@json_flag
def wait(session: str, as_json: bool) -> int:
    """Wait until its prompts have ended. It exits 0 if the last turn ended as the agent meant it to.

    \b
      moorage session wait 3fa8 && moorage session pull 3fa8
    """
    api = connect()
    shown = api.get(session_path(session))
    if shown["turns"]:
        return await_turn(api, shown["id"], shown["turns"][-1]["prompt"], shown["entries"], as_json=as_json)
    screen.json([shown] if as_json else [])
    if (last := shown["last_turn"]) and last["reason"] != "done":
        screen.note(f"turn {last['prompt']} ended early: {last['detail']}")
        return 1
    return 0


@click.command()
@session_id
@click.option("--all", "everything", is_flag=True, help="Withdraw the queued prompts too.")
def interrupt(session: str, everything: bool) -> None:
    """Interrupt the agent's turn.

    \b
      moorage session interrupt 3fa8
    """
    api = connect()
    shown = api.get(session_path(session))
    if not shown["turns"]:
        return screen.note("no turn is running")
    for turn in reversed(shown["turns"] if everything else shown["turns"][:1]):
        api.post(session_path(shown["id"], f"/prompts/{turn['prompt']}/interrupt"))


@click.command("set")
@session_id
@click.option(
    "--allow-net",
    metavar="HOST[:PORT]",
    multiple=True,
    help="Let it reach this host; also *.example.org, @pypi, or any.",
)
@click.option("--deny-net", metavar="HOST[:PORT]", multiple=True, help="Take a grant back.")
@allowance_flags
@click.option("--title", metavar="TEXT", help="For lists.")
@click.option("--share", metavar="USER", multiple=True, help="Let a user, or everyone, read it.")
@click.option("--unshare", metavar="USER", multiple=True, help="Take that back.")
def set_(session: str, **flags: Any) -> None:
    """Change a session's grants, budgets or readers, with no restart.

    \b
      moorage session set 3fa8 --allow-net @npm --token-budget 5M
    """
    names = "allow_net", "deny_net", "title", "share", "unshare"
    changes = allowance_of(flags) | {name: flags[name] for name in names if flags[name] not in (None, ())}
    if not changes:
        raise UsageError("say what to change; `moorage session set --help` lists the flags")
    connect().post(session_path(session, "/amend"), changes)


@click.command()
@click.argument("sessions", metavar="ID...", nargs=-1, required=True)
def stop(sessions: tuple[str, ...]) -> None:
    """End all its processes. The workspace and the conversation stay.

    \b
      moorage session stop 3fa8
    """
    api = connect()
    for session in sessions:
        api.post(session_path(session, "/stop"))


@click.command()
@session_id
@json_flag
def resume(session: str, as_json: bool) -> int:
    """Start a stopped session again, and retry a --setup that failed.

    \b
      moorage session resume 3fa8
    """
    api = connect()
    resumed = api.post(session_path(session, "/resume"))
    shown, _ = await_ready(api, resumed["id"], resumed["after"])
    screen.json([shown] if as_json else [])
    return 0 if came_up(shown) else 1


@click.command()
@click.argument("sessions", metavar="ID...", nargs=-1, required=True)
def rm(sessions: tuple[str, ...]) -> None:
    """Remove a session for good: its workspace, its transcript and its snapshots.

    \b
      moorage session rm 3fa8
    """
    from moorage.cli.session_ssh import forget_keys
    from moorage.web.client.receipts import forget_pulls

    api = connect()
    for session in sessions:
        removed = api.post(session_path(session, "/remove"))
        forget_pulls(api.home.path, removed["id"])
        forget_keys(api.home.path, removed["id"])
        if node := removed["pending_on"]:
            screen.note(f"the node {node} will remove the workspace when it is next in touch")
