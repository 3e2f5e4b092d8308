"""What an agent prints, a user types or a node reports is taken in whatever pieces and shape it comes."""

import json
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import get_args
from unittest.mock import AsyncMock, Mock

import attrs
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from moorage.actors.agents import channel as framing
from moorage.actors.agents.channel import Channel, DeniedError, GoneError
from moorage.actors.coordinator.record import prompts, recordings, sessions, transcripts
from moorage.actors.coordinator.record.database import connect
from moorage.actors.seat.desktop import tools
from moorage.actors.seat.desktop.desktop import Desktop, Live
from moorage.cli.raw_terminal import Keys, Modes
from moorage.confinement.interface import Exit, Output
from moorage.guests.desktop.frames import blank
from moorage.guests.desktop.hands import Hands
from moorage.guests.desktop.wire import DesktopError
from moorage.model import acp
from moorage.model.errors import MoorageError
from moorage.model.masking import Masker
from moorage.model.session_messages import Report
from moorage.model.sessions import Charter
from moorage.model.transcript import Task, TurnReason
from moorage.web.client.line import Ended, Line, _Told
from tests.properties.budgets import budget
from tests.properties.test_agent_input import CUTS, mutated, pieces

cheaply = budget(25)


def converse(chunks):
    """With an agent that prints these and exits, having been asked one thing. Returns what it was heard to
    say, the answers that it got, its reply, and how it is said to have ended."""
    heard, translator = [], acp.Translator("/work", Masker(["secret"]).text)
    events = iter([*(Output("stdout", each) for each in chunks), Exit("exit", 0, "", 0, 0, None, True)])

    async def hear(method, params):
        heard.append((method, translator.entries(method, params)))
        return acp.answer(method, params, cancelled=False)

    async def receive():
        await trio.testing.wait_all_tasks_blocked()
        return next(events)

    async def main():
        channel, stdin, reply = Channel("it", hear), trio.testing.MemorySendStream(), None
        asked = channel.ask("initialize", {})
        await channel.run(SimpleNamespace(stdin=stdin, receive=receive))
        assert isinstance(channel.failure, GoneError), repr(channel.failure)
        with suppress(GoneError, DeniedError):
            reply = await channel.reply_to(asked)
        _, *answers = stdin.get_data_nowait().splitlines()
        return SimpleNamespace(heard=heard, answers=answers, reply=repr(reply), end=str(channel.failure))

    return trio.run(main)


def line(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}, ensure_ascii=False) + "\n"


SPEECH = {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": "é\u2028secret"}}}
LINES = (
    line(id=1, result={"a": "b"}),
    line(id=1, error={"code": -1, "message": "no"}),
    line(method="session/update", params=SPEECH),
    line(id="a", method="session/request_permission", params={"toolCall": {"toolCallId": "1"}}),
    line(id=7, method="cursor/update_todos", params={"todos": [{"id": "1", "content": "a"}]}),
    "A banner\r\n",
)


@cheaply
@given(st.lists(mutated(*LINES).map(str.encode) | st.binary(max_size=9), max_size=5).map(b"".join), CUTS)
def test_an_agent_is_understood_alike_however_its_output_is_cut(printed, cuts):
    assert converse(pieces(printed, cuts)) == converse([printed])


@cheaply
@given(st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text())
def test_a_request_is_answered_once_under_whatever_id_json_rpc_allows(asked):
    (answer,) = converse([(line(id=asked, method="odd") + line(method="odd")).encode()]).answers
    assert repr(json.loads(answer)["id"]) == repr(asked)


@pytest.mark.parametrize("odd", [True, "1", None, [1], {"1": 1}, 2, 1 << 64])
def test_a_reply_under_another_id_is_not_taken_for_the_one_that_is_awaited(odd):
    printed = line(id=odd, result={"a": 1}) + line(id=1, result={"a": 2}) + line(id=1, result={"a": 3})
    assert converse([printed.encode()]).reply == "{'a': 2}"


@pytest.mark.parametrize("printed", ["\ufeff" + line(id=1, result={}), line(id=1, result={}, error=None)])
def test_what_a_careless_library_adds_to_a_reply_does_no_harm(printed):
    assert converse([printed.encode()]).reply == "{}"


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_no_depth_of_nesting_breaks_the_node(opening):
    """Just short of where the parser gives up, a value can be read and yet not be written back."""

    def is_heard(depth):
        nested = opening * depth + "1" + ("]" if opening == "[" else "}") * depth
        return converse([LINES[4].replace('"a"', nested).encode()]).heard

    heard, unheard = 0, 100_000
    while unheard - heard > 1:
        depth = (heard + unheard) // 2
        heard, unheard = (depth, unheard) if is_heard(depth) else (heard, depth)
    assert heard == framing.DEPTH - 4


def test_a_line_that_would_take_seconds_to_parse_is_passed_over():
    crowded = line(method="a", params=0).replace(" 0", f" [{'[],' * framing.BRACKETS}0]")
    assert converse([crowded.encode(), line(method="b").encode()]).heard == [("b", [])]


@cheaply
@given(st.integers(-2, 2), CUTS)
def test_a_line_is_too_long_by_its_length_alone(excess, cuts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "LINE_BYTES", 100)
        outcome = converse(pieces(line(method="a").rjust(101 + excess).encode(), cuts))
    assert ("printed a line of over" in outcome.end) == (excess > 0) == (not outcome.heard)


TYPED = mutated("a\x1b[A\x1b[97;133u\x1b[97;5:3ud\x1b[100u\x1b[200~é\x1b[201~").map(str.encode)


@cheaply
@given(TYPED.filter(lambda typed: b"\x1c" not in typed and b"92" not in typed))
def test_other_keys_reach_the_program_as_they_were_spelt_and_the_detach_keys_count_after_any(typed):
    keys = Keys()
    assert keys.sift(typed) == typed and not keys.detached
    assert keys.sift(b"\x1cd" + typed) == b"" and keys.detached


@cheaply
@given(mutated("\x1b[?1049h\x1b[?25l\x1b[?1000;1006h\x1b[?1000la\x1b[?7l").map(str.encode), CUTS)
def test_a_terminal_is_put_right_however_the_output_was_cut(printed, cuts):
    whole, cut = Modes(), Modes()
    whole.watch(printed)
    for piece in pieces(printed, cuts):
        cut.watch(piece)
    assert cut.undoing() == whole.undoing()
    cut.watch(cut.undoing())
    assert b"\x1b[?" not in cut.undoing()


FRAMES = (
    '[["Attached", {"terminal": "a", "turn": 1, "offset": 0, "received": 0}], ["Ack", {"offset": 0}]]',
    '[["Exited", {"code": 0, "detail": "why"}], ["Refused", {"reason": "why", "final": true}]]',
    '[["Exited", {"code": "0"}]]',
)


@cheaply
@given(mutated(*FRAMES))
def test_whatever_a_node_says_on_a_terminals_line_is_heeded_or_is_a_clear_error(frame):
    terminal = Line(Mock(), "a", ("Open", {}))
    with terminal._bell, terminal._clapper, suppress(MoorageError, ConnectionError):
        terminal._hear(frame, _Told())
    while not terminal._output.empty():
        item = terminal._output.get()
        assert not isinstance(item, Ended) or tuple(map(type, item)) == (int, str)


CALLS = (
    '["drag", {"x": "1", "y": "2", "to_x": "7", "to_y": "3", "button": "left"}]',
    '["scroll", {"x": "1", "y": "2", "direction": "up", "notches": "2"}]',
    '["type", {"text": "Aé\\n"}]',
    '["key", {"keys": "ctrl+shift+t"}]',
)


@cheaply
@given(mutated(*CALLS))
def test_any_call_of_a_desktops_tool_is_done_or_refused_and_leaves_nothing_held(text):
    try:
        name, arguments = json.loads(text)
    except (ValueError, TypeError):
        return
    screen = Mock(frame=blank(8, 4), drained=AsyncMock())
    hands = Hands(screen, Mock(is_hardware=False, before_key=AsyncMock()))
    desktop = Desktop(Mock(), Mock(), int)
    desktop._live = Live(screen, hands)
    if name in tuple(tools.TOOLS):
        with suppress(DesktopError):
            trio.run(tools.call, desktop, name, arguments, clock=trio.testing.MockClock(autojump_threshold=0))
    screen.tell.reset_mock()
    hands.let_go()
    screen.tell.assert_not_called()


def test_every_tool_of_the_desktop_can_be_described():
    described = {each["name"]: each["inputSchema"]["properties"] for each in tools.described()}
    assert described.keys() == tools.TOOLS.keys() and "pageup" in described["key"]["keys"]["description"]


TEXTS = st.sampled_from(["", "\0", "\ud800", "a" * 70_000]) | st.text(max_size=3)
VALUES = {
    str: TEXTS,
    int: st.integers(-1, 2) | st.sampled_from([1 << 31, 1 << 63, 10**400]),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bool: st.booleans(),
    bytes: st.sampled_from([b"", b"a", bytes(200_000)]),
    TurnReason: st.sampled_from(get_args(TurnReason)),
    tuple[str, ...]: st.tuples(TEXTS),
    tuple[Task, ...]: st.tuples(st.builds(Task, TEXTS, TEXTS)),
}
REPORTS = st.one_of(
    st.builds(kind, *(VALUES[each.type] for each in attrs.fields(kind))) for kind in get_args(Report)
)


@cheaply
@given(st.lists(REPORTS, min_size=3, max_size=12))
def test_whatever_a_seat_reports_is_stored_and_can_be_shown(reports):
    with closing(connect(":memory:", write=True)) as db, pytest.MonkeyPatch.context() as patch:
        row = sessions.create(db, 1, "ada", "b" * 32, Charter("it"), [], {})
        sessions.update(db, row, attempt="it")
        prompts.add(db, 1, row, "key", "Go")
        patch.setattr(sessions, "leased", lambda *_: sessions.get(db, row["id"]))
        assert transcripts.take(db, 2, "node", "it", 0, reports) == len(reports)
        row = sessions.get(db, row["id"])
        shown = sessions.summary(db, row), transcripts.read(db, row, 0, 99), recordings.listing(db, row)
        assert json.dumps([*shown, prompts.last_ended(db, row)], ensure_ascii=False, allow_nan=False).encode()
