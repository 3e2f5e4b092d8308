"""Operations that make images and bases. A build is a batch of one job, whose output is its progress."""

import shutil
from typing import Annotated, Any, TypedDict

import trio
from attrs import evolve, frozen

from moorage.actors.coordinator import hosting
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import builds, images
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import ID_DIGITS, resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.model.access import Caller
from moorage.model.builds import Request, disk_bytes, spec_of, title_of
from moorage.model.errors import MoorageError, NotFoundError
from moorage.model.jobs import Job, Spec
from moorage.model.units import format_size
from moorage.web.api.batches import MEASURING_SECONDS, Submitted
from moorage.web.api.operations import Within, operation
from moorage.web.api.requests import caller, current
from moorage.web.api.sessions import check_key

UNSENT = "0" * 64
"""In a check, for the hash of a file."""


def _spec(db: Db, who: Caller, request: Request, size: int) -> Spec:
    """`size` is that of the request's files."""
    source = images.image_of(images.find(db, request.kind, request.source)) if request.source else None
    spec = spec_of(request, source)
    images.demand_free(db, who.user, who.may("admin"), request.kind, request.name)
    assert spec.image is not None
    return spec if source else evolve(spec, image=evolve(spec.image, size=size))


async def _demand_node(spec: Spec) -> None:
    coordinator = current().coordinator
    assert spec.image is not None
    needs = evolve(spec.needs, disk_bytes=disk_bytes(spec.image))
    await hosting.measure(coordinator, MEASURING_SECONDS, needs)
    if obstacle := hosting.obstacle(hosting.nodes_of(coordinator), needs):
        raise MoorageError(f"no node can build it: {obstacle}")


def demand_room(size: int) -> None:
    if size and size > (free := shutil.disk_usage(current().coordinator.folder).free):
        raise MoorageError(
            f"the coordinator must keep {format_size(size)} for it, and its disk has {format_size(free)} "
            "free; make room there, perhaps with `moorage gc`"
        )


class Checked(TypedDict):
    title: str


@operation("POST", "/builds/check", "operator")
async def check_build(body: Request, *, size: int = 0) -> Checked:
    """Fail as the build would at its start, but before its files are sent. Their hashes may be empty, and
    `size` is theirs together."""
    who, request = caller(), evolve(body, files=dict.fromkeys(body.files, UNSENT))
    spec = await current().coordinator.record.read(lambda db: _spec(db, who, request, size))
    assert spec.image is not None
    await _demand_node(spec)
    demand_room(size + disk_bytes(spec.image) // 2)  # What is sent, and what comes back.
    return {"title": title_of(request, spec.image)}


@frozen
class NewBuild:
    key: str
    """32 random hex digits. The batch's id is the start of them."""
    build: Request


@operation("POST", "/builds", "operator", stable=True)
async def start_build(body: NewBuild) -> Submitted:
    """Start a build. If it succeeds, the coordinator enters what it made in the catalogue."""
    coordinator, who, request = current().coordinator, caller(), body.build
    check_key(body.key)

    def known(db: Db) -> bool:
        query = "SELECT 1 FROM batches WHERE id = ? AND key = ? AND user = ?"
        return bool(db.execute(query, (body.key[:ID_DIGITS], body.key, who.user)).fetchone())

    def act(size: int, desk: Desk[Any]) -> str:
        if known(desk.db):
            return ""
        spec = _spec(desk.db, who, request, size)
        assert spec.image is not None
        origin = {"title": title_of(request, spec.image), "single": True}
        return desk.submit(who.user, Submission(body.key, spec, 1, 1, [None], [Job()], origin))

    obstacle = ""
    if spec := await coordinator.record.read(lambda db: None if known(db) else _spec(db, who, request, 0)):
        assert spec.image is not None
        start = await trio.to_thread.run_sync(images.weighed, coordinator.blobs, spec.image)
        await _demand_node(evolve(spec, image=start))
        obstacle = await coordinator.scheduler.call(lambda desk: act(start.size, desk))
    return {"id": body.key[:ID_DIGITS], "obstacle": obstacle}


class BuildList(TypedDict):
    builds: list[builds.Listed]


@operation("GET", "/builds", "viewer", stable=True)
async def list_builds(*, limit: Annotated[int, Within(1, 1000)] = 20) -> BuildList:
    """The latest builds, newest first."""
    return {"builds": await current().coordinator.record.read(lambda db: builds.listing(db, limit))}


@operation("GET", "/builds/<target>", "viewer", stable=True)
async def show_build(target: str) -> builds.Listed:
    """One build, with what it made."""

    def view(db: Db) -> builds.Listed:
        if not (row := resolve(db, target).batch)["builds"]:
            raise NotFoundError(f"the batch {row['id']} is not a build")
        return builds.shown(db, row)

    return await current().coordinator.record.read(view)
