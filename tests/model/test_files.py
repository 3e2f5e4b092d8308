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
)

DIGEST = "0" * 64
_PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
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
    ],
)
def test_a_list_that_could_reach_outside_its_folder_is_refused(entries):
    with pytest.raises(UsageError):
        decode_manifest(encode_manifest(entries))


@given(st.lists(_ENTRIES, min_size=1, max_size=8))
def test_an_overlay_is_always_safe_and_the_last_entry_always_shows(entries):
    check_entries(merged := overlay(entries))
    assert entries[-1] in merged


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
