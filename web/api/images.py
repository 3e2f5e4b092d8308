"""Operations on the catalogue of images and bases."""

import time
from functools import partial
from typing import Any, TypedDict

import trio
from attrs import field, frozen

from moorage.actors.coordinator import hosting
from moorage.actors.coordinator.record import images
from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import NotFoundError
from moorage.model.guests import KINDS, Facts, Image, Kind, System
from moorage.model.images import check_image
from moorage.model.placement import unmeasured
from moorage.model.settings import parse_name
from moorage.runtime.codec import converter
from moorage.web.api.builds import demand_room
from moorage.web.api.operations import Nothing, operation
from moorage.web.api.requests import LONGEST_WAIT_SECONDS, caller, current
from moorage.web.api.sessions import check_key


def kind_of(text: str) -> Kind:
    if text not in KINDS:
        raise NotFoundError(f"{text[:40]!r} is no kind of guest; there are {' and '.join(KINDS)}")
    return text


class ImageList(TypedDict):
    images: list[images.Entry]


@operation("GET", "/images", "viewer", stable=True)
async def list_images(*, kind: Kind | None = None) -> ImageList:
    """The containers' images and the VMs' bases."""
    return {"images": await current().coordinator.record.read(lambda db: images.listing(db, kind))}


class ImageDetail(images.Entry):
    files: dict[str, str]
    """The hash of each, by its name."""
    facts: dict[str, Any]


@operation("GET", "/images/<kind>/<name>", "viewer", stable=True)
async def show_image(kind: str, name: str) -> ImageDetail:
    """One image or base. `kind` is `container` or `vm`."""

    def view(db: Db) -> ImageDetail:
        image = images.image_of(row := images.find(db, kind_of(kind), name))
        return {**images.shown(db, row), "files": image.files, "facts": converter.unstructure(image.facts)}

    return await current().coordinator.record.read(view)


@operation("POST", "/images/<kind>/<name>/check", "operator")
async def check_image_name(kind: str, name: str, *, size: int = 0) -> Nothing:
    """Fail if the caller could not import an image of that name and size now, before it is sent."""
    demand_room(size)
    who, which, name = caller(), kind_of(kind), parse_name(name)
    await current().coordinator.record.read(
        lambda db: images.demand_free(db, who.user, who.may("admin"), which, name)
    )
    return {}


@frozen
class NewImage:
    files: dict[str, str]
    """The hash of each, by its name: `root.tar` for a container, and for a VM those that its build left."""
    system: System = "linux"
    arch: str = ""
    facts: Facts = field(factory=Facts)


@operation("POST", "/images/<kind>/<name>", "operator", stable=True)
async def import_image(kind: str, name: str, body: NewImage) -> images.Entry:
    """Enter files that were uploaded as an image or a base, perhaps in place of one that is not in use."""
    coordinator, who = current().coordinator, caller()
    check_image(given := Image(kind_of(kind), name, body.system, body.arch, body.files, facts=body.facts))
    image = await trio.to_thread.run_sync(images.weighed, coordinator.blobs, given)
    return await coordinator.record.write(
        lambda db: images.put(db, time.time(), who.user, who.may("admin"), image)
    )


@operation("POST", "/images/<kind>/<name>/remove", "operator", stable=True)
async def remove_image(kind: str, name: str) -> Nothing:
    """Remove an image or a base that no session and no unfinished batch uses."""
    who, which = caller(), kind_of(kind)
    await current().coordinator.record.write(
        lambda db: images.remove(db, time.time(), who.user, who.may("admin"), which, name)
    )
    return {}


class Uploaded(TypedDict):
    digest: str | None
    """Once it has ended."""


@operation("POST", "/uploads/<key>", "operator")
async def upload_piece(key: str, body: bytes, *, offset: int = 0, end: bool = False) -> Uploaded:
    """Store a large file in pieces, without knowing its hash. `key` is 32 random hex digits."""
    check_key(key)
    append = partial(current().coordinator.blobs.append, f"{caller().user}:{key}", offset, body, end=end)
    stored = await trio.to_thread.run_sync(append)
    return {"digest": stored.digest if stored else None}


class Measuring(TypedDict):
    measuring: list[str]
    """The nodes that have yet to say what they can host."""


@operation("POST", "/guests/measure", "viewer")
async def measure_guests(*, wait_ms: int = 0) -> Measuring:
    """Have each node try the kinds of guest that it has not yet, and wait up to 30 seconds for them."""
    seconds = min(wait_ms / 1000, LONGEST_WAIT_SECONDS)
    return {"measuring": await hosting.measure(current().coordinator, seconds)}


class Environments(Measuring):
    environments: list[hosting.Choice]


@operation("GET", "/environments", "viewer")
async def list_environments(*, session: bool = False) -> Environments:
    """Each image and base, with why no node can run a job or a `session` in it, as far as is measured."""
    coordinator = current().coordinator
    listed, nodes = await coordinator.record.read(images.listing), hosting.nodes_of(coordinator)
    return {
        "environments": [hosting.choice(nodes, entry, lasting=session) for entry in listed],
        "measuring": unmeasured(nodes, {entry["kind"] for entry in listed}),
    }
