"""Tars that a guest or a stranger made: whatever they hold, they are read or refused, and soon."""

import io
import json
import os
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from moorage.guests.container.inside import archives as container
from moorage.guests.container.inside.plan import BadImage
from moorage.guests.interface import GuestError
from moorage.guests.vm import archives as vm
from moorage.model.errors import UsageError
from moorage.runtime.tars import Header
from moorage.web.client import bundles
from moorage.web.client.roots import inspect_root
from tests.guests.vm.shells import Recital
from tests.properties.budgets import budget

cheap = budget(30)

END = bytes(2 * tarfile.BLOCKSIZE)
DEEP = ["/".join(["d" * 250] * depth) for depth in range(1, 17)]
NAMES = st.sampled_from(
    ["a", "b", "a/b", "./a", "bin/sh", "bin/ls", "", ".", "..", "/a", "a/../..", "é" * 3000]
)
NUMBERS = st.sampled_from(["-512", "-1024", "-1", "0", "5", "1e999", "nan", "9" * 30, "", "x", "1,2,3", "\0"])
KEYS = "size", "mtime", "uid", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size", "GNU.sparse.realsize"
RECORDS = st.dictionaries(st.sampled_from(KEYS), NUMBERS, max_size=2) | st.sampled_from(
    [{"path": "a\0b"}, {"linkpath": "\0"}, {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}]
)


def entry(name, kind=tarfile.REGTYPE, body=b"", link="", size=None, **pax):
    header = tarfile.TarInfo(name)
    header.type, header.linkname, header.pax_headers = kind, link, pax
    header.size = len(body) if size is None else size
    form = tarfile.PAX_FORMAT if pax else tarfile.GNU_FORMAT
    return header.tobuf(form) + body + bytes(-len(body) % tarfile.BLOCKSIZE)


def with_records(name, kind, link, records):
    named = tarfile.TarInfo.create_pax_global_header(records)
    return entry("", tarfile.XHDTYPE, named[tarfile.BLOCKSIZE :].rstrip(b"\0")) + entry(name, kind, link=link)


def sparse_and_cut_short():
    block = bytearray(entry("a", tarfile.GNUTYPE_SPARSE))
    block[482] = 1  # More of its map is to follow.
    block[148:156] = b"%06o\0 " % tarfile.calc_chksums(block)[0]
    return bytes(block)


KINDS = st.sampled_from([bytes([each]) for each in b"000122556xgLKS?"])
SIZES = st.sampled_from([None] * 6 + [-512, -1, 700, 1 << 70])
ENTRIES = st.one_of(
    st.builds(entry, NAMES, KINDS, st.binary(max_size=30), NAMES, SIZES),
    st.builds(with_records, NAMES, KINDS, NAMES, RECORDS),
    st.just(sparse_and_cut_short()),
)
TARS = st.builds(
    lambda entries, end: b"".join(entries) + end,
    st.lists(ENTRIES, max_size=4),
    st.sampled_from([END, END, b"", b"junk" * 200]),
)


def take(function, content, *arguments):
    """Its answer, if it has one."""
    with tempfile.TemporaryDirectory() as folder:
        (out := Path(folder, "out")).mkdir()
        answer = None
        with suppress(GuestError):  # Any other error would count against the node.
            answer = trio.run(function, Recital(content), "", out, *arguments)
        assert os.listdir(folder) == ["out"]
        return answer


@cheap
@given(TARS)
@example(entry("a", tarfile.SYMTYPE) + END)
@example(entry("a", size=1 << 70))
@example(entry("..", size=1 << 70))
def test_a_vms_changes_are_plain_paths_or_its_own_fault(content):
    for change in take(vm.take_changes, content, 99, 1 << 20) or ():
        assert not {"", ".", ".."} & {*change.path.split("/")}
        assert change.kind != "link" or 0 < len(os.fsencode(change.source)) < 4096


@cheap
@given(TARS.filter(lambda content: b"\x80" not in content and b"9" * 30 not in content))
@example(entry("a", tarfile.SYMTYPE) + END)
@example(entry("a", tarfile.SYMTYPE, link="é" * 3000) + END)
@example(b"".join(entry(name, tarfile.DIRTYPE) for name in [*DEEP, f"{DEEP[-1]}/{'d' * 78}"]) + END)
def test_a_vms_prefix_is_rebuilt_or_its_own_fault(content):
    """A file that is larger than the node's disk is left out of this, for that may be the node's."""
    take(vm.take_tree, content, None)


@cheap
@given(TARS)
@example(entry("bin/sh") + sparse_and_cut_short())
def test_a_root_is_passed_on_with_plain_names_or_is_the_images_fault(content):
    with (
        tempfile.TemporaryFile() as file,
        tempfile.TemporaryFile() as copy,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(container.resource, "setrlimit", lambda *_: None)  # It has a process to itself.
        file.write(content)
        file.seek(0)
        try:
            container.give_away(file, copy, (7, 7))
        except BadImage:
            return
        except OSError as error:
            assert "larger than the node's free disk" in str(error)
            return
        copy.seek(0)
        with tarfile.open(fileobj=copy) as archive:
            assert all(each.uid == 7 and ".." not in each.name.split("/") for each in archive)


@cheap
@given(TARS)
def test_an_uploaded_root_is_described_or_refused(content):
    with tempfile.NamedTemporaryFile() as file, suppress(UsageError):
        Path(file.name).write_bytes(content)
        assert inspect_root(file.name).arch == ""


INDEXES = st.builds(
    lambda **fields: json.dumps({"system": "linux", "arch": "", "facts": {}} | fields).encode(),
    format=st.sampled_from([1, 1, 1, 2, None, "1"]),
    files=st.sampled_from([{"a": "0" * 64}, {"a": "0" * 64}, {"a": 1}, {}, [], None]),
)


@cheap
@given(INDEXES | st.binary(max_size=10), TARS)
@example(b"[" * 100_000, END)
@example(b'{"format": 1, "files": {"a": ""}}', entry("b", tarfile.XHDTYPE, size=1 << 50))
@example(b'{"format": 1, "files": {"a": ""}}', entry("b", size=-512))
def test_an_exported_base_is_read_or_refused(index, rest):
    class Api:
        def post(self, path, size):
            assert size >= 0
            raise UsageError("it was read")

    with tempfile.NamedTemporaryFile() as file, pytest.raises(UsageError):
        Path(file.name).write_bytes(entry(bundles.INDEX, body=index) + rest)
        bundles.import_(Api(), "base", file.name, print)


@pytest.mark.parametrize(
    "records", [b"1" * 60_000, b"60011 a=" + b"1" * 60_002 + b"\n", b"2 " * 30_000 + b"="], ids=len
)
def test_a_pax_header_does_not_hold_up_a_node_or_a_coordinator(tmp_path, records):
    (file := tmp_path / "root.tar").write_bytes(
        entry("bin/sh") + entry("", tarfile.XHDTYPE, records) + entry("a") + END
    )
    began = time.process_time()
    with pytest.raises(GuestError, match="pax header"):
        trio.run(vm.take_changes, Recital(file.read_bytes()), "", tmp_path, 9)
    with pytest.raises(UsageError, match="pax header"):
        inspect_root(str(file))
    assert time.process_time() - began < 0.5


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1, max_size=150) | st.just(
    "1" * 255
)


@cheap
@given(st.lists(st.tuples(TEXT, st.dictionaries(st.just("SCHILY.xattr.user.a"), TEXT)), max_size=3))
def test_a_sound_archive_reads_as_it_does_with_no_guard(members):
    content = b"".join(entry(name, body=b"body", comment="=\n", **pax) for name, pax in members) + END

    def read(mode, header):
        with tarfile.open(fileobj=io.BytesIO(content), mode=mode, tarinfo=header) as archive:
            return [(each.name, each.pax_headers, archive.extractfile(each).read()) for each in archive]

    assert read("r|", Header) == read("r:", Header) == read("r:", tarfile.TarInfo)
