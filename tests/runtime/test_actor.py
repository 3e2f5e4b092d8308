import pytest
import trio

from moorage.runtime.actor import become, current_actor, ungrouped


def test_the_current_actor_is_the_innermost():
    with become("outer") as outer:
        with become("inner") as inner:
            assert current_actor() is inner
        assert current_actor() is outer
    assert current_actor() is None


async def test_a_lone_error_leaves_its_groups_with_what_led_to_it():
    with pytest.raises(ValueError) as caught, ungrouped():
        async with trio.open_nursery(), trio.open_nursery():
            try:
                raise KeyError
            except KeyError:
                int("x")
    assert isinstance(caught.value.__context__, KeyError)
    assert not caught.value.__suppress_context__


def test_several_errors_stay_together():
    with pytest.raises(ExceptionGroup) as caught, ungrouped():
        raise ExceptionGroup("two", [KeyError(), ValueError()])
    assert len(caught.value.exceptions) == 2
