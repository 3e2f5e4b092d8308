"""A real fleet for sessions: the node `sloop`, the double agent, and a git server that the node shares."""

import json
import secrets
import sqlite3
from contextlib import ExitStack, closing

from playwright.sync_api import expect

from tests.agents.doubles import add_double
from tests.browser.harbour import Harbour
from tests.browser.tabs import sign_in_link
from tests.commands import eventually
from tests.fleets import Relay
from tests.sessions.forge import Forge
from tests.visitors import Entrance

PROJECT = {
    "README.md": "# Tides\n\nThe height of the water, hour by hour.\n",
    "pyproject.toml": '[project]\nname = "tides"\n',
    "tides/heights.py": """\
import math

PERIOD_HOURS = 12


def height(hours, mean, amplitude):
    # In metres above the chart's datum.
    return mean + amplitude * math.cos(2 * math.pi * hours / PERIOD_HOURS)
""",
}


def says(markdown):
    """A step of the double, for text of several lines."""
    return update("agent_message_chunk", content={"type": "text", "text": markdown})


def calls(call, title, output="", status="completed", kind="execute", paths=()):
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    locations = [{"path": path} for path in paths]
    return update(
        "tool_call",
        toolCallId=call,
        title=title,
        kind=kind,
        status=status,
        content=content,
        locations=locations,
    )


def update(kind, /, **fields):
    return "update " + json.dumps({"sessionUpdate": kind, **fields})


class Berth:
    """One session, by the API."""

    def __init__(self, owner, *steps, agent="double", title="", **charter):
        key, self._owner = secrets.token_hex(16), owner
        asked = {
            "key": key,
            "charter": {"agent": agent, **charter},
            "prompt": "\n".join(steps),
            "title": title,
        }
        self.id = owner.api("/sessions", asked)["id"]
        self.page = f"/sessions/{self.id}"

    def api(self, path="", body=None):
        return self._owner.api(self.page + path, body)

    def prompt(self, *steps):
        self.api("/prompts", {"key": secrets.token_hex(16), "text": "\n".join(steps)})

    def sh(self, script):
        ran = self.api("/exec", {"argv": ["sh", "-c", script]})
        assert ran["exit_code"] == 0, ran
        return ran["stdout"]

    def reach(self, state):
        eventually(lambda: self.api()["state"] == state, 60)
        return self


class Marina(Harbour):
    def __init__(self, folder, browser):
        super().__init__(folder, browser)
        self._stack, self.forge = ExitStack(), Forge(folder / "forge")
        self._stack.enter_context(self.forge.serving())
        self.repository, _ = self.forge.add("public/tides", PROJECT)
        self.moor("sloop", "--share-net", self.forge.address)
        add_double(self.cli)
        self.entrance, self._relays = Entrance(self.cli), []
        self.entrance.owner.url = self.entrance.url

    def session(self, *steps, **options):
        return Berth(self.entrance.owner, *steps, **options)

    def shown(self, page):
        """The session whose page that is."""
        return self.entrance.owner.api(f"/sessions/{page.locator('#session').get_attribute('data-id')}")

    def berth(self, page):
        """The same, to act on."""
        found = Berth.__new__(Berth)
        found.id, found._owner = self.shown(page)["id"], self.entrance.owner
        found.page = f"/sessions/{found.id}"
        return found

    def recall_refusal(self, session, target):
        """Writes into the record what a seat would report, for a test may ask for no host but loopback."""
        body = json.dumps({"target": target, "text": f"{target} is not granted: add --allow-net {target}."})
        with closing(sqlite3.connect(self.cli.home / "coordinator/record.sqlite", timeout=30)) as db, db:
            counted = (
                "UPDATE sessions SET entries = entries + 1 WHERE id = ? RETURNING number, entries, active"
            )
            (place,) = db.execute(counted, (session.id,)).fetchall()
            db.execute("INSERT INTO transcript VALUES (?, ?, ?, 'host_refused', ?)", (*place, body))

    def through_relay(self, page):
        """Signs the tab in by way of a relay that a test can cut. Returns that, and the console's origin."""
        port = self.home_page.rpartition(":")[2]
        self._relays.append(relay := Relay(int(port)))
        home = f"{self.home_page.removesuffix(port)}{relay.address.rpartition(':')[2]}"
        page.goto(sign_in_link(self.cli).replace(self.home_page, home))
        page.wait_for_url(f"{home}/")
        return relay, home

    def restart(self):
        """After the coordinator was killed. Sessions call the API at the console's port, which stays."""
        self.coordinator.start()
        eventually(lambda: self.cli("status", code=None).returncode == 0)

    def clear(self):
        while self._relays:
            self._relays.pop().close()
        for session in self.entrance.owner.api("/sessions?all_users=1")["sessions"]:
            self.entrance.owner.api(f"/sessions/{session['id']}/remove", {})

    def close(self):
        with self._stack:
            super().close()


def send(page, *steps):
    field = page.get_by_role("textbox", name="Prompt")
    field.fill("\n".join(steps))
    field.press("Enter")
    expect(field).to_have_value("")


def is_in(page, state):
    expect(page.locator("#state")).to_have_text(state)


def screen(page):
    """The terminal's, once it is connected."""
    expect(page.locator("#link-state")).to_have_text("Connected")
    return page.locator(".xterm-rows")


def run(page, command):
    page.locator(".xterm-helper-textarea").focus()
    page.keyboard.insert_text(command)
    page.keyboard.press("Enter")
