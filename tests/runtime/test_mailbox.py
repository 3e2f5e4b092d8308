import pytest
import trio
from attrs import define, frozen
from trio.testing import wait_all_tasks_blocked

from moorage.runtime.actor import become
from moorage.runtime.mailbox import ActorDownError, Mailbox, MailboxFullError, Request


@define
class Invert(Request[float]):
    number: int


@frozen
class FrozenInvert(Request[float]):
    number: int


async def invert(mailbox, task_status):
    with become("inverter", mailbox):
        task_status.started()
        async for request in mailbox:
            await trio.sleep(1)
            try:
                request.reply(1 / request.number)
            except ZeroDivisionError as error:
                request.refuse(error)


@pytest.fixture
def mailbox():
    return Mailbox("box", 2)


@pytest.mark.parametrize("kind", [Invert, FrozenInvert])
async def test_an_ask_gets_its_reply_or_its_refusal(mailbox, nursery, kind, autojump_clock):
    await nursery.start(invert, mailbox)
    with pytest.raises(ZeroDivisionError):
        await kind(0).ask(mailbox)
    assert await kind(4).ask(mailbox) == 0.25


async def test_an_answer_that_nobody_waits_for_is_harmless(mailbox, nursery, autojump_clock):
    await nursery.start(invert, mailbox)
    await mailbox.tell(Invert(1))
    abandoned = Invert(2)
    with trio.move_on_after(0.5):
        await abandoned.ask(mailbox)
    assert abandoned.settled
    assert await Invert(4).ask(mailbox) == 0.25


async def test_a_request_cannot_be_asked_twice_at_once(mailbox, nursery, autojump_clock):
    await nursery.start(invert, mailbox)
    request = Invert(1)
    nursery.start_soon(request.ask, mailbox)
    await wait_all_tasks_blocked()
    with pytest.raises(RuntimeError, match="already being asked"):
        await request.ask(mailbox)


async def test_asking_or_telling_a_dead_actor_fails_at_once(mailbox, autojump_clock):
    with pytest.raises(ActorDownError, match="box is not running"):
        await Invert(1).ask(mailbox)
    with pytest.raises(ActorDownError):
        mailbox.tell_nowait(Invert(1))
    assert trio.current_time() == 0


async def test_a_death_fails_every_ask_and_the_next_run_sees_none_of_them(mailbox, autojump_clock):
    async def ask():
        with pytest.raises(ActorDownError):
            await Invert(1).ask(mailbox)

    with trio.fail_after(1):
        async with trio.open_nursery() as askers:
            with become("first run", mailbox):
                for _ in range(5):  # One in hand, two queued and two waiting for room.
                    askers.start_soon(ask)
                await mailbox.receive()
                await wait_all_tasks_blocked()
            with become("second run", mailbox):
                await wait_all_tasks_blocked()
                assert len(mailbox) == 0


async def test_a_full_mailbox_refuses_or_holds_back_the_sender(mailbox, nursery, autojump_clock):
    with become("actor", mailbox):
        await mailbox.tell(1)
        mailbox.tell_nowait(2)
        with pytest.raises(MailboxFullError):
            mailbox.tell_nowait("refused")
        with trio.move_on_after(1):
            await mailbox.tell("cancelled")
        nursery.start_soon(mailbox.tell, 3)
        await wait_all_tasks_blocked()
        assert await mailbox.receive_all() == [1, 2]
        assert await mailbox.receive_all() == [3]


async def test_a_cancelled_receive_loses_nothing(mailbox, autojump_clock):
    with become("actor", mailbox):
        mailbox.tell_nowait(1)
        with trio.move_on_after(0):
            await mailbox.receive()
        assert len(mailbox) == 1


def test_a_mailbox_has_one_actor_at_a_time(mailbox):
    with (
        become("a", mailbox),
        pytest.raises(RuntimeError, match="already has an actor"),
        become("b", mailbox),
    ):
        pass
