"""The commands that bring a session's work out."""

import codecs
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

import click

from moorage.cli.flags import connect, json_flag, together
from moorage.cli.session_life import session_id
from moorage.cli.terminal import one_line, plural, printable, screen
from moorage.model.errors import UsageError
from moorage.model.remotes import check_branch, plain_remote
from moorage.runtime import paths, system
from moorage.web.client.api import Api
from moorage.web.client.sessions import session_path

LISTED = 200

commit_flags = together(
    click.option("--commit", metavar="MESSAGE", help="First commit any work that is in no commit."),
    click.option("--repo", metavar="FOLDER", default="", help="Which repository, if it has several."),
)


@click.command()
@session_id
@click.option("--stat", is_flag=True, help="List the files, with their counts of lines.")
@json_flag
def diff(session: str, stat: bool, as_json: bool) -> None:
    """Show all that has changed since the session began, committed or not.

    \b
      moorage session diff 3fa8
      moorage session diff 3fa8 | git apply
    """
    api = connect()
    found = api.get(session_path(session, "/diff"), **({} if as_json and not stat else {"patch_bytes": 0}))
    for note in found["notes"]:
        screen.note(note)
    if as_json:
        screen.json([found])
    elif stat:
        show_counts(found)
    elif found["total"] and system.is_terminal(1):
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        for data in api.stream(session_path(session, "/patch?binary=0")):
            screen.write("stdout", "\t".join(map(printable, decoder.decode(data).split("\t"))).encode())
    elif found["total"]:
        for data in api.stream(session_path(session, "/patch")):
            screen.write("stdout", data)


def show_counts(found: dict[str, Any]) -> None:
    for file in found["files"]:
        counts = "binary" if file["added"] is None else f"+{file['added']:,} -{file['removed']:,}"
        name = " -> ".join(filter(None, [file["old_path"], file["path"]]))
        screen.say(f"{file['status']:<9}{counts:>14}  {one_line(name, 10_000)}")
    unlisted = found["total"] - len(found["files"])
    screen.say(
        f"{plural(found['total'], 'file')} changed" + (f", {unlisted:,} not listed" if unlisted else "")
    )


@click.command()
@session_id
@click.option("--to", metavar="DIR", help="The default is where --dir was.")
@click.option("--afresh", is_flag=True, help="Merge as if nothing had been pulled there before.")
@click.option("--branch", metavar="NAME", help="Change no file, and make a local branch of its commits.")
@commit_flags
@json_flag
def pull(session: str, **flags: Any) -> int:
    """Bring the work home, and merge it with your own changes. If any file conflicts, none is changed.

    \b
      moorage session pull 3fa8
      moorage session pull 3fa8 --to ../review
    """
    from moorage.web.client import pulling
    from moorage.web.client.receipts import open_receipts
    from moorage.web.client.workspaces import own_folder

    if flags["branch"] is None and (flags["commit"] is not None or flags["repo"]):
        raise UsageError("--commit and --repo go with --branch")
    api = connect()
    shown = api.get(session_path(session))
    if flags["to"] == "":
        raise UsageError("--to is empty; give a folder")
    if not (to := flags["to"] or own_folder(api, shown)):
        raise UsageError("the session was not made from a folder of yours on this machine; give --to DIR")
    folder, home = paths.realpath(to), api.home.path.as_posix()
    pulling.check_destination(folder, home)
    if flags["branch"] is not None:
        return _pull_branch(api, shown, folder, flags)
    with open_receipts(api.home.path, shown["id"], folder) as receipts:
        answer = api.stream(session_path(shown["id"], f"/changes?whole={int(pulling.is_vacant(folder))}"))
        inputs = set(shown["charter"]["workspace"]["input_paths"])
        done = pulling.pull(answer, receipts, folder, home, inputs, afresh=flags["afresh"])
    for note in done.notes:
        screen.note(note)
    if flags["as_json"]:
        screen.json([{"id": shown["id"], "to": folder, **done._asdict()}])
    else:
        for path, deed in done.files.items():
            screen.say(f"{deed:<9}{one_line(path, 10_000)}")
    for label, reasons in ("left out", done.left_out), ("conflict", done.conflicts):
        for path in sorted(reasons)[:LISTED]:
            screen.note(one_line(f"{label}: {path}: {reasons[path]}", 10_000))
        if len(reasons) > LISTED:
            screen.note(f"and {len(reasons) - LISTED:,} more; --json lists all")
    if done.conflicts:
        screen.note(
            "nothing was changed; set your own changes aside, or pull --to an empty folder and compare"
        )
    elif not done.files:
        screen.note(f"there is nothing new for {folder}")
    return 1 if done.conflicts or done.left_out else 0


def _pull_branch(api: Api, shown: dict[str, Any], folder: str, flags: dict[str, Any]) -> int:
    from moorage.web.client.branches import pull_branch

    path, name = session_path(shown["id"], "/commits"), flags["branch"]
    check_branch(name)
    if flags["commit"] is not None:
        api.post(path, {"message": flags["commit"], "repo": flags["repo"]})

    def fetch(known: Sequence[str]) -> Iterable[bytes]:
        return api.stream(f"{path}?{urlencode({'repo': flags['repo'], 'known': ','.join(known)})}")

    head = pull_branch(folder, name, (shown["charter"]["workspace"]["folder"] or {}).get("commit", ""), fetch)
    if head.uncommitted:
        screen.note(f"in the session, {head.uncommitted}; --commit MESSAGE brings that too")
    if flags["as_json"]:
        screen.json([{"id": shown["id"], "to": folder, "branch": name, "commit": head.commit}])
    else:
        screen.say(f"{name} is at {head.commit[:12]} in {folder}")
    return 0


@click.command()
@session_id
@click.option("--branch", metavar="NAME", required=True, help="The branch on the server.")
@commit_flags
@click.option("--remote", metavar="URL", default="", help="In place of where the repository came from.")
@click.option("--force", is_flag=True, help="Even if the branch loses commits by it.")
@click.option("--allow-default-branch", is_flag=True, help="Even if it is the repository's default branch.")
@click.option("--pr", is_flag=True, help="Open a pull request on GitHub.")
@click.option("--title", metavar="TEXT", help="The pull request's. The default is the session's.")
@click.option("--body", metavar="TEXT", help="The pull request's description.")
@click.option("--base", metavar="BRANCH", help="What it is to be merged into, if not the default branch.")
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@json_flag
def push(session: str, pr: bool, as_json: bool, **flags: Any) -> None:
    """Push the session's commits to one branch, with your login. The agent itself can push nothing.

    \b
      moorage session push 3fa8 --branch fix-flaky-test --commit 'Fix the flaky test' --pr
    """
    request = {name: value for name in ("title", "body", "base", "draft") if (value := flags.pop(name))}
    if request and not pr:
        raise UsageError(f"--{min(request)} goes with --pr")
    if flags["commit"] == "":
        raise UsageError("--commit needs a message")
    if flags["remote"]:
        flags["remote"] = plain_remote(flags["remote"])  # A password in it goes no further.
    order = flags | {"commit": flags["commit"] or "", "pull_request": request if pr else None}
    pushed = connect().post(session_path(session, "/push"), order)
    if as_json:
        return screen.json([pushed])
    screen.note(f"{pushed['branch']} of {pushed['remote']} is at {pushed['commit'][:12]}")
    if pushed["pull_request"]:
        screen.say(pushed["pull_request"])
