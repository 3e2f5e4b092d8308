"""Small file systems of the run's own, which can be filled or frozen without harm to any other."""

import ctypes
import errno
import os
import subprocess
from contextlib import contextmanager

_CLONE_NEWNS = 0x20000
_BLOCK_BYTES = 4096

# The thaw hangs on a pipe, for nothing can kill a process that waits on a frozen file system.
_FREEZER = 'fsfreeze --freeze "$0" || exit; trap "" HUP INT TERM PIPE; echo; read _; fsfreeze --unfreeze "$0"'


def keep_mounts_private():
    """From here on no other process sees this one's mounts, and they end with it. Call it with one thread."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


class Disk:
    def __init__(self, folder, size_bytes):
        self.folder, self._size_bytes = folder, size_bytes
        self._image = folder.with_suffix(".ext4")
        with self._image.open("xb") as image:
            image.truncate(size_bytes)
        folder.mkdir()
        layout = f"-q -m 0 -b {_BLOCK_BYTES} -i 8192 -E lazy_itable_init=1,lazy_journal_init=1"
        subprocess.run(["mkfs.ext4", *layout.split(), self._image], check=True)
        subprocess.run(["mount", "-o", "loop,noinit_itable", self._image, folder], check=True)
        self._device = folder.stat().st_dev

    def _check_own(self):
        assert self.folder.stat().st_dev == self._device != self.folder.parent.stat().st_dev

    @contextmanager
    def full(self):
        self._check_own()
        filler, taken, step = self.folder / "filler", 0, self._size_bytes
        try:
            with filler.open("xb") as file:
                while step >= _BLOCK_BYTES:
                    try:
                        os.posix_fallocate(file.fileno(), taken, step)
                        taken += step
                    except OSError as error:
                        if error.errno != errno.ENOSPC:
                            raise
                    step //= 2
            yield
        finally:
            filler.unlink(missing_ok=True)

    @contextmanager
    def frozen(self):
        """Every write waits until the block ends."""
        self._check_own()
        command, pipe = ["sh", "-c", _FREEZER, self.folder], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as freezer:
            assert freezer.stdout.readline(), f"cannot freeze {self.folder}"
            yield

    def close(self):
        subprocess.run(["umount", "--lazy", self.folder], check=True)
        self._image.unlink()
