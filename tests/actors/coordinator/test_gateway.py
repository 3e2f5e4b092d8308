"""A real coordinator, spoken to in literal frames: as a node of this release does, and as none should."""

import json
import socket
from base64 import b64encode
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

import pytest
import trio

from moorage.actors.coordinator import standing, stays
from moorage.actors.coordinator.record import agents, listings, logins, sessions, transcripts
from moorage.actors.coordinator.record.ids import resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.actors.coordinator.tree import Coordinator, Exposure
from moorage.model.errors import MoorageError
from moorage.model.files import Entry
from moorage.model.jobs import Job, Needs, Spec
from moorage.model.sessions import Charter
from moorage.model.settings import Settings
from moorage.runtime import identity
from moorage.runtime.link import LinkError, open_connection
from moorage.runtime.supervisor import Child, open_supervisor, supervise

# Protocol 1, as nodes in the field speak it. Never edit these to suit a change in the code.
HELLO = """[["Hello", {"protocol": 1, "instance": "i", "serial": 1, "offer": {"version": "0.1.0",
    "os": "linux", "arch": "x86_64", "cpus": 1, "memory_bytes": 1000, "disk_bytes": 1000,
    "measurement": {"tier": "namespaces", "controls": {"files": {"level": "enforced", "detail": ""},
    "network": {"level": "enforced", "detail": ""}}}}}]]"""
FINISHED = """[["Finished", {"attempt": "ATTEMPT", "outcome": {"reason": "exit", "exit_code": 0,
    "stdout": {"size": 2, "data": "aGk="}, "a_field_from_the_future": true}}]]"""


class Bench:
    def __init__(self, coordinator, address, folder):
        self.coordinator, self.address, self.folder = coordinator, address, folder
        self.keys = {}

    def dial(self, name, path="/control"):
        authority, file = self.coordinator.authority, None
        if name is not None:
            key, file = self.keys.setdefault(name, identity.new_key()), self.folder / f"{name}.pem"
            file.write_bytes(
                identity.private_pem(key) + authority.issue(name, "client", identity.public_pem(key))
            )
        return open_connection(
            *self.address, identity.tls_context("client", authority.certificate, file), path
        )

    @asynccontextmanager
    async def node(self, name):
        async with self.dial(name) as connection:
            await connection.send(HELLO)
            await expect(connection, "Order")
            yield connection

    async def submit(self, node, job=None):
        piece = Submission("a" * 32, Spec(("true",), needs=Needs(on=(node,))), 1, 1, [None], [job or Job()])
        await self.coordinator.scheduler.call(lambda desk: desk.submit("owner", piece))

    async def job(self):
        view = await self.coordinator.record.read(lambda db: listings.jobs(db, resolve(db, "a"), 0, 1))
        return view["jobs"][0]


async def expect(connection, kind):
    with trio.fail_after(20):
        while True:
            for name, fields in json.loads(await connection.receive()):
                if name == kind:
                    return fields


@pytest.fixture
async def bench(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        coordinator = Coordinator(tmp_path / "coordinator", listener, Settings(), Exposure())
        async with open_supervisor() as supervisor:
            await supervisor.start(Child("coordinator", partial(supervise, coordinator.children())))
            yield Bench(coordinator, listener.getsockname(), tmp_path)


async def finish(connection, attempt, frame=FINISHED):
    await connection.send(frame.replace("ATTEMPT", attempt))
    assert await expect(connection, "Ack") == {"attempts": [attempt]}


async def test_a_node_of_the_first_protocol_runs_a_job(bench):
    async with bench.node("old") as node:
        await bench.submit("old")
        assign = await expect(node, "Assign")
        assert assign["spec"]["command"] == ["true"]
        await finish(node, assign["jobs"][0]["attempt"])
    job = await bench.job()
    assert (job["state"], job["stdout"]["data"]) == ("succeeded", "aGk=")


async def test_a_newer_node_is_told_to_wait_for_the_coordinator(bench):
    async with bench.dial("new") as node:
        await node.send(HELLO.replace('"protocol": 1', '"protocol": 99'))
        assert "upgrade the coordinator first" in (await expect(node, "Refused"))["reason"]


async def test_a_node_can_neither_report_nor_fetch_what_another_holds(bench):
    blob = bench.coordinator.blobs.add(b"for b alone")
    async with bench.node("a") as a, bench.node("b") as b:
        await bench.submit("b", Job(files=(Entry("in", "file", blob.digest, blob.size),)))
        attempt = (await expect(b, "Assign"))["jobs"][0]["attempt"]
        await finish(a, attempt)
        assert (await bench.job())["state"] == "queued"
        other = bench.coordinator.blobs.add(b"of another batch").digest
        for name, digest, answer in (
            ("a", blob.digest, "Refused"),
            ("b", other, "Refused"),
            ("b", blob.digest, "Proceed"),
        ):
            async with bench.dial(name, "/bulk/transfer") as transfer:
                await transfer.send(json.dumps([["Fetch", {"attempt": attempt, "offsets": {digest: 0}}]]))
                assert json.loads(await transfer.receive())[0][0] == answer


async def test_a_node_that_has_lost_an_attempt_gets_no_more_of_its_stdin(bench):
    spools, batch = bench.coordinator.spools, "a" * 12
    async with bench.node("a") as a, bench.dial("a", "/bulk/transfer") as transfer:
        await bench.submit("a")
        attempt = (await expect(a, "Assign"))["jobs"][0]["attempt"]
        await transfer.send(json.dumps([["ReadStdin", {"attempt": attempt}]]))
        await expect(transfer, "Proceed")
        await spools.append(batch, 0, b"early", end=False)
        assert await transfer.receive() == b"early"
        await bench.coordinator.scheduler.call(lambda desk: desk.revoke("owner", "a"))
        await spools.append(batch, 5, b"late", end=False)
        with pytest.raises(LinkError), trio.fail_after(20):
            await transfer.receive()


async def test_revoking_a_node_ends_its_upload_and_any_connection_that_it_makes_later(bench, monkeypatch):
    monkeypatch.setattr(standing, "LAST_WORDS_SECONDS", 0)
    async with bench.node("a"), bench.node("b") as b, bench.dial("a", "/bulk/transfer") as upload:
        await upload.send(json.dumps([["Push", {"digests": ["0" * 64]}]]))
        await expect(upload, "Proceed")
        await bench.coordinator.scheduler.call(lambda desk: desk.revoke("owner", "a"))
        with pytest.raises(LinkError), trio.fail_after(10):
            await upload.receive()
        with pytest.raises(LinkError), trio.fail_after(10):
            async with bench.dial("a") as silent:
                await silent.receive()
        await bench.submit("b")
        await expect(b, "Assign")


async def test_a_node_cannot_take_anothers_name(bench):
    async with bench.node("a") as a:
        del bench.keys["a"]
        async with bench.dial("a") as impostor:
            await impostor.send(HELLO.replace('"instance": "i"', '"instance": "j"'))
            assert (await expect(impostor, "Refused"))["final"]
        genuine = (bench.folder / "a.pem").read_bytes().partition(b"END PRIVATE KEY-----\n")[2]
        async with bench.dial(None, "/enrol") as thief:
            await ask_to_renew(thief, genuine, identity.new_key())
            assert "signature" in (await expect(thief, "Refused"))["reason"]
        await bench.submit("a")
        await expect(a, "Assign")


async def ask_to_renew(connection, certificate, key):
    challenge = (await expect(connection, "Greeting"))["challenge"]
    signature = identity.sign(key, f"moorage renewal\n{challenge}".encode())
    fields = {"certificate": b64encode(certificate).decode(), "signature": b64encode(signature).decode()}
    await connection.send(json.dumps([["Renew", fields]]))


async def test_a_node_of_the_first_protocol_renews_its_certificate(bench):
    key = identity.new_key()
    expired = bench.coordinator.authority.issue("old", "client", identity.public_pem(key), -1)
    async with bench.dial(None, "/enrol") as node:
        await ask_to_renew(node, expired, key)
        assert (await expect(node, "Issued"))["name"] == "old"


@pytest.mark.parametrize("path", ["../up", "/etc/passwd", "a//b"])
async def test_a_result_with_a_path_that_leaves_the_folder_is_the_nodes_fault(bench, path):
    async with bench.node("a") as node:
        await bench.submit("a")
        attempt = (await expect(node, "Assign"))["jobs"][0]["attempt"]
        await finish(
            node,
            attempt,
            FINISHED.replace('"stdout"', f'"files": [["{path}", "folder", "", 0, 0]], "stdout"'),
        )
        job = await bench.job()
    assert (job["state"], job["attempts"]) == ("queued", 1)


@pytest.mark.parametrize("frame", ['[["Sing", {}]]', "{", b"bytes", '[["Finished", {"attempt": 3}]]'])
async def test_nonsense_ends_one_connection_and_no_other(bench, frame, caplog):
    caplog.set_level("INFO")
    async with bench.node("good") as good, await trio.open_tcp_stream(*bench.address) as stray:
        await stray.send_all(b"\x00" * 100)
        async with bench.node("bad") as bad:
            await bad.send(frame)
            with pytest.raises(LinkError):
                await expect(bad, "Nothing")
        with pytest.raises(LinkError):
            async with bench.dial(None) as anonymous:
                await anonymous.send(HELLO)
                await expect(anonymous, "Welcome")
        await bench.submit("good")
        await expect(good, "Assign")
    assert "peer bad: " in caplog.text and "showed no certificate" in caplog.text


@pytest.mark.parametrize(
    "outcome",
    [
        {"reason": "unfit", "detail": "\ud800"},
        {"reason": "signal"},
        {"reason": "exit", "exit_code": 0, "stdout": {"size": 5}},
    ],
)
async def test_a_malformed_result_is_not_accepted_and_harms_nobody(bench, outcome):
    async with bench.node("a") as node:
        await bench.submit("a")
        attempt = (await expect(node, "Assign"))["jobs"][0]["attempt"]
        await finish(node, attempt, json.dumps([["Finished", {"attempt": attempt, "outcome": outcome}]]))
        assert (await bench.job())["state"] == "queued"


async def test_jobs_that_add_up_to_more_than_a_frame_all_arrive(bench):
    count, spec = 60, Spec(("echo", None))
    async with bench.dial("large") as node:
        await node.send(HELLO.replace('"cpus": 1', f'"cpus": {count}'))
        piece = Submission("a" * 32, spec, count, 1, [None] * count, [Job(("\x01" * 100_000,))] * count)
        await expect(node, "Order")
        await bench.coordinator.scheduler.call(lambda desk: desk.submit("owner", piece))
        while count:
            count -= sum(
                len(fields["jobs"]) for name, fields in json.loads(await node.receive()) if name == "Assign"
            )


@pytest.mark.parametrize("days", [0, 2])
async def test_nodes_can_connect_while_no_new_certificate_can_be_stored(bench, monkeypatch, days):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(identity, "write_whole", full)
    made, context = bench.coordinator._context._made
    bench.coordinator._context._made = made - timedelta(days), context
    async with bench.dial("a") as node:
        await node.send(HELLO)
        assert (await expect(node, "Welcome"))["protocol"] == 1


@pytest.mark.parametrize("name", ["ca.pem", "secrets.key"])
def test_a_damaged_key_is_named_and_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("cut short")
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(MoorageError, match=name):
        Coordinator(tmp_path, listener, Settings(), Exposure())
    assert (tmp_path / name).read_text() == "cut short"


async def start_session(bench, node, agent="none"):
    def act(desk):
        sessions.create(desk.db, 0, "owner", "b" * 32, Charter(agent), [], {})
        stays.wake(desk, "owner", "b" * 12)

    await node.send(
        HELLO.replace('"files":', '"net_allowlist": {"level": "enforced", "detail": ""}, "files":')
    )
    await expect(node, "Order")
    await bench.coordinator.scheduler.call(act)
    return json.dumps([["Enter", {"attempt": (await expect(node, "Assign"))["jobs"][0]["attempt"]}]])


async def transcript(bench):
    record = bench.coordinator.record
    return await record.read(lambda db: transcripts.read(db, sessions.get(db, "b" * 12), 0, 100))


async def test_only_the_node_that_holds_a_session_is_briefed_and_only_until_it_is_revoked(bench):
    async with bench.dial("a") as a:
        enter = await start_session(bench, a)
        async with bench.dial("b", "/bulk/session") as stranger:
            await stranger.send(enter)
            assert (await expect(stranger, "Refused"))["final"]
        async with bench.dial("a", "/bulk/session") as seat:
            await seat.send(enter)
            await expect(seat, "Brief")
            await bench.coordinator.scheduler.call(lambda desk: desk.revoke("owner", "a"))
            with pytest.raises(LinkError):
                await seat.send('[["Said", {"text": "too late"}]]')
                await expect(seat, "Stored")
    assert [entry["kind"] for entry in await transcript(bench)] == ["notice"]


async def test_a_subscription_is_lent_only_to_the_node_that_holds_a_session_and_a_key_to_none(bench):
    def log_in(kind, value, db):
        agents.install(db, 0, "owner", "codex", None, None)
        logins.put(db, bench.coordinator.vault, 0, "owner", "codex", logins.Login(kind, value))

    async def borrow(node, reply):
        async with bench.dial(node, "/loan") as loan:
            await loan.send(enter.replace("Enter", "Borrow"))
            return await expect(loan, reply)

    await bench.coordinator.record.write(partial(log_in, "subscription", '{"token": "t"}'))
    async with bench.dial("a") as a:
        enter = await start_session(bench, a, "codex")
        assert "no longer this node's" in (await borrow("b", "Refused"))["reason"]
        for _ in range(2):  # Hanging up ends a loan.
            assert (await borrow("a", "Lent"))["content"] == '{"token": "t"}'
        await bench.coordinator.record.write(partial(log_in, "key", "sk-real"))
        assert "moorage login codex" in (await borrow("a", "Refused"))["reason"]


async def test_a_seat_learns_what_was_stored_and_nothing_of_a_bad_batch_is(bench):
    async with bench.dial("a") as a:
        enter = await start_session(bench, a)
        async with bench.dial("a", "/bulk/session") as seat:
            await seat.send(enter)
            assert await expect(seat, "Stored") == {"count": 0}
            await seat.send('[["Said", {"text": "one "}], ["Said", {"text": "row \\ud800"}]]')
            assert await expect(seat, "Stored") == {"count": 2}
            with pytest.raises(LinkError):
                await seat.send('[["Said", {"text": "lost"}], ["Used", {"input_tokens": "many"}]]')
                await expect(seat, "Stored")
        async with bench.dial("a", "/bulk/session") as seat:
            await seat.send(enter)
            assert await expect(seat, "Stored") == {"count": 2}
    assert [entry["text"] for entry in await transcript(bench)] == ["one row ?"]
