"""What passes between the node, a seat's own processes and its folders."""

import os
import socket
import sys
import tempfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.confinement import trees, workspace
from moorage.confinement.interface import SandboxError
from tests.properties.budgets import budget

if sys.platform != "linux":
    pytest.skip("it is about Linux's seats", allow_module_level=True)

from moorage.confinement.linux import sandbox, view, wire

cheap = budget(30)
PATHS = st.lists(st.sampled_from(["a", "b", "a", "b", "..", ".", ""]), min_size=1, max_size=3).map("/".join)
NAMES = st.sampled_from(["a", "a/b", "a/b/c", "./a//b", "b"]) | PATHS
TARGETS = st.sampled_from(["..", "../..", "b"])


@cheap
@given(st.lists(st.tuples(st.integers(0, 255), st.binary(max_size=20))), st.integers(1, 30))
def test_frames_come_back_however_they_are_cut(frames, cut):
    whole, buffer, taken = b"".join(wire.frame(*each) for each in frames), bytearray(), []
    for at in range(0, len(whole), cut):
        buffer += whole[at : at + cut]
        while frame := wire.take_frame(buffer):
            taken.append(frame)
    assert (taken, buffer) == (frames, b"")


@cheap
@given(st.integers(0, 8), st.binary(min_size=20, max_size=40))
def test_a_keepers_exit_is_read_or_cuts_the_seat_off(ending, rest):
    with socket.socket(socket.AF_UNIX) as connection:
        link = sandbox.Link(connection)
        try:
            assert sandbox.decode_exit(link, bytes([ending]) + rest).ending == wire.ENDINGS[ending]
        except SandboxError:
            assert link.broken == sandbox.NONSENSE


@cheap
@given(st.lists(st.tuples(NAMES, st.sampled_from(["file", "folder", "link", "link"]), TARGETS), max_size=8))
def test_no_list_of_inputs_touches_anything_outside_the_work_folder(inputs):
    with tempfile.TemporaryDirectory() as outer:
        os.makedirs(top := f"{outer}/x/x/x/work")
        with open(source := f"{outer}/source", "w"):
            pass
        before = {path: status.st_ctime_ns for path, status in trees.walk(outer) if "work" not in path}
        given_inputs = [(path, kind, source if kind == "file" else to, 0o755) for path, kind, to in inputs]
        with suppress(workspace.BadInput):
            workspace.place(top, given_inputs, None)
        assert {
            path: status.st_ctime_ns for path, status in trees.walk(outer) if "work" not in path
        } == before


@cheap
@given(
    st.dictionaries(st.sampled_from(["b", "a/a", "a/b"]), PATHS.filter(lambda to: to.strip("/") == to != "")),
    PATHS,
)
def test_a_path_through_links_resolves_as_the_kernel_has_it(links, path):
    with tempfile.TemporaryDirectory() as top:
        os.mkdir(f"{top}/a")
        for name, target in links.items():
            os.symlink(target, f"{top}/{name}")
        resolved = view.resolve(f"{top}/{path}", {})
        if os.path.exists(f"{top}/{path}"):
            assert os.path.samefile(resolved or "/", f"{top}/{path}")
            assert os.path.realpath(resolved or "/") == (resolved or "/")
