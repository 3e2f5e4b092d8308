from contextlib import suppress
from functools import partial
from random import Random

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from moorage.runtime.actor import become
from moorage.runtime.mailbox import ActorDownError, Mailbox
from moorage.runtime.supervisor import Budget, Child, GaveUpError, open_supervisor, supervise

STEADY = Budget(restarts=100, first_delay_seconds=1, longest_delay_seconds=1)


class BoomError(Exception):
    pass


class Puppet:
    """A child that does as it is told. In the diary, `+a` is a ready and `-a` is an end."""

    def __init__(self, diary, name, *, start_seconds=0, stop_seconds=0):
        self.diary = diary
        self.name = name
        self.start_seconds = start_seconds
        self.stop_seconds = stop_seconds
        self.failed_starts = 0
        self.fails_to_stop = False
        self.began = []
        self.mailbox = Mailbox(name, 4)

    def child(self, **options):
        return Child(self.name, self.run, self.mailbox, **options)

    async def run(self, me):
        self.began.append(trio.current_time())
        try:
            await trio.sleep(self.start_seconds)
            if self.failed_starts:
                self.failed_starts -= 1
                raise BoomError(f"{self.name} cannot start")
            self.diary.append(f"+{self.name}")
            me.ready()
            if await self.mailbox.receive() == "crash":
                raise BoomError(f"{self.name} crashed")
        finally:
            if self.stop_seconds:
                with trio.CancelScope(shield=True):
                    await trio.sleep(self.stop_seconds)
            self.diary.append(f"-{self.name}")
            if self.fails_to_stop:
                raise BoomError(f"{self.name} cannot stop")

    def crash(self):
        self.mailbox.tell_nowait("crash")


class Diary(list):
    def take(self):
        text = " ".join(self)
        self.clear()
        return text

    async def in_the_end(self):
        await trio.sleep(1000)
        return self.take()


@pytest.fixture
def diary():
    return Diary()


@pytest.fixture
def abc(diary):
    return [Puppet(diary, name) for name in "abc"]


async def start_all(supervisor, puppets):
    for puppet in puppets:
        await supervisor.start(puppet.child())
    puppets[0].diary.clear()


@pytest.mark.parametrize("cancelled", [False, True])
async def test_children_start_in_order_and_stop_in_reverse(diary, cancelled, autojump_clock):
    with trio.CancelScope() as scope:
        async with open_supervisor() as supervisor:
            for index, name in enumerate("abc"):
                await supervisor.start(
                    Puppet(diary, name, start_seconds=3 - index, stop_seconds=index).child()
                )
            if cancelled:
                scope.cancel()
                await trio.sleep_forever()
    assert diary.take() == "+a +b +c -c -b -a"


@pytest.mark.parametrize("strategy", ["one_for_one", "rest_for_one"])
@pytest.mark.parametrize(
    ("restart", "ending", "expected"),
    [
        ("permanent", "crash", "+a -a +a"),
        ("permanent", "return", "+a -a +a"),
        ("transient", "crash", "+a -a +a"),
        ("transient", "return", "+a -a"),
        ("temporary", "crash", "+a -a"),
        ("temporary", "return", "+a -a"),
    ],
)
async def test_the_policy_decides_whether_a_child_runs_again(
    diary, strategy, restart, ending, expected, autojump_clock
):
    a = Puppet(diary, "a")
    async with open_supervisor(strategy) as supervisor:
        await supervisor.start(a.child(restart=restart))
        await a.mailbox.tell(ending)
        assert await diary.in_the_end() == expected


@pytest.mark.parametrize(
    ("strategy", "expected"), [("one_for_one", "-b +b"), ("rest_for_one", "-b -c +b +c")]
)
async def test_the_strategy_decides_who_else_restarts(diary, abc, strategy, expected, autojump_clock):
    abc[1].start_seconds = 5
    async with open_supervisor(strategy) as supervisor:
        await start_all(supervisor, abc)
        abc[1].crash()
        assert await diary.in_the_end() == expected
    assert diary.take() == "-c -b -a"


async def test_rest_for_one_brings_back_a_transient_sibling_and_not_a_temporary_one(
    diary, abc, autojump_clock
):
    async with open_supervisor("rest_for_one") as supervisor:
        for puppet, restart in zip(abc, ["permanent", "temporary", "transient"], strict=True):
            await supervisor.start(puppet.child(restart=restart))
        abc[0].crash()
        assert await diary.in_the_end() == "+a +b +c -a -c -b +a +c"


async def test_delays_double_up_to_a_limit_and_then_the_supervisor_gives_up(diary, abc, autojump_clock):
    a, b, _ = abc
    with pytest.raises(GaveUpError, match="4 restarts in 60 s: b failed: b cannot start") as caught:
        async with open_supervisor(budget=Budget(4, 60, 1, 5)) as supervisor:
            await start_all(supervisor, [a, b])
            b.failed_starts = 100
            b.crash()
            await trio.sleep_forever()
    assert b.began == [0, 1, 3, 7, 12]
    assert isinstance(caught.value.__cause__, BoomError)
    assert diary[-1] == "-a"


async def test_old_restarts_are_forgiven(diary, autojump_clock):
    a = Puppet(diary, "a")
    async with open_supervisor(budget=Budget(1, 60, 1, 5)) as supervisor:
        await supervisor.start(a.child())
        for _ in range(3):
            a.crash()
            await trio.sleep(61)
    assert a.began == [0, 1, 62, 123]


async def test_a_large_budget_does_not_overflow_the_delay(diary, autojump_clock):
    async def quit_at_once(me):
        pass

    with pytest.raises(GaveUpError, match="quitter ended"):
        async with open_supervisor(budget=Budget(1100, 60, 0.0, 0.0)) as supervisor:
            supervisor.start_soon(Child("quitter", quit_at_once))
            await trio.sleep_forever()


async def test_giving_up_escalates_to_the_supervisor_above(diary, abc, autojump_clock):
    a, b, c = abc
    branch = partial(supervise, [a.child(), b.child()], budget=Budget(restarts=0))
    async with open_supervisor() as supervisor:
        await supervisor.start(Child("branch", branch))
        await supervisor.start(c.child())
        a.crash()
        assert await diary.in_the_end() == "+a +b +c -a -b +a +b"


async def test_children_that_fail_together_give_one_plain_error(diary, abc, autojump_clock):
    with pytest.raises(GaveUpError):
        async with open_supervisor(budget=Budget(restarts=0)) as supervisor:
            await start_all(supervisor, abc)
            for puppet in abc:
                puppet.crash()
            await trio.sleep_forever()


async def test_an_error_in_start_up_is_raised_as_itself_and_not_retried(diary, autojump_clock):
    async def fail_in_a_nursery(me):
        diary.append("tried")
        async with trio.open_nursery():
            raise BoomError

    async with open_supervisor() as supervisor:
        with pytest.raises(BoomError):
            await supervisor.start(Child("a", fail_in_a_nursery))
        assert await diary.in_the_end() == "tried"


async def test_an_error_in_start_up_follows_the_policy_if_nobody_waits(diary, abc, caplog, autojump_clock):
    abc[0].failed_starts = 1
    async with open_supervisor() as supervisor:
        supervisor.start_soon(abc[0].child())
        assert await diary.in_the_end() == "-a +a"
    assert "a cannot start" in caplog.text


async def test_a_cancelled_start_leaves_no_child_behind(diary, autojump_clock):
    async with open_supervisor() as supervisor:
        with trio.move_on_after(1):
            await supervisor.start(Puppet(diary, "a", start_seconds=5, stop_seconds=1).child())
        assert diary.take() == "-a"
        assert await diary.in_the_end() == ""


async def test_an_error_is_logged_if_its_start_was_cancelled(diary, caplog, autojump_clock):
    async def fail(me):
        scope.cancel()
        raise BoomError("nobody is listening")

    async with open_supervisor() as supervisor:
        with trio.CancelScope() as scope:
            await supervisor.start(Child("a", fail))
    assert "nobody is listening" in caplog.text


async def test_a_start_that_a_shutdown_interrupts_does_not_report_success(diary, nursery, autojump_clock):
    async def start(supervisor):
        with pytest.raises(ActorDownError, match="before it was ready"):
            await supervisor.start(Puppet(diary, "a", start_seconds=5).child())
        diary.append("refused")

    async with open_supervisor() as supervisor:
        nursery.start_soon(start, supervisor)
        await trio.sleep(1)
    assert await diary.in_the_end() == "-a refused"


async def test_a_start_that_a_restart_interrupts_returns_only_when_the_child_is_ready(
    diary, abc, nursery, autojump_clock
):
    a, b, _ = abc
    b.start_seconds = 5

    async def crash_soon():
        await trio.sleep(1)
        a.crash()

    async with open_supervisor("rest_for_one") as supervisor:
        await supervisor.start(a.child())
        nursery.start_soon(crash_soon)
        await supervisor.start(b.child())
        assert diary.take() == "+a -a -b +a +b"


async def test_a_child_added_during_a_restart_waits_for_those_it_depends_on(diary, abc, autojump_clock):
    a, b, c = abc
    async with open_supervisor("rest_for_one", STEADY) as supervisor:
        await start_all(supervisor, [a, b])
        a.crash()
        await wait_all_tasks_blocked()
        await supervisor.start(c.child())
        assert diary.take() == "-a -b +a +b +c"


async def test_a_slow_restart_does_not_hold_up_an_independent_child(diary, abc, autojump_clock):
    a, b, _ = abc
    async with open_supervisor(budget=STEADY) as supervisor:
        await start_all(supervisor, [a, b])
        a.start_seconds = 10_000
        a.crash()
        await trio.sleep(5)
        b.crash()
        assert await diary.in_the_end() == "-a -b +b"


async def test_a_failure_during_a_rest_for_one_restart_holds_back_the_rest(diary, abc, autojump_clock):
    async with open_supervisor("rest_for_one") as supervisor:
        await start_all(supervisor, abc)
        abc[1].failed_starts = 2
        abc[0].crash()
        assert await diary.in_the_end() == "-a -c -b +a -b -b +b +c"


async def test_an_earlier_child_that_fails_during_a_restart_restarts_it(diary, abc, autojump_clock):
    a, b, _ = abc
    async with open_supervisor("rest_for_one", STEADY) as supervisor:
        await start_all(supervisor, abc)
        b.start_seconds = 10
        b.crash()
        await trio.sleep(5)
        a.crash()
        assert await diary.in_the_end() == "-b -c -a -b +a +b +c"


async def test_siblings_that_fail_for_want_of_a_child_spend_no_budget(diary, abc, autojump_clock):
    a, b, c = abc
    c.stop_seconds = 5
    async with open_supervisor("rest_for_one", Budget(restarts=1)) as supervisor:
        await start_all(supervisor, abc)
        a.crash()
        await trio.sleep(1)
        b.crash()
        assert await diary.in_the_end() == "-a -b -c +a +b +c"


async def test_a_child_that_is_slow_to_stop_never_runs_twice_at_once(diary, abc, autojump_clock):
    a, b, c = abc
    b.stop_seconds = 100
    async with open_supervisor("rest_for_one") as supervisor:
        for child in a.child(), b.child(stop_seconds=1), c.child():
            await supervisor.start(child)
        a.crash()
        assert await diary.in_the_end() == "+a +b +c -a -c +a -b +b +c"


async def test_siblings_wait_only_so_long_for_a_child_to_stop(diary, abc, caplog, autojump_clock):
    a, b, _ = abc
    b.stop_seconds = 100
    async with open_supervisor() as supervisor:
        await supervisor.start(a.child())
        await supervisor.start(b.child(stop_seconds=2))
    assert diary.take() == "+a +b -a -b"
    assert "b did not stop within 2 s" in caplog.text


async def test_failures_during_shutdown_are_logged_and_restart_nothing(
    diary, abc, nursery, caplog, autojump_clock
):
    a, _, c = abc
    c.stop_seconds, c.fails_to_stop = 10, True

    async def crash_soon():
        await trio.sleep(1)
        a.crash()

    async with open_supervisor() as supervisor:
        await start_all(supervisor, abc)
        nursery.start_soon(crash_soon)
    assert diary.take() == "-a -c -b"
    assert "a crashed" in caplog.text
    assert "c cannot stop" in caplog.text


async def test_shutdown_does_not_wait_out_a_delay(diary, abc, autojump_clock):
    async with open_supervisor(budget=Budget(5, 60, 50, 50)) as supervisor:
        await start_all(supervisor, abc[:1])
        abc[0].crash()
        await trio.sleep(1)
    assert (trio.current_time(), diary.take()) == (1, "-a")


@pytest.mark.parametrize(("lingers_seconds", "expected"), [(0, "-late -a"), (100, "-a -late")])
async def test_a_child_started_during_shutdown_is_stopped_too(
    diary, abc, lingers_seconds, expected, autojump_clock
):
    async def leave_an_heir(me):
        me.ready()
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(lingers_seconds)
            supervisor.start_soon(Puppet(diary, "late", start_seconds=1).child())

    async with open_supervisor() as supervisor:
        await start_all(supervisor, abc[:1])
        await supervisor.start(Child("parent", leave_an_heir))
    assert diary.take() == expected


async def test_an_error_in_the_block_stops_the_children_and_comes_out_as_itself(diary, abc, autojump_clock):
    with pytest.raises(BoomError):
        async with open_supervisor() as supervisor:
            await start_all(supervisor, abc)
            raise BoomError
    assert diary.take() == "-c -b -a"


async def test_the_tree_shows_who_runs_under_whom(diary, abc, autojump_clock):
    a, b, _ = abc
    with become("root") as root:
        root.describe = lambda: {"answer": 42}
        async with open_supervisor() as supervisor:
            await supervisor.start(Child("branch", partial(supervise, [a.child()])))
            with become("bystander"):
                await supervisor.start(b.child())
            a.crash()
            await trio.sleep(1)
            tree = root.statistics()
        assert root.statistics()["children"] == []
    assert tree["detail"] == {"answer": 42}
    assert [child["name"] for child in tree["children"]] == ["branch", "b"]
    assert tree["children"][0]["children"] == [
        {"name": "a", "restarts": 1, "mailbox": {"waiting": 0, "capacity": 4}, "detail": {}, "children": []}
    ]


@pytest.mark.parametrize("strategy", ["one_for_one", "rest_for_one"])
async def test_any_storm_of_failures_ends_with_all_running_and_in_order(
    diary, strategy, caplog, autojump_clock
):
    caplog.set_level("CRITICAL")
    for seed in range(60):
        dice = Random(seed)
        puppets = [
            Puppet(diary, name, start_seconds=dice.randrange(3), stop_seconds=dice.randrange(3))
            for name in "abcd"
        ]
        async with open_supervisor(strategy, STEADY) as supervisor:
            await start_all(supervisor, puppets)
            for _ in range(15):
                puppet = dice.choice(puppets)
                puppet.failed_starts = dice.randrange(2)
                with suppress(ActorDownError):
                    puppet.crash()
                await trio.sleep(dice.randrange(4))
            last = {entry[1]: at for at, entry in enumerate((await diary.in_the_end()).split())}
            if strategy == "rest_for_one":
                assert sorted(last, key=last.get) == sorted(last), seed
        assert diary.take() == "-d -c -b -a", seed
