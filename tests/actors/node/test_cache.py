"""The cache over a real store and disk. Its courier takes packs from a second store, with no network."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from attrs import evolve

from moorage.actors.node.cache import Cache
from moorage.actors.node.link import RefusedError
from moorage.confinement.interface import GrantError
from moorage.model.files import Entry, encode_manifest
from moorage.model.jobs import Job, Spec
from moorage.runtime import system
from moorage.runtime.blobs import BlobStore
from moorage.runtime.packs import pack, unpack
from moorage.runtime.supervisor import Child, open_supervisor

MIB = 1 << 20
BIG = os.urandom(2 * MIB)


class Bench:
    def __init__(self, folder):
        self.folder, self.far = folder / "cache", BlobStore(folder / "far", durable=False)
        self.fetches, self.queue = [], []

    async def fetch(self, attempt, digests, tree=""):
        if any(digest not in self.far for digest in digests):
            raise RefusedError("the coordinator has lost a file")
        if wanted := self.cache.blobs.missing(digests, "far"):
            self.fetches.append(list(wanted))
        for data in pack(map(self.far.source, wanted)):
            self.cache.blobs.receive(unpack(data), "far")
        await trio.lowlevel.checkpoint()

    @asynccontextmanager
    async def running(self, limit_bytes=1 << 30):
        blobs = BlobStore(self.folder, durable=False)
        self.cache = Cache(self.folder, blobs, self, limit_bytes, None, lambda _: self.queue)
        await self.cache.sweep()
        async with open_supervisor() as supervisor:
            await supervisor.start(Child("cache", self.cache.run, self.cache.mailbox, "temporary"))
            yield self.cache

    def entry(self, path, content):
        return Entry(path, "file", self.far.add(content).digest, len(content), 0o644)

    def spec(self, **files):
        entries = [self.entry(path, content) for path, content in files.items()]
        return Spec(("true",), tree=self.far.add(encode_manifest(entries)).digest)

    async def layer(self, pins=None, **files):
        (layer,), _ = await self.cache.inputs("a", self.spec(**files), Job(), [] if pins is None else pins)
        return layer

    def used_bytes(self):
        return sum(path.lstat().st_size for path in self.folder.rglob("*") if not path.is_dir())

    def times_fetched(self, content):
        return sum(self.far.add(content).digest in digests for digests in self.fetches)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


async def until(condition):
    with trio.fail_after(10):
        while not condition():
            await trio.to_thread.run_sync(int)


async def test_a_large_input_takes_its_room_once_and_has_one_name(bench):
    async with bench.running() as cache:
        file = await bench.layer(big=BIG) / "big"
        assert (file.read_bytes() == BIG, file.is_symlink(), file.stat().st_nlink) == (True, False, 1)
        assert bench.used_bytes() < len(BIG) + 4096
        (output := cache.scratch_path()).write_bytes(BIG)
        await cache.admit([(output, bench.far.add(BIG).digest, len(BIG))], [])
        assert bench.used_bytes() < len(BIG) + 4096


@pytest.mark.parametrize("size", [1, 2 * MIB], ids=["copied", "laid out"])
async def test_files_are_handed_to_no_folder_outside_the_jobs(bench, tmp_path, size):
    async with bench.running() as cache:
        spec = Spec(("true",), cwd="../../../escaped", handed=bench.spec(file=BIG[:size]).tree)
        with pytest.raises(GrantError, match="leaves the job's folder"):
            await cache.inputs("a", spec, Job(), [])
    assert not (tmp_path / "escaped").exists()


async def test_each_further_use_of_a_large_blob_gets_a_file_of_its_own(bench):
    async with bench.running():
        first, second = await bench.layer(a=BIG, b=BIG), await bench.layer(c=BIG)
        files = first / "a", first / "b", second / "c"
        assert len({file.lstat().st_ino for file in files if file.read_bytes() == BIG}) == 3
        assert bench.times_fetched(BIG) == 1


@pytest.mark.parametrize(("fate", "fetched"), [("kept", 1), ("damaged", 2), ("gone", 2)])
async def test_a_lent_blob_outlasts_a_restart_unless_it_was_harmed(bench, fate, fetched):
    async with bench.running():
        file = await bench.layer(big=BIG) / "big"
    if fate == "damaged":
        file.write_bytes(bytes(len(BIG)))
    elif fate == "gone":
        file.unlink()
    async with bench.running():
        assert (await bench.layer(big=BIG) / "big").read_bytes() == BIG
    assert bench.times_fetched(BIG) == fetched


async def test_a_layer_that_goes_gives_its_blob_back_and_a_used_one_stays(bench):
    async with bench.running(limit_bytes=5 * MIB) as cache:
        old = await bench.layer(pins := [], big=BIG)
        cache.unpin(pins)
        new = await bench.layer(other=(other := os.urandom(4 * MIB)))
        await until(lambda: not old.exists() and bench.far.add(BIG).digest not in cache.blobs)
        assert (new / "other").read_bytes() == other
        assert not any(path.is_symlink() and not path.exists() for path in bench.folder.rglob("*"))
        assert (await bench.layer(big=BIG) / "big").read_bytes() == BIG


async def test_a_layer_stays_while_a_job_reads_its_blob_from_the_store(bench):
    async with bench.running(limit_bytes=5 * MIB) as cache:
        old = await bench.layer(pins := [], big=BIG)
        job = Job(files=(bench.entry("own", BIG),))
        _, (placement,) = await cache.inputs("a", Spec(("true",)), job, [])
        cache.unpin(pins)
        new = await bench.layer(pins, other=os.urandom(4 * MIB))
        cache.unpin(pins)
        await until(lambda: not new.exists())
        assert old.exists() and Path(placement.source).read_bytes() == BIG


async def test_a_layer_that_cannot_be_laid_out_gives_its_blob_back(bench):
    async with bench.running() as cache:
        with pytest.raises(OSError, match="too long"):
            await bench.layer(**{"big": BIG, "z" * 300: b"x"})
        assert list(cache.scratch.iterdir()) == []
        assert (await bench.layer(big=BIG) / "big").read_bytes() == BIG
        assert bench.times_fetched(BIG) == 1 and bench.used_bytes() < len(BIG) + 4096


async def test_after_the_first_job_a_shared_input_costs_no_wait_and_no_copy(bench):
    async with bench.running() as cache:
        spec = bench.spec(big=BIG, **{f"small{number}": b"%d" % number for number in range(100)})
        layers, _ = await cache.inputs("a", spec, Job(), [])
        with trio.testing.assert_no_checkpoints():
            assert await cache.inputs("b", spec, Job(), pins := []) == (layers, [])
        assert len(pins) == 1


async def test_the_small_files_of_waiting_jobs_come_in_one_fetch(bench):
    jobs = [Job(files=(bench.entry("in", b"%d" % number),)) for number in range(20)]
    bench.queue = jobs[2:]
    async with bench.running() as cache:
        async with trio.open_nursery() as nursery:
            for job in jobs[:2]:
                nursery.start_soon(cache.inputs, "a", Spec(("true",)), job, [])
        for job in bench.queue:
            await cache.inputs("a", Spec(("true",)), job, [])
    assert list(map(len, bench.fetches)) == [19, 1]


async def test_a_job_does_not_fail_for_a_waiting_jobs_lost_file(bench):
    bench.queue = [Job(files=(Entry("in", "file", "0" * 64, 1),))]
    async with bench.running() as cache:
        _, (own,) = await cache.inputs("a", Spec(("true",)), Job(files=(bench.entry("in", b"mine"),)), [])
        assert Path(own.source).read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("shared", "own", "cwd", "said"),
    [
        ({"big": BIG, "..\\..\\out": b""}, "a", "", "allows no"),
        ({"big": BIG, "BIG": b""}, "a", "", "for one name"),
        ({"in/big": BIG}, "IN/Big", "", "for one name"),
        ({"in/big": BIG}, "IN", "", "for one name"),
        ({"small": b""}, "Small", "", "for one name"),
        ({}, "nul.txt", "", "device NUL"),
        ({}, "a", "..\\out", "allows no"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
async def test_a_windows_node_lays_out_no_input_that_it_would_misname(
    bench, monkeypatch, shared, own, cwd, said
):
    job = Job(files=(bench.entry(own, b"own"),))
    monkeypatch.setattr(system, "NAME", "windows")
    async with bench.running() as cache:
        with pytest.raises(GrantError, match=said):
            await cache.inputs("a", evolve(bench.spec(**shared), cwd=cwd), job, [])
        assert not [path for path in cache.scratch.rglob("*") if "out" in path.name]
        (layer,), placed = await cache.inputs(
            "a", bench.spec(big=BIG), Job(files=(bench.entry("ok", b""),)), []
        )
        assert (layer / "big").read_bytes() == BIG and [each.path for each in placed] == ["ok"]
