import time
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.errors import UsageError
from moorage.model.files import (
    Entry,
    check_entries,
    decode_manifest,
    encode_manifest,
    link_stays_inside,
    overlay,
    parents,
)

DIGEST = "0" * 64
_PATHS = st.lists(st.sampled_from(["a", "a.b", "b"]), min_size=1, max_size=3).map("/".join)
_ENTRIES = st.builds(
    Entry, _PATHS, st.sampled_from(["file", "folder", "link"]), st.just(DIGEST), st.just(0), st.just(0o644)
)


@pytest.mark.parametrize(
    "entries",
    [
        [Entry("../a", "folder")],
        [Entry("/a", "folder")],
        [Entry("a", "link", "/etc"), Entry("a/passwd", "file", DIGEST)],
        [Entry("a", "folder"), Entry("a", "link", "/etc")],
        [Entry("a", "file", "../../token")],
        [Entry("a", "file", DIGEST, mode=0o4755)],
        [Entry("a", "device")],
        [Entry("\ud800", "folder")],
        [Entry("a", "folder", size={})],
        [Entry("a", "link", "/etc"), Entry("a.b", "folder"), Entry("a/b/c", "folder")],
        [Entry("a/" * 3000 + "a", "folder")],
        [Entry("a", "link", "b" * 5000)],
        [Entry("a", "file", DIGEST, 10**400)],
    ],
)
def test_a_list_that_could_reach_outside_its_folder_is_refused(entries):
    with pytest.raises(UsageError):
        decode_manifest(encode_manifest(entries))


@given(st.lists(_ENTRIES, min_size=1, max_size=8))
def test_an_overlay_is_always_safe_and_the_last_entry_always_shows(entries):
    check_entries(merged := overlay(entries))
    assert entries[-1] in merged


def clash(one, other):
    pairs = (one, other), (other, one)
    return one.path == other.path or any(a.kind != "folder" and a.path in parents(b.path) for a, b in pairs)


@given(st.lists(_ENTRIES, max_size=8))
def test_an_overlay_hides_only_what_is_in_the_way_of_a_later_entry(entries):
    shown = []
    for entry in reversed(entries):
        shown += [] if any(clash(entry, later) for later in shown) else [entry]
    assert overlay(entries) == sorted(shown)
    with nullcontext() if len(shown) == len(entries) else pytest.raises(UsageError):
        check_entries(entries)


def test_deep_paths_cost_no_more_than_their_length():
    entries = [Entry(f"{number}/" + "a/" * 2000 + "a", "link", "b") for number in range(1000)]
    began = time.process_time()
    assert len(overlay(entries)) == len(decode_manifest(encode_manifest(entries)))
    assert time.process_time() - began < 1


@pytest.mark.parametrize(
    ("path", "target", "inside"),
    [
        ("a/b", "../c", True),
        ("a", "b/c", True),
        ("a", "../c", False),
        ("a", "/c", False),
        ("a/b", "x/../../c", False),
        ("a/b", "x/../c", False),
    ],
)
def test_a_link_stays_inside_only_if_no_other_link_could_lead_it_out(path, target, inside):
    assert link_stays_inside(path, target) == inside


def test_a_manifest_from_a_newer_release_says_so():
    with pytest.raises(UsageError, match="newer"):
        decode_manifest(b'{"version": 2}')


def test_a_manifest_is_read_no_further_than_its_limits():
    manifest = encode_manifest(Entry(name, "folder") for name in "abc")
    assert len(decode_manifest(manifest, 3)) == 3
    with pytest.raises(UsageError, match="more than 2 files"):
        decode_manifest(manifest, 2)
    with pytest.raises(UsageError, match="malformed"):
        decode_manifest(b'{"version": 1, "padding": [' + b"{}," * 100_000 + b"0]}")
