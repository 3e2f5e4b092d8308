"""A project's moorage.toml on this machine, and which of its grants the user has accepted.

A cloned repository may be hostile, so what was accepted is noted in the home, for the file at that path.
"""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Any

from moorage.model.errors import MoorageError, UsageError
from moorage.model.projects import FILE_BYTES, Project, Table, grants_in, parse_project, roles_of
from moorage.runtime.files import write_whole

FORMAT = 1


def read_project(file: str) -> tuple[Project, str]:
    """With its text."""
    with open(file, "rb") as stream:
        try:
            text = stream.read(4 * FILE_BYTES + 4).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8, as TOML must be; save it as that") from None
    return parse_project(text, file), text


def _lines(where: str, grants: Table) -> list[str]:
    """One for each member of a list, so that taking one away asks nothing anew."""
    lines = []
    for key, value in grants.items():
        members = [f"{name}={each}" for name, each in value.items()] if isinstance(value, dict) else value
        for each in members if isinstance(members, list | tuple) else [members]:
            lines.append(f"{where}.{key}: {json.dumps(each, ensure_ascii=False)}")
    return lines


def default_grants(project: Project, kind: str) -> list[str]:
    return _lines(f"defaults.{kind}", grants_in(project.defaults.get(kind, {})))


def stream_grants(project: Project) -> list[str]:
    lines = []
    for name, stream in project.streams.items():
        if remote := stream.get("remote"):
            branch = "new branches" if stream.get("pull_request") else stream["branch"]
            lines.append(f"streams.{name}: pushes to {branch} of {remote}, with your login")
        lines += _lines(f"streams.{name}", {"on": stream.get("on", ())})
        for role in roles_of(project, stream):
            table = project.roles[role]
            lines += _lines(f"roles.{role}", grants_in(table) | {"mcp": table.get("mcp", ())})
        for step in filter(project.gates.__contains__, stream["steps"]):
            # They can have it land, and can set its agents to work with the user's logins.
            lines += _lines(f"gates.{step}", {"approvers": project.gates[step].get("approvers", ())})
            for table in (project.gates[step] | own for own in project.gates[step].get("environments", [{}])):
                if grants := grants_in(table):  # What gets them is as much a part of it.
                    lines += _lines(f"gates.{step}", grants | {"command": [list(table["command"])]})
    return list(dict.fromkeys(lines))


class Acceptance:
    def __init__(self, home: Path, file: str) -> None:
        self._file = os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))
        self._note = home / "accepted" / sha256(os.fsencode(self._file)).hexdigest()[:32]

    def _accepted(self) -> list[str]:
        try:
            note: dict[str, Any] = json.loads(self._note.read_bytes())
        except FileNotFoundError:
            return []
        if note["format"] > FORMAT:
            raise MoorageError(f"{self._note} was written by a newer Moorage; upgrade this one")
        return list(note["grants"])

    def lacking(self, grants: list[str]) -> list[str]:
        accepted = set(self._accepted()) if grants else ()
        return [each for each in grants if each not in accepted]

    def accept(self, grants: list[str]) -> None:
        self._note.parent.mkdir(exist_ok=True)
        note = {"format": FORMAT, "file": self._file, "grants": sorted({*self._accepted(), *grants})}
        write_whole(self._note, json.dumps(note).encode())

    def forget(self) -> None:
        self._note.unlink(missing_ok=True)
