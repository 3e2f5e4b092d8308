import io
import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from moorage.runtime import blobs
from moorage.runtime.blobs import BlobStore
from moorage.runtime.files import write_whole
from moorage.runtime.packs import PACK_BYTES, PACK_PIECES, BlobError, Piece, describe, pack, unpack

CONTENT = Random(0).randbytes(400)
DIGEST = describe(CONTENT).digest
PIECES = [Piece(DIGEST, 400, at, CONTENT[at : at + 100]) for at in range(0, 400, 100)]


@pytest.fixture
def store(tmp_path):
    return BlobStore(tmp_path, durable=False)


def send(store, *sources):
    return [digest for data in pack(sources) for digest in store.receive(unpack(data), "ann")]


def test_many_small_blobs_travel_in_one_pack(store):
    sources = [describe(b"x" * size) for size in range(50)]
    assert len(list(pack(sources))) == 1
    assert send(store, *sources) == [source.digest for source in sources]
    assert sorted(blob.size for blob in store) == list(range(50))


def test_a_blob_appears_only_when_it_is_whole(store):
    assert store.receive(PIECES[:3], "ann") == []
    assert DIGEST not in store
    assert store.receive(PIECES[3:], "ann") == [DIGEST]
    assert store.read(DIGEST) == CONTENT


def test_a_transfer_resumes_after_a_restart(store, tmp_path):
    store.receive(PIECES[:2], "ann")
    again = BlobStore(tmp_path)
    assert again.missing([DIGEST], "ann") == {DIGEST: 200}
    assert send(again, describe(CONTENT)._replace(offset=200)) == [DIGEST]
    assert again.missing([DIGEST], "ann") == {}


@pytest.mark.parametrize(
    "pieces", [[Piece(DIGEST, 4, 0, b"evil")], [Piece(DIGEST, 400, 0, bytes(300)), PIECES[3]]]
)
def test_corrupt_content_is_refused_and_the_next_try_starts_afresh(store, pieces):
    with pytest.raises(BlobError, match="does not have that hash"):
        store.receive(pieces, "ann")
    assert store.missing([DIGEST], "ann") == {DIGEST: 0}


def test_a_leftover_longer_than_the_blob_does_not_block_it(store):
    store.receive([Piece(DIGEST, 900, 0, bytes(500))], "ann")
    send(store, describe(CONTENT)._replace(offset=store.missing([DIGEST], "ann")[DIGEST]))
    assert store.read(DIGEST) == CONTENT


def test_a_piece_that_leaves_a_gap_is_refused(store):
    with pytest.raises(BlobError, match="past the 100 held"):
        store.receive([PIECES[0], PIECES[2]], "ann")


def test_one_sender_cannot_spoil_anothers_transfer(store):
    store.receive(PIECES[:2], "ann")
    store.receive([Piece(DIGEST, 400, 0, bytes(300))], "bob")
    assert store.receive(PIECES[2:], "ann") == [DIGEST]


def test_a_senders_second_connection_does_not_break_its_first(store):
    store.receive(PIECES[:3], "ann")
    store.receive(PIECES[:1], "ann")
    assert store.receive(PIECES[3:], "ann") == [DIGEST]
    assert store.receive(PIECES[1:2], "ann") == [DIGEST]


def test_many_threads_can_send_one_blob_at_once(store):
    pieces = [Piece(DIGEST, 400, at, CONTENT[at : at + 2]) for at in range(0, 400, 2)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(store.receive, [pieces] * 6, ["ann", "bob"] * 3)) == [[DIGEST]] * 6
    assert store.read(DIGEST) == CONTENT


def test_a_large_blob_is_never_whole_in_memory(store, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(16 * PACK_BYTES)
    tracemalloc.start()
    try:
        source = store.add(tmp_path / "large")
        assert send(BlobStore(tmp_path / "other", durable=False), source) == [source.digest]
        assert tracemalloc.get_traced_memory()[1] < 6 * PACK_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("digest", ["../ca.pem", DIGEST.upper(), DIGEST + "\n"])
def test_only_a_digest_names_a_blob(store, digest):
    with pytest.raises(BlobError, match="not a SHA-256"):
        store.receive([Piece(digest, 1, 0, b"x")], "ann")


@pytest.mark.parametrize("length", [10, 100])
def test_a_pack_that_is_cut_short_is_refused(length):
    with pytest.raises(BlobError):
        list(unpack(io.BytesIO(next(pack([describe(CONTENT)]))[:length])))


def test_a_file_that_shrinks_is_not_sent():
    with pytest.raises(BlobError, match="shrank"):
        list(pack([describe(CONTENT)._replace(content=CONTENT[:-1])]))


@pytest.mark.parametrize("use", ["asked about", "sent again", "adopted"])
def test_a_blob_that_was_just_used_is_safe_from_a_collector(store, tmp_path, use):
    path = store.add(CONTENT).content
    os.utime(path, (0, 0))
    if use == "asked about":
        store.missing([DIGEST], "ann")
    elif use == "sent again":
        store.receive(PIECES[:1], "ann")
    else:
        os.rename(path, tmp_path / "old")
        store.adopt([(tmp_path / "old", DIGEST)])
    assert not store.remove(DIGEST, unused_since=time.time() - 60)
    assert store.remove(DIGEST, unused_since=time.time() + 60)


def test_only_stale_transfers_are_dropped(store):
    store.receive(PIECES[:1], "ann")
    store.drop_partial(time.time() - 60)
    assert store.missing([DIGEST], "ann") == {DIGEST: 100}
    store.drop_partial(time.time() + 60)
    assert store.missing([DIGEST], "ann") == {DIGEST: 0}


def test_a_transfer_is_not_dropped_while_it_is_being_verified(store, monkeypatch):
    def describe_during_a_sweep(path):
        store.drop_partial(time.time() + 60)
        return describe(path)

    monkeypatch.setattr(blobs, "describe", describe_during_a_sweep)
    assert store.receive([*PIECES[:2], *PIECES[1:]], "ann") == [DIGEST]


def test_a_blob_that_comes_in_order_is_not_read_again(store, monkeypatch):
    monkeypatch.delattr(blobs, "describe")
    assert [store.receive([piece], "ann") for piece in PIECES] == [[], [], [], [DIGEST]]


def test_a_piece_that_overwrites_hashed_content_is_found_out(store):
    with pytest.raises(BlobError, match="does not have that hash"):
        store.receive([*PIECES[:3], PIECES[1]._replace(data=bytes(100)), PIECES[3]], "ann")


def test_a_packs_blobs_are_all_synced_before_any_is_named(tmp_path, monkeypatch):
    store, synced = BlobStore(tmp_path), []

    def sync(path):
        synced.append((Path(path).read_bytes() if os.path.isfile(path) else "names", len(list(store))))

    monkeypatch.setattr(blobs, "sync_path", sync)
    send(store, *(describe(b"%d" % number) for number in range(9)))
    assert sorted(synced[:-1]) == [(b"%d" % number, 0) for number in range(9)]
    assert synced[-1] == ("names", 9)


def test_a_sync_that_fails_leaves_none_of_its_pack(tmp_path, monkeypatch):
    def sync(path):
        if Path(path).read_bytes() == b"5":
            raise OSError("the disk failed")

    store = BlobStore(tmp_path)
    monkeypatch.setattr(blobs, "sync_path", sync)
    with pytest.raises(OSError, match="the disk failed"):
        send(store, *(describe(b"%d" % number) for number in range(9)))
    assert list(tmp_path.glob("*/*")) == []


def test_a_pack_holds_a_bounded_number_of_blobs():
    packs = pack([describe(b"")] * (PACK_PIECES + 1))
    assert [len(list(unpack(data))) for data in packs] == [PACK_PIECES, 1]


def test_a_durable_store_syncs_a_name_before_it_owns_to_the_blob(tmp_path, monkeypatch):
    store, synced = BlobStore(tmp_path), []
    monkeypatch.setattr(blobs, "sync_path", lambda path: synced.append(os.path.relpath(path, tmp_path)))
    with pytest.raises(BlobError):
        store.receive([*PIECES, Piece("0" * 64, 1, 0, b"x")], "ann")
    assert store.missing([DIGEST], "ann") == store.missing([DIGEST], "ann") == {}
    assert [path.split(os.sep)[0] for path in synced] == ["partial", "sha256"]


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    write_whole(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        write_whole(tmp_path / "file", "not bytes")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
