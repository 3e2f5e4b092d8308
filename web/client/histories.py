"""A repository's history as packs, each with its index, which the seat would take far longer to make.

Nearly all of a history is the same from one session to the next. So the home notes which blob holds the first
pack, and while the coordinator has that, only what is newer is packed and sent. Nodes cache it.
"""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress

from moorage.model.files import is_digest
from moorage.runtime import system
from moorage.runtime.packs import Source
from moorage.web.client.api import Api
from moorage.web.client.git import Git
from moorage.web.client.parcels import write_parcel

NEWER_COMMITS = 500
"""With more than these on top, the first pack is made anew."""

_PACK = ("-c", "core.fsync=none", "-c", "pack.packSizeLimit=0", "pack-objects", "-q", "--revs", "--window=0")


class History:
    def __init__(self, api: Api, git: Git, scratch: str) -> None:
        self.digests: list[str] = []
        self.sources: list[Source] = []
        self._api = api
        self._git = git
        self._scratch = scratch

    def pack(self, common: str, tips: Collection[str], *, cut_at: Collection[str] = ()) -> None:
        """`common` is the repository's own folder. The parents of `cut_at` are left out."""
        # Git would put its drafts in the user's repository, so it gets an empty one that borrows from that.
        os.makedirs(f"{self._scratch}/objects/info")
        with open(f"{self._scratch}/objects/info/alternates", "wb") as alternates:
            alternates.write(os.fsencode(f"{common}/objects\n"))
        name = hashlib.sha256(os.fsencode(common)).hexdigest()[:32]
        note, cuts = self._api.home.path / "histories" / name, [f"--shallow {each}" for each in cut_at]
        digest, sent = "", list[str]()
        with suppress(OSError, ValueError):
            digest, *sent = note.read_text().split()
        fits = not cuts and is_digest(digest) and self._is_start_of(sent, tips)
        if fits and not self._api.post("/blobs/missing", [digest]):
            self.digests.append(digest)
            if newer := sorted(set(tips) - set(sent)):
                self._add([*newer, *(f"^{each}" for each in sent)])
            return
        self._add([*cuts, *sorted(tips)])
        if not cuts:
            with suppress(OSError):
                self._api.home.path.mkdir(system.FOLDER_MODE, parents=True, exist_ok=True)
                note.parent.mkdir(exist_ok=True)
                draft = note.with_name(f"{name}.{os.urandom(8).hex()}")
                draft.write_text(" ".join([self.digests[0], *tips]))
                draft.replace(note)

    def _is_start_of(self, sent: Collection[str], tips: Collection[str]) -> bool:
        """A commit of another branch, or one that has been taken back since, must not go along."""

        def beyond(some: Collection[str], others: Collection[str]) -> int:
            counting = self._git.start("rev-list", "--count", "--stdin")
            counted, _ = counting.communicate(
                "\n".join([*some, *(f"^{each}" for each in others), ""]).encode()
            )
            return int(counted) if counting.returncode == 0 else NEWER_COMMITS + 1

        return bool(sent) and not beyond(sent, tips) and beyond(tips, sent) <= NEWER_COMMITS

    def _add(self, wanted: list[str]) -> None:
        scratch, env = self._scratch, {"GIT_OBJECT_DIRECTORY": f"{self._scratch}/objects"}
        packing = self._git.start(*_PACK, "--delta-base-offset", f"{scratch}/pack", env=env)
        name = self._git.finish(packing, "\n".join([*wanted, ""])).strip()
        files = (f"pack-{name}.{kind}" for kind in ("pack", "idx"))
        members = {f".git/objects/pack/{file}": f"{scratch}/{file}" for file in files}
        self.sources.append(write_parcel(f"{scratch}/history.tar", members))
        self.digests.append(self.sources[-1].digest)
