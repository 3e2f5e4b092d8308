"""The protocol client, with the double confined in a real seat behind a real proxy."""

import json
import os
from contextlib import asynccontextmanager, closing

import jsonschema
import pytest
import trio
from attrs import evolve

from moorage.actors.agents import agent as agent_module
from moorage.actors.agents.agent import open_agent
from moorage.actors.agents.casting import cast
from moorage.actors.agents.catalogue import built_in
from moorage.actors.coordinator.record import agents, logins
from moorage.actors.coordinator.record.database import connect
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.seat.place import open_place
from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Command, Exit, Policy, Terms
from moorage.model.agents import McpServer
from moorage.model.transcript import Conversing, Notice, Plan, Said, Task, Thought, ToolCall, Used
from tests.agents.doubles import SOURCE, declaration
from tests.agents.mirror import DOWNLOADS, need_agent
from tests.agents.model import serve_model
from tests.commands import PYTHON
from tests.leftovers import leftovers

SERVERS = (
    McpServer("files", "/bin/cat", ("-",), {"A": "b"}),
    McpServer("far", url="https://mcp.test/", headers={"C": "d"}),
)


def casting_of(text=None, model=None, name="double", chosen=""):
    vault = Vault(os.urandom(32))
    with closing(connect(":memory:", write=True)) as db:
        needs_login = agents.add(
            db, 0, "owner", text or declaration(keyed=bool(model))
        ).declaration.needs_login
        if needs_login:
            logins.put(
                db,
                vault,
                0,
                "owner",
                name,
                logins.Login("key", model.key if model else "k", model.url if model else ""),
            )
        return cast(db, vault, "owner", name, chosen)


class Stage:
    """What a session is to its agent."""

    def __init__(self):
        self.entries, self.conversation, self.news = [], "", trio.Event()
        self.casting = casting_of()

    def emit(self, entry):
        self.entries.append(entry)
        self.conversation = entry.id if isinstance(entry, Conversing) else self.conversation
        self.news.set()

    def answered(self, *answer):
        self.agent.answered(*answer)

    def used(self, route, used):
        pass

    def refused(self, target, text):
        pass

    async def turn(self, text):
        self.entries.clear()
        self.proxy.route(self.casting.routes)
        return await self.agent.turn(self.casting, self.conversation, text)

    async def hear(self, text):
        assert await self.turn(text) == ("done", "")
        return "".join(each.text for each in self.of(Said))

    async def until(self, kind):
        while not self.of(kind):
            self.news = trio.Event()
            await self.news.wait()

    def of(self, kind):
        return [each for each in self.entries if isinstance(each, kind)]

    async def sh(self, script):
        async with self.lodging.spawn(Command(["sh", "-c", script])) as tenant:
            output = b""
            while not isinstance(event := await tenant.receive(), Exit):
                output += event.data
        return output.decode()


@pytest.fixture
def model():
    with serve_model() as served:
        yield served


@asynccontextmanager
async def open_stage(folder, shared=()):
    stage, policy = Stage(), Policy(network=True, workspace="one")
    async with (
        open_backend(folder, private=[]) as backend,
        open_place(backend.open_sandbox, policy, (), shared, None, watcher=stage) as place,
        place.sandbox.lodge(Terms(place.env)) as stage.lodging,
        open_agent(stage.lodging, place.proxy, stage.emit, None, "attempt") as stage.agent,
    ):
        stage.proxy = place.proxy
        yield stage
    assert leftovers(folder) == []


@pytest.fixture
async def stage(tmp_path, model):
    async with open_stage(tmp_path / "seats", [model.address]) as opened:
        yield opened


def running(script):
    return casting_of(f'format = 1\nname = "double"\ncommand = ["sh", "-c", {json.dumps(script)}]')


async def test_a_turn_becomes_entries_and_its_tools_need_no_human(stage):
    assert (
        await stage.hear("think Hm.\nplan Look; Fix\nwrite src/a.txt hello\nrun cat src/a.txt\nsay Done.")
        == "Done."
    )
    calls = list({each.id: evolve(each, id="") for each in stage.of(ToolCall)}.values())
    assert calls == [
        ToolCall("", "Write src/a.txt", "edit", "completed", "", "+hello", ("src/a.txt",)),
        ToolCall("", "cat src/a.txt", "execute", "completed", "cat src/a.txt", "hello\n"),
    ]
    assert stage.entries[1:3] == [Thought("Hm."), Plan((Task("Look", "in_progress"), Task("Fix")))]


async def test_one_process_serves_turn_after_turn_until_its_casting_changes(stage):
    async def process():
        await stage.hear("run echo $PPID ${DOUBLE_MODEL-unset}")
        return stage.of(ToolCall)[-1].output.split()

    first = await process()
    assert await process() == first and first[1] == "unset"
    stage.casting = casting_of(chosen="large")
    assert (await process())[1] == "large"
    assert await stage.sh(f"test -e /proc/{first[0]} || echo gone") == "gone\n"


@pytest.mark.parametrize("quirks", ["", "late-replay"])
async def test_after_a_crash_the_conversation_goes_on_and_is_not_told_again(stage, quirks):
    stage.casting = casting_of(declaration(quirks=quirks))
    assert await stage.turn("crash out of cheese") == (
        "crashed",
        "double exited with code 3. Its stderr ends:\nout of cheese",
    )
    await stage.hear("recall")
    assert stage.entries == [Said("Earlier: crash out of cheese")]


@pytest.mark.parametrize(("quirks", "why"), [("", "no such conversation"), ("forgetful", "no way to")])
async def test_a_conversation_that_cannot_be_taken_up_is_begun_anew_with_a_warning(stage, quirks, why):
    stage.casting, stage.conversation = casting_of(declaration(quirks=quirks)), "lost"
    await stage.hear("say Hello.")
    assert why in stage.of(Notice)[0].text and stage.conversation != "lost"


@pytest.mark.parametrize(
    ("prompt", "reason", "words"),
    [
        ("rubbish", "rubbish", "<html>rubbish</html>"),
        ("flood", "rubbish", "a line of over 16"),
        ("print Loaded cached credentials.\nprint {}\nsay Fine.", "done", ""),
        ("fail no disk", "agent_error", "no disk"),
        ("stop refusal", "declined", "declined"),
        ("stop max_tokens", "agent_error", "its limit"),
        ("run kill -9 $PPID", "crashed", "double e"),
    ],
)
async def test_a_turn_that_goes_wrong_says_how_and_the_next_one_works(stage, prompt, reason, words):
    ending, detail = await stage.turn(prompt)
    assert ending == reason and words in detail
    assert all(each.status == "failed" for each in stage.of(ToolCall)[-1:])
    assert await stage.hear("say Back.") == "Back."


@pytest.mark.parametrize(
    ("script", "reason", "words"),
    [
        ("echo no module >&2; exit 1", "crashed", "exited with code 1. Its stderr ends:\nno module"),
        (
            "echo Press a key >&2; exec sleep 99",
            "crashed",
            "not ready after 0.5 s. Its stderr ends:\nPress a key",
        ),
        ("echo Usage: agent; exit 2", "rubbish", "printed 'Usage: agent'"),
        ("echo Welcome; exec sleep 99", "rubbish", "printed 'Welcome'"),
        (
            """read l; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":7}}'; cat""",
            "agent_error",
            "version 7",
        ),
        ("""yes '{"jsonrpc":"2.0","id":1,"method":"ask"}'""", "rubbish", "does not read the answers"),
    ],
)
async def test_an_agent_that_never_gets_ready_says_how(stage, monkeypatch, script, reason, words):
    if "sleep" in script:
        monkeypatch.setattr(agent_module, "START_SECONDS", 0.5)
    stage.casting = running(script)
    ending, detail = await stage.turn("hello")
    assert ending == reason and words in detail


async def test_a_missing_program_is_no_agent(stage):
    stage.casting = evolve(stage.casting, command=("absent",))
    reason, detail = await stage.turn("hello")
    assert reason == "no_agent" and "absent" in detail


@pytest.mark.parametrize(("step", "survives"), [("wait never", True), ("hang", False)])
async def test_an_interrupt_is_asked_for_and_then_enforced(stage, monkeypatch, sleeper, step, survives):
    async def interrupt():
        await stage.until(Said)
        stage.agent.interrupt()

    if not survives:
        monkeypatch.setattr(agent_module, "INTERRUPT_SECONDS", 0.1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        assert await stage.turn(f"run {sleeper.command} >/dev/null 2>&1 &\nsay Going.\n{step}") == (
            "interrupted",
            "",
        )
    assert stage.agent.is_running == survives == bool(sleeper.processes())


async def test_an_interrupt_does_not_wait_for_a_slow_start(stage):
    async def interrupt():
        await stage.sh("until [ -e begun ]; do sleep 0.01; done")
        stage.agent.interrupt()

    stage.casting = running("touch begun; exec sleep 999")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        with trio.fail_after(30):
            assert await stage.turn("hello") == ("interrupted", "")


async def test_cancelling_a_turn_ends_the_process_and_what_it_started(stage, sleeper):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stage.turn, f"run {sleeper.command} >/dev/null 2>&1 &\nsay Going.\nhang")
        await stage.until(Said)
        nursery.cancel_scope.cancel()
    assert not stage.agent.is_running and not sleeper.processes()


async def test_the_model_gets_the_key_and_the_agents_own_count_is_not_added(stage, model):
    stage.casting = casting_of(model=model)
    await stage.hear("use 7 3\nreport 7 3\nrun env")
    assert model.keys == {model.key} and model.key not in repr(stage.entries) and not stage.of(Used)
    stage.casting = casting_of()
    await stage.hear("report 7 3")
    assert stage.of(Used) == [Used(7, 3)]


@pytest.mark.parametrize("quirks", ["", "retries"])
async def test_a_refused_key_fails_the_turn_whatever_the_agent_makes_of_it(stage, model, quirks):
    stage.casting = casting_of(declaration(keyed=True, quirks=quirks), model)
    model.key = "another"
    reason, detail = await stage.turn("use")
    assert reason == "key_refused" and "invalid x-api-key" in detail and "moorage login double" in detail


@pytest.mark.parametrize(("quirks", "reason"), [("", "rate_limited"), ("retries", "done")])
async def test_a_rate_limit_is_told_once_while_the_agent_waits(stage, model, quirks, reason):
    stage.casting, model.limited = casting_of(declaration(keyed=True, quirks=quirks), model), 3
    assert (await stage.turn("use"))[0] == reason
    assert ["Too many requests" in each.text for each in stage.of(Notice)] == [True]


async def test_mcp_servers_reach_the_agent_and_one_that_it_cannot_take_is_named(stage):
    stage.casting = evolve(stage.casting, mcp=SERVERS)
    assert [each["name"] for each in json.loads(await stage.hear("servers"))] == ["files", "far"]
    stage.casting = evolve(casting_of(declaration(quirks="no-http")), mcp=SERVERS)
    assert len(json.loads(await stage.hear("servers"))) == 1 and "lacks far" in stage.of(Notice)[0].text


async def test_a_link_left_in_home_leads_no_file_out_of_the_seat(stage, tmp_path):
    await stage.sh(f"ln -s {tmp_path} ~/.double")
    reason, detail = await stage.turn("hello")
    assert reason == "agent_error" and "~/.double/agent.py" in detail and not (tmp_path / "agent.py").exists()


def played_by_the_double(name):
    """The built-in declaration, with the double as its program."""
    casting = casting_of(built_in()[name], name=name, chosen="large")
    command = PYTHON, "-IS", "{home}/agent.py", *casting.command[1:]
    return evolve(casting, command=command, files={"agent.py": SOURCE}, mcp=SERVERS)


async def test_cursors_questions_are_answered_so_that_it_does_not_hang(stage):
    stage.casting = played_by_the_double("cursor")
    said = await stage.hear(
        'ask cursor/ask_question {"questions": [{"prompt": "Tabs?"}]}\nask cursor/create_plan'
    )
    assert said.startswith("Tabs?") and '"skipped"' in said and '"accepted"' in said
    assert "Method not found" in await stage.hear("ask fs/read_text_file\nrun echo $CURSOR_API_KEY")
    (binding,) = stage.casting.bindings
    assert (binding.host, f"{binding.stand_in}\n") == ("api2.cursor.sh", stage.of(ToolCall)[-1].output)


async def test_devin_gets_its_mcp_servers_in_a_file_that_stays_in_memory(stage):
    stage.casting = played_by_the_double("devin")
    assert await stage.hear("servers") == "[]"
    config = json.loads(await stage.sh("cat ~/.config/devin/mcp_config.json"))["mcpServers"]
    assert config["files"] == {"command": "/bin/sh", "args": ["/moorage/memory/mcp-files"], "env": {}}
    assert (await stage.sh("realpath ~/.config/devin/mcp_config.json")).startswith(stage.lodging.memory_path)


@pytest.mark.slow
async def test_all_that_the_client_sends_keeps_to_the_protocols_own_schema(stage):
    need_agent("claude")
    schema = json.loads(
        (DOWNLOADS / "npm/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json").read_text()
    )
    stage.casting = evolve(stage.casting, mcp=SERVERS, mode="yolo", authenticate="key")
    await stage.turn("run true\ncrash")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stage.turn, "say Going.\nwait never")
        await stage.until(Said)
        stage.agent.interrupt()
    kinds = {
        each["x-method"]: name
        for name, each in schema["$defs"].items()
        if each.get("x-side") == "agent" and not name.endswith("Response")
    }
    checked = set()
    for message in map(json.loads, (await stage.sh("cat ~/.double/heard.jsonl")).splitlines()):
        checked.add(kind := kinds[message["method"]] if "method" in message else "RequestPermissionResponse")
        own = {"$defs": schema["$defs"], "$ref": f"#/$defs/{kind}"}
        jsonschema.Draft202012Validator(own).validate(message.get("params") or message["result"])
    assert len(checked) == 8
