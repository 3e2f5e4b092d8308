import threading

import pytest
import trio

from moorage.runtime import actor
from moorage.runtime.actor import tidy_in_thread, ungrouped


async def test_a_lone_error_leaves_its_groups_with_what_led_to_it():
    with pytest.raises(ValueError) as caught, ungrouped():
        async with trio.open_nursery(), trio.open_nursery():
            try:
                raise KeyError
            except KeyError:
                int("x")
    assert isinstance(caught.value.__context__, KeyError)
    assert not caught.value.__suppress_context__


async def test_an_error_is_still_lone_when_a_cancel_from_outside_comes_with_it():
    async def fail():
        outside.cancel()
        raise KeyError

    with trio.CancelScope() as outside, pytest.raises(KeyError), ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail)
            await trio.sleep_forever()


async def test_a_cancel_alone_reaches_its_scope():
    with trio.move_on_after(0) as outside, ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            await trio.sleep_forever()
    assert outside.cancelled_caught


def test_several_errors_stay_together():
    with pytest.raises(ExceptionGroup) as caught, ungrouped():
        raise ExceptionGroup("two", [KeyError(), ValueError()])
    assert len(caught.value.exceptions) == 2


async def test_tidying_is_done_even_when_cancelled():
    done = []
    with trio.CancelScope() as scope:
        scope.cancel()
        await tidy_in_thread(done.append, "tidied")
    assert done == ["tidied"]


async def test_tidying_that_is_stuck_is_given_up_on(monkeypatch):
    monkeypatch.setattr(actor, "TIDY_SECONDS", 0.01)
    unstuck, done = threading.Event(), []
    await tidy_in_thread(lambda: done.append(unstuck.wait(10)))
    assert done == []
    unstuck.set()
