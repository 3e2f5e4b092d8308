"""A base from the tar of a root file system. It has no boot loader: QEMU starts its kernel directly."""

import lzma
import re
import stat
from collections.abc import Iterator, Mapping

from moorage.confinement.interface import GrantError
from moorage.guests.interface import GuestError
from moorage.guests.vm.linux import settings
from moorage.guests.vm.system import FirstBoot, Site
from moorage.model.guests import DISK_FILE, ROOT_FILE

KERNEL_FILE = "kernel"
INITRD_FILE = "initrd"

_MODULES = "virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4"
_MAX_MODULES = 64
_MAX_MODULE_BYTES = 16 << 20
_MAX_INITRD_BYTES = 48 << 20
"""The node holds it in memory. Debian's modules come to a few MiB."""
_NEEDED = {
    "usr/sbin/sshd": "openssh-server",
    "usr/bin/perl": "perl-base",
    "usr/bin/find": "findutils",
    "usr/bin/comm": "coreutils",
}
# The sandbox's user owns every file in truth. fakeroot keeps the owners that the tar names, in `_owners`.
# Left to itself it tries each chown for real too, which in a user namespace fails in a way that it passes on.
_FAKEROOT = "env", "FAKEROOTDONTTRYCHOWN=1", "fakeroot"
_UNPACK = f'mkdir _root; exec {" ".join(_FAKEROOT)} -s _owners tar -xp --numeric-owner -C _root -f "$0"'
_KERNELS = 'cd _root; for each in boot/vmlinuz-*; do test ! -f "$each" || echo "${each#*-}"; done | sort -V'
_MAKE_DISK = f"""
rm -f etc/fstab etc/machine-id etc/resolv.conf
touch etc/fstab etc/machine-id etc/resolv.conf
chmod 755 .
chown 0:0 .
cd ..
mke2fs -q -t ext4 -m 0 -J size=64 -E lazy_journal_init=1 -d _root _disk {settings.DISK_BYTES >> 10}k
qemu-img convert -f raw -O qcow2 _disk {DISK_FILE}
chmod -R u+rwX _root
rm -rf _disk _root
"""
_INIT = f"""#!/busybox sh
set -e
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do test ! -f "$module" || /busybox insmod "$module"; done
/busybox mount -t ext4 -o discard,noinit_itable /dev/vda /new
/busybox mount -o move /dev /new/dev
exec /busybox switch_root /new {settings.INIT}
"""


async def install(site: Site) -> FirstBoot:
    for program, package in ("fakeroot", "fakeroot"), ("mke2fs", "e2fsprogs"):
        if not await site.run(["sh", "-c", 'command -v "$0" || :', program]):
            raise GrantError(
                f"This node needs {program} to make a base from a root. Install {package} there."
            )
    await site.say("Unpacking the root")
    try:
        await site.run(["sh", "-ec", _UNPACK, site.sources[ROOT_FILE]])
    except GuestError as error:
        raise GuestError(f"the root is damaged, or is not a tar: {error}") from None
    look = 'for each; do test -f "_root/$each" || echo "$each"; done'
    missing = [_NEEDED[path] for path in _lines(await site.run(["sh", "-c", look, "sh", *_NEEDED]))]
    kernels = _lines(await site.run(["sh", "-c", _KERNELS]))
    if missing := missing + ([] if kernels else ["a kernel such as linux-image-cloud-amd64"]):
        raise GuestError(f"the root lacks {', '.join(missing)}; make it again with that")
    await site.run(["cp", f"_root/boot/vmlinuz-{kernels[-1]}", KERNEL_FILE])
    await _make_initrd(site, kernels[-1])
    await site.say("Making its disk")
    script = f"cd _root\n{settings.script(site.arch, site.public_key)}{_MAKE_DISK}"
    await site.run([*_FAKEROOT, "-i", "_owners", "sh", "-ec", script])
    return FirstBoot(restarts=False)


def _lines(output: bytes) -> list[str]:
    return output.decode(errors="replace").splitlines()


async def _make_initrd(site: Site, kernel: str) -> None:
    """A root's own runs udev, which takes several times as long as all the rest of a boot."""
    busybox = await site.run(["sh", "-c", "cat _root/usr/bin/busybox || cat _root/bin/busybox || :"])
    if busybox and b"/ld-" not in busybox[:4096] and (modules := await _modules(site, kernel)) is not None:
        files = {f"modules/{number:02}.ko": code for number, code in enumerate(modules)}
        await site.write(INITRD_FILE, b"".join(_cpio({"init": _INIT.encode(), "busybox": busybox} | files)))
        return
    try:
        await site.run(["cp", f"_root/boot/initrd.img-{kernel}", INITRD_FILE])
    except GuestError:
        raise GuestError("the root has no initrd for its kernel; make it again with busybox-static") from None


async def _modules(site: Site, kernel: str) -> list[bytes] | None:
    """In the order of loading. None if they are compressed in a way that Python cannot read."""
    find = ["sh", "-c", 'cd _root; find "lib/modules/$0/" -type f -name "*.ko*" || :', kernel]
    paths = {
        path.rpartition("/")[2].partition(".")[0].replace("-", "_"): path
        for path in _lines(await site.run(find))
    }
    if any(not path.endswith((".ko", ".ko.xz")) for path in paths.values()):
        return None
    seen: set[str] = set()
    ordered: list[bytes] = []
    held_bytes = 0

    async def add(name: str) -> None:
        nonlocal held_bytes
        if name not in paths or name in seen or len(seen) >= _MAX_MODULES:  # One with no file is built in.
            return
        seen.add(name)
        code = await site.run(["head", "-c", str(_MAX_MODULE_BYTES), f"_root/{paths[name]}"])
        try:
            code = (
                lzma.LZMADecompressor().decompress(code, _MAX_MODULE_BYTES)
                if paths[name].endswith(".xz")
                else code
            )
        except lzma.LZMAError:
            raise GuestError(f"the root's module {name} is damaged") from None
        if (held_bytes := held_bytes + len(code)) > _MAX_INITRD_BYTES:
            raise GuestError("the root's modules are too large; make it again without busybox-static")
        needs = re.search(rb"\0depends=([\w,-]*)\0", code)
        for needed in needs[1].decode().split(",") if needs else ():
            await add(needed.replace("-", "_"))
        ordered.append(code)

    for name in _MODULES:
        await add(name)
    return ordered


def _cpio(files: Mapping[str, bytes]) -> Iterator[bytes]:
    """In the `newc` format."""
    entries = [(name, stat.S_IFDIR, b"") for name in ("dev", "modules", "new")]
    entries += [(name, stat.S_IFREG, content) for name, content in files.items()]
    for inode, (name, kind, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        for part in (b"070701" + b"%08x" * 13 % fields + name.encode() + b"\0", content):
            yield part + bytes(-len(part) % 4)
