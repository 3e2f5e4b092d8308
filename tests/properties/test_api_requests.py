"""Sound requests to a real coordinator, each with one value made odd. The places come from the API's own
description, so a new field or operation is tried with no change here.

An error that nobody expected in a turn of the scheduler drops every node's link, so one user's slip would be
the whole fleet's outage.
"""

import json
import re
import secrets
from collections import Counter
from contextlib import closing
from urllib.parse import quote, urlencode

import pytest

from tests.agents.doubles import add_double
from tests.commands import Moorage
from tests.fleets import Fleet
from tests.modules.folders import write_module
from tests.sessions.repositories import repository
from tests.streams.works import FILES, Works
from tests.visitors import Entrance
from tests.web.described import Described

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

TEXTS = "", "\0", "\ud800", "\udcff", "²", "../'\"%", "9" * 5000
ADDRESS_TEXTS = "\0", "²'%", "9" * 30
SHARES = 8
ODD = {
    "string": TEXTS,
    "integer": (-1, 0, 1 << 62, 1 << 63, -(1 << 64), 10**400),
    "number": (-1, 0, 1e-300, 1e18, 1e308, -1e308),
    "boolean": (True,),
    None: (None, 5, "\ud800", [[{}]], {"title": [1]}, float("nan"), 10**400),
}
LEFT_OUT = {"add_pool", "exec_in_session", "push_session", "commit_in_session", "take_snapshot"}
"""The first needs Slurm, and the others wait for a seat."""
SHOWN_AT = {
    "submit": ("/batches/{}", "/jobs/{}.1", "/submit?again={}"),
    "create_session": ("/sessions/{}", "/sessions/{}/details"),
}
LISTS = "/", "/batches", "/sessions", "/streams", "/modules", "/nodes", "/ledger", "/settings/images"


def places(schema, components):
    """Each odd value that the schema could hold, as a path and what to put there."""
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        for each in schema["anyOf"]:
            yield from places(each, components)
    elif "properties" in schema:
        for name, each in schema["properties"].items():
            yield from (((name, *path), value) for path, value in places(each, components))
    elif schema.get("type") == "array":
        for at, each in enumerate(schema.get("prefixItems") or [schema.get("items", {})]):
            yield from (((at, *path), value) for path, value in places(each, components))
    elif schema.get("type") == "object":
        inner = list(places(schema.get("additionalProperties", {}), components))
        yield from (((text, *inner[0][0]), inner[0][1]) for text in TEXTS)
        yield from ((("title", *path), value) for path, value in inner)
    elif "enum" in schema:
        yield from (((), value) for value in schema["enum"])
    else:
        yield from (((), value) for value in ODD.get(schema.get("type"), ()))


def changed(sound, path, value):
    if not path:
        return value
    first, *rest = path
    if isinstance(first, int):
        made = list(sound or ())
        made += [None] * (first + 1 - len(made))
        made[first] = changed(made[first], rest, value)
        return made
    made = dict(sound) if isinstance(sound, dict) else {}
    return made | {first: changed(made.get(first), rest, value)}


class Scene:
    """One of each thing that a request can name. The node is drained, so that nothing runs."""

    def __init__(self, fleet):
        self.fleet, self.api, cli = fleet, Described(fleet.cli.home), fleet.cli
        self.browser, self.statuses = Entrance(cli).as_owner(), Counter()
        cli("module", "install", write_module(cli.cwd, "tally", "[parameters.title]\ndefault = 1"))
        self.module = self.api("show_module", "tally", wait_ms=30_000)["hash"]
        cli("nodes", "drain", "oak")
        cli("user", "add", "eve")
        cli("secret", "set", "KEY", input="value")
        add_double(cli)
        works = Works(Moorage(cli.home, repository(cli.cwd / "stream", FILES), None)).apply()
        self.stream, self.task, self.text = works.name, works.add("say it"), works.cli.read("moorage.toml")
        self.digest = self.api("store_file", body=b"hello")["digest"]
        self.api("import_image", "container", "tools", body={"files": {"root.tar": self.digest}})
        self.batch = self.ended_batch()
        self.session = self.api("create_session", body=self.bodies()["create_session"][0])["id"]

    def bodies(self):
        key, file = {"key": secrets.token_hex(16)}, ["a", "file", self.digest, 5, 0o644]
        spec = {"command": ["true"], "setup": {"command": "true"}}
        batch = key | {"total": 1, "first": 1, "items": ["a"], "jobs": [{"files": [file]}], "spec": spec}
        build = {"kind": "container", "name": "made"}
        return {
            "submit": [batch, batch | {"spec": {"command": ["tally"], "module": {"name": "tally"}}}],
            "check_batch": [spec, {"command": ["tally"], "module": {"name": "tally"}}],
            "renew_inputs": [[{"index": 1, "files": [file]}]],
            "retry": [{"round": 1}],
            "read_blobs": [[[self.digest, 0]]],
            "create_session": [key | {"charter": {"agent": "double", "spec": {"command": ["session"]}}}],
            "prompt_session": [key | {"text": "say it"}],
            "fork_session": [key | {"snapshot": "none"}],
            "add_user": [{"name": "eve"}],
            "create_token": [{"name": secrets.token_hex(4)}],
            "add_agent": [{"declaration": ""}],
            "set_login": [{"value": "key"}],
            "add_mcp_server": [{"name": "tool", "command": "true"}],
            "import_image": [{"files": {"root.tar": self.digest}}],
            "check_build": [build],
            "start_build": [key | {"build": build}],
            "install_module": [{"tree": self.module}],
            "apply_streams": [{"definition": {"text": self.text}, "replace": True}],
            "add_tasks": [key | {"texts": ["say it"]}],
            "approve_task": [{"commit": "a" * 40}],
            "reject_task": [{"message": "again"}],
        }

    def ended_batch(self):
        batch = self.api("submit", body=self.bodies()["submit"][0])["id"]
        return self.api("cancel", batch)["id"]

    def words(self, path):
        """For the names in a path."""
        named = {"sessions": self.session, "streams": self.stream, "tasks": self.task, "modules": "tally"}
        named |= {"users": "eve", "secrets": "KEY", "nodes": "oak", "agents": "claude", "logins": "github"}
        first = path.split("/")[1]
        named |= {"batches": self.batch, "jobs": self.batch}
        own = (
            self.ended_batch()
            if path.endswith("/retry") and first == "batches"
            else named.get(first, "tools")
        )
        others = {"kind": "container", "number": 1, "version": 1, "key": secrets.token_hex(16)}
        return {name: str(others.get(name, own)) for name in re.findall(r"{(\w+)}", path)}

    def send(self, name, words=None, query=None, body=None):
        """Returns what is wrong, if anything."""
        method, path, _ = self.api.operations[name]
        words = self.words(path) | (words or {}) if "{" in path else {}
        target = path.format_map(
            {key: quote(each, "", errors="surrogatepass") for key, each in words.items()}
        )
        query = urlencode({"wait_ms": 0} | (query or {}), errors="surrogatepass")
        data = json.dumps(body) if method == "POST" else None
        status, _, answer = self.api.fetch(method, f"/api/v1{target}?{query}", data)
        self.statuses[name, status] += 1
        if status >= 500:
            return answer[:200]
        made = json.loads(answer).get("id") if status == 200 and name in SHOWN_AT else None
        broken = [page for page in SHOWN_AT.get(name, ()) if made and self.fails(page.format(made))]
        if made and name == "create_session" and made != self.session:
            self.api("remove_session", made)
        elif made and name == "submit":
            self.api("cancel", made)
        return broken

    def fails(self, page):
        return self.browser.get(page).status >= 500


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    (folder / "project").mkdir()
    with closing(Fleet(folder, folder / "project", "--with-node", "--name", "oak", "--cpus", 2)) as fleet:
        yield Scene(fleet)


def in_bodies(scene):
    components = scene.api.description["components"]["schemas"]
    for name, (_, _, described) in scene.api.operations.items():
        takes = described.get("requestBody", {}).get("content", {}).get("application/json")
        for path, value in places(takes["schema"], components) if takes else ():
            for sound in scene.bodies().get(name, [None]):
                yield name, (path, value), {"body": changed(sound, path, value)}


def in_addresses(scene):
    for name, (_, _, described) in scene.api.operations.items():
        for each in described["parameters"] if described["tags"] != ["workspaces"] else ():
            for value in ADDRESS_TEXTS if each["name"] != "wait_ms" else ():
                odd = {"words" if each["in"] == "path" else "query": {each["name"]: value}}
                yield name, odd, odd | {"body": scene.bodies().get(name, [{}])[0]}


@pytest.mark.parametrize("share", range(SHARES))
def test_no_odd_value_fails_the_coordinator_or_a_page(scene, share):
    cases = [case for case in (*in_bodies(scene), *in_addresses(scene)) if case[0] not in LEFT_OUT]
    faults = [
        ascii((name, odd, fault))[:300]
        for name, odd, request in cases[share::SHARES]
        if (fault := scene.send(name, **request))
    ]
    assert faults == [] and not any(map(scene.fails, LISTS))
    assert all(scene.statuses[name, 200] for name in ("submit", "retry", "create_session", "amend_session"))
