"""macOS cannot run here, so its branches run on Linux, with doubles for the calls that only it has."""

import errno
import fcntl
import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import pytest

from moorage.runtime.blobs import BlobStore
from moorage.runtime.files import write_whole
from moorage.runtime.system import posix


@pytest.fixture
def drive(monkeypatch):
    drive = SimpleNamespace(flushed=[], cached=[], failure=0)

    def full_sync(descriptor, command):
        assert command == 51
        if drive.failure:
            raise OSError(drive.failure, os.strerror(drive.failure))
        drive.flushed.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(posix, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: drive.cached.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "sync", lambda: None)
    return drive


def inodes(*paths):
    return [os.stat(path).st_ino for path in paths]


def test_on_macos_files_and_blobs_are_flushed_past_the_drives_cache(drive, tmp_path):
    write_whole(tmp_path / "key", b"1")
    assert drive.flushed == inodes(tmp_path / "key", tmp_path)
    blob = BlobStore(tmp_path).add(b"content")
    assert (drive.flushed[-2:], drive.cached) == (inodes(blob.content, tmp_path / "sha256"), [])


def test_on_macos_a_tree_is_written_out_and_then_flushed(drive, tmp_path):
    (top := tmp_path / "top").mkdir()
    (top / "file").touch()
    os.mkfifo(top / "pipe")
    posix.sync_tree(top)
    assert (drive.cached, drive.flushed) == (inodes(top, top / "file"), inodes(tmp_path))


def test_on_macos_only_a_file_system_that_cannot_flush_gets_less(drive, tmp_path):
    drive.failure = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        posix.sync_path(tmp_path)
    drive.failure = errno.ENOTSUP
    posix.sync_path(tmp_path)
    assert drive.cached == inodes(tmp_path)


def test_a_daemon_takes_fewer_files_where_the_stated_limit_is_refused(monkeypatch):
    def set_limit(_, limits):
        if limits[0] > 24576:
            raise ValueError("current limit exceeds maximum limit")
        taken.append(limits[0])

    taken = []
    monkeypatch.setattr(os, "umask", lambda _: None)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, 2**63 - 1))
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    posix.prepare_daemon()
    assert taken == [10240]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_on_macos_the_private_coordinator_leaves_its_starter_without_a_fork(tmp_path):
    script = """if True:
        import os, sys
        from moorage.cli.coordinator_process import _leave_starter
        print(os.getpid(), flush=True)
        sys.platform, os.fork = "darwin", None
        _leave_starter()
        print(any("STARTER" in name for name in os.environ))"""
    first, second, inherited = subprocess.check_output([sys.executable, "-c", script], timeout=60).split()
    assert first != second and inherited == b"False"
