"""The session actor: one stay, from its first brief to its outcome. The workspace outlasts it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Protocol

import trio
from attrs import evolve

from moorage.actors.node.cache import Cache, Key
from moorage.actors.node.courier import Courier
from moorage.actors.node.link import Dial
from moorage.actors.node.workspaces import Workspaces
from moorage.actors.seat.channels import answer_summons
from moorage.actors.seat.desktop.setup import desktop_environment, start_desktop
from moorage.actors.seat.furnisher import furnish
from moorage.actors.seat.job import JobRun
from moorage.actors.seat.place import Place
from moorage.actors.seat.proxy import Watcher
from moorage.actors.seat.reporter import Reporter
from moorage.actors.seat.scribe import Scribe
from moorage.actors.seat.seat import Done, outcome_of
from moorage.actors.seat.stay import Stay
from moorage.actors.seat.turns import Turns
from moorage.confinement.interface import Terms
from moorage.model.backlog import Attempt
from moorage.model.bindings import bind
from moorage.model.credentials import Binding
from moorage.model.guests import is_mirrored
from moorage.model.jobs import Outcome
from moorage.model.messages import Output, Refused
from moorage.model.session_messages import Brief, Enter, Ready, Summon, Unfurnished
from moorage.model.sessions import IDLE
from moorage.model.transcript import Notice
from moorage.model.units import format_duration
from moorage.runtime.actor import Actor, become, ungrouped
from moorage.runtime.supervisor import Child, Supervisor, open_supervisor

FLUSH_SECONDS = 3
"""For the last reports of a stay that was cut short. One that ends by itself waits until they are stored."""

_CANCELLED = Outcome("cancelled", detail="it was cancelled")


class OpenPlace(Protocol):
    def __call__(
        self, job: JobRun, bindings: tuple[Binding, ...], watcher: Watcher
    ) -> AbstractAsyncContextManager[Place]: ...


class SessionRun(JobRun):
    """To its node it is a job like any other, to be stopped, frozen and accounted for."""

    def __init__(
        self, attempt: Attempt, cache: Cache, courier: Courier, send: Callable[[Output], None], dial: Dial
    ) -> None:
        super().__init__(attempt, cache, courier, send)
        self._dial = dial
        self._reporter = Reporter(dial, attempt.id, self._hear, self._choke)
        self._scribe = Scribe(self._reporter.report)
        self._turns = Turns(self._scribe, dial, attempt.id)
        self._life = trio.CancelScope()
        self._attending: trio.CancelScope | None = None
        """Within `_life`. An orderly stop cancels this first, and so leaves time for a VM's mirror."""
        self._flushing = trio.CancelScope()
        self._briefed = trio.Event()
        self._stay: Stay | None = None
        self._channels: Supervisor | None = None
        self._choked = False

    def stop(self, why: Outcome = _CANCELLED) -> None:
        self._end(why)
        self._flushing.relative_deadline = FLUSH_SECONDS

    def _end(self, why: Outcome) -> None:
        super().stop(why)
        (self._attending if self._attending and why.succeeded else self._life).cancel()

    def freeze(self, frozen: bool) -> None:
        super().freeze(frozen)
        if self._stay is not None:
            self._stay.lodging.freeze(frozen or self._choked)

    async def say(self, note: str) -> None:
        await super().say(note)
        self._scribe.write(Notice(note))

    def _choke(self, choked: bool) -> None:
        self._choked = choked
        self.freeze(self._frozen)

    def _hear(self, message: Brief | Summon | Refused) -> None:
        match message:
            case Refused(reason):
                self._end(Outcome("cancelled", detail=reason))
                self._flushing.cancel()
            case Brief(stop=why) if why:
                self._end(Outcome("exit", 0, why))
            case Brief():
                self._brief = message
                self._briefed.set()
                if self._stay is not None:
                    self._stay.rebrief(message)
                    self._turns.route(self._stay)
            case Summon(ticket) if self._stay and self._channels:
                answer = partial(answer_summons, self._stay, self._dial, Enter(self.attempt.id, ticket))
                self._channels.start_soon(Child("channel", answer, restart="temporary"))

    async def sit(
        self, open_place: OpenPlace, workspaces: Workspaces, done: Callable[[Done], None], me: Actor
    ) -> None:
        """The body of its seat, which serves nothing else."""
        me.ready()
        try:
            outcome = await self._live(open_place, workspaces)
        except Exception as error:
            outcome = outcome_of(error, self)
        done(Done(None, self, outcome))

    async def _live(self, open_place: OpenPlace, workspaces: Workspaces) -> Outcome:
        attempt = self.attempt
        if lost := [name for name in attempt.spec.secrets if name not in attempt.secrets]:
            return Outcome("no_secret", detail=f"the secret {lost[0]} was removed or unshared", began=False)
        self._scribe.hide(attempt.secrets.values())
        with become(f"session {attempt.spec.session}"):
            async with open_supervisor() as supervisor:
                await supervisor.start(Child("link", self._reporter.run))
                try:
                    with self._life:
                        await self._briefed.wait()
                        async with workspaces.hold(attempt.spec.session) as exists:
                            if self._brief.made and not exists:
                                return Outcome(
                                    "no_workspace", detail="its workspace is no longer on its node"
                                )
                            await self._lodge(open_place, workspaces)
                except Exception:
                    self._scribe.end_run()
                    with trio.move_on_after(FLUSH_SECONDS):
                        await self._reporter.flush()
                    raise
                self._scribe.end_run()
                with self._flushing:
                    await self._reporter.flush()
        assert self.stopped is not None
        return evolve(self.stopped, began=self.began)

    async def _lodge(self, open_place: OpenPlace, workspaces: Workspaces) -> None:
        attempt, needs, casting = self.attempt, self.attempt.spec.needs, self._brief.casting
        if mirrored := is_mirrored(attempt.spec.image):
            await workspaces.mirrors.spoil(attempt.spec.session)
        async with open_place(self, casting.bindings if casting else (), self._turns) as place:
            self.began, self.arrival, since = True, None, trio.current_time()
            proxy = f"http://127.0.0.1:{place.proxy_port}"
            env = {"MOORAGE_SESSION": attempt.spec.session, "MOORAGE_PROXY": proxy}
            env |= desktop_environment(attempt.spec.image) if self._brief.desktop else {}
            self._turns.bound_secrets, secrets = bind(attempt.spec, attempt.secrets, place.bindings)
            terms = Terms(
                place.env_with(attempt.spec.env) | secrets | env,
                needs.cpus or None,
                needs.memory_bytes or place.memory_cap,
                needs.disk_bytes or None,
            )
            lodging = None
            try:
                async with place.sandbox.lodge(terms) as lodging:
                    with trio.CancelScope() as self._attending:
                        await self._attend_stay(Stay(lodging, place, self._scribe, self._brief), place)
                    if mirrored:
                        await workspaces.mirrors.make(attempt.spec.session, lodging, needs.disk_bytes)
            finally:
                if lodging is not None and self.stopped is not None:
                    cpu_seconds, peak = lodging.usage()
                    self.stopped = evolve(
                        self.stopped,
                        wall_seconds=round(trio.current_time() - since, 3),
                        cpu_seconds=cpu_seconds,
                        peak_memory_bytes=peak,
                    )

    async def _attend_stay(self, stay: Stay, place: Place) -> None:
        async def mind_limits() -> None:
            ending = await stay.lodging.ended()
            self.stop(Outcome(ending.ending, ending.code, ending.detail))

        self._stay = stay
        try:
            self._turns.route(stay)
            self.freeze(self._frozen)
            with ungrouped():
                async with trio.open_nursery() as nursery, open_supervisor() as self._channels:
                    nursery.start_soon(mind_limits)
                    with stay.in_use():
                        unprepared, new = bool(stay.brief.steps), not stay.brief.made
                        await self._furnish(stay)
                        if stay.brief.desktop:
                            await self._start_desktop(stay, place, nursery, new)
                        self._scribe.write(Ready())
                        if unprepared:  # A step that the record has not heard of would be run over the work.
                            await self._reporter.flush()
                    if stay.brief.casting or stay.brief.uncast:
                        nursery.start_soon(self._turns.run, stay)
                    await stay.until_idle(lambda: bool(self._turns.waiting(stay)))
                    idle = format_duration(stay.brief.allowance.idle_seconds)
                    self._end(Outcome("exit", 0, f"{IDLE} for {idle}"))
                    await trio.sleep_forever()
        finally:
            self._stay = self._channels = None
            stay.closing = True

    async def _furnish(self, stay: Stay) -> None:
        pins: list[Key] = []
        try:
            trouble = await furnish(stay, lambda digest: self._cache.blob(self.attempt.id, digest, pins))
        finally:
            self._cache.unpin(pins)
        if trouble:
            self._give_up(stay, trouble)

    def _give_up(self, stay: Stay, trouble: str) -> None:
        self._turns.last_prompt = max((each.number for each in stay.brief.prompts), default=0)
        self._scribe.write(Unfurnished(trouble, self._turns.last_prompt))

    async def _start_desktop(self, stay: Stay, place: Place, nursery: trio.Nursery, new: bool) -> None:
        """A first prompt is not spent on a session that lacks its desktop. A later one may be to mend it."""
        trouble = await start_desktop(stay, place, self.attempt.spec.image, self._reporter.backlog, nursery)
        if trouble and new:
            self._give_up(stay, trouble)
        elif trouble:
            self._scribe.write(Notice(trouble, warning=True))
