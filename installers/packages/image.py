"""The coordinator's container image, as one file for `podman load` or `docker load`.

It is the payload and the C library, with no shell. That is two tar files and some JSON, so no engine is
needed to build it and no base image has to be trusted.
"""

import gzip
import hashlib
import json
import shutil
import tarfile
from pathlib import Path
from typing import Any

from moorage.installers import programs
from moorage.installers.packages import payload
from moorage.installers.packages.build import PREFIX, SUMMARY, Build, need, write

NAME = "localhost/moorage-coordinator"
USER = 65532
VOLUME = "/var/lib/moorage"

_TYPE = "application/vnd.oci.image."
_FILES = {
    "etc/passwd": f"root:x:0:0::/:/nonexistent\nmoorage:x:{USER}:{USER}::{VOLUME}:/nonexistent\n",
    "etc/group": f"root:x:0:\nmoorage:x:{USER}:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_SETTINGS = {
    "User": f"{USER}:{USER}",
    "Env": [f"PATH={PREFIX}/bin", f"MOORAGE_HOME={VOLUME}/coordinator"],
    "Entrypoint": [f"{PREFIX}/bin/moorage"],
    "Cmd": ["coordinator", "--no-announce"],
    "ExposedPorts": {"7443/tcp": {}},
    "Volumes": {VOLUME: {}},
    "WorkingDir": VOLUME,
}


def make(build: Build) -> Path:
    need("apt-get", "build it on Debian or Ubuntu, whose C library it takes")
    base, program, layout = (build.scratch / name for name in ("base", "program", "layout"))
    arch = build.spelled("amd64", "arm64")
    _lay_out_base(build, base, arch)
    payload.assemble(build, program / PREFIX.lstrip("/"))
    (layout / "blobs/sha256").mkdir(parents=True)
    layers, contents = zip(*(_layer(build, root, layout) for root in (base, program)), strict=True)
    labels = {"title": "Moorage coordinator", "description": SUMMARY, "version": build.version}
    config = _document(
        layout,
        "config",
        architecture=arch,
        os="linux",
        config=_SETTINGS
        | {"Labels": {f"org.opencontainers.image.{key}": text for key, text in labels.items()}},
        rootfs={"type": "layers", "diff_ids": contents},
    )
    manifest = _document(
        layout,
        "manifest",
        schemaVersion=2,
        mediaType=f"{_TYPE}manifest.v1+json",
        config=config,
        layers=layers,
    )
    tag = f"{NAME}:{build.version}"
    manifest["annotations"] = {"io.containerd.image.name": tag, "org.opencontainers.image.ref.name": tag}
    write(layout / "oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}))
    write(layout / "index.json", json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    # Docker's own store reads only this.
    listing = {"Config": _path(config), "RepoTags": [tag], "Layers": list(map(_path, layers))}
    write(layout / "manifest.json", json.dumps([listing]))
    _pack(layout, file := build.scratch / f"moorage-coordinator-{build.version}-{arch}.tar")
    return file


def _lay_out_base(build: Build, root: Path, arch: str) -> None:
    for name in "libc6", "libgcc-s1":
        programs.run("apt-get", "download", f"{name}:{arch}", cwd=build.scratch)
        (package,) = build.scratch.glob(f"{name}_*.deb")
        programs.run("dpkg-deb", "--extract", package, root)
        # Where scanners look for what an image with no package manager holds.
        write(root / "var/lib/dpkg/status.d" / name, programs.run("dpkg-deb", "--field", package))
        write(root / "licenses" / name, Path("/usr/share/doc", name, "copyright").read_text("utf-8"))
    shutil.copytree("/usr/share/common-licenses", root / "usr/share/common-licenses")
    for unused in [*root.rglob("gconv"), root / "usr/share/lintian", root / "usr/share/doc"]:
        shutil.rmtree(unused, ignore_errors=True)
    for name in (
        "lib",
        "lib64",
    ):  # Newer releases have all under /usr, and leave these links to another package.
        if not (root / name).exists() and (root / "usr" / name).exists():
            (root / name).symlink_to(f"usr/{name}")
    write(root / "etc/os-release", Path("/etc/os-release").read_text("utf-8"))
    for name, text in _FILES.items():
        write(root / name, text)
    for name, mode in ("/tmp", 0o1777), (VOLUME, 0o700), (f"{VOLUME}/coordinator", 0o700):
        (root / name.lstrip("/")).mkdir()
        (root / name.lstrip("/")).chmod(mode)


def _pack(root: Path, file: Path) -> None:
    def owned(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        owner = USER if f"/{entry.name}/".startswith(f"{VOLUME}/") else 0
        return entry.replace(uid=owner, gid=owner, uname="", gname="", mtime=int(entry.mtime), deep=False)

    with tarfile.open(file, "w") as archive:
        for path in sorted(root.iterdir()):
            archive.add(path, path.name, filter=owned)


def _layer(build: Build, root: Path, layout: Path) -> tuple[dict[str, Any], str]:
    """Its descriptor, and the digest of its content."""
    _pack(root, file := root.with_suffix(".tar"))
    plain = file.read_bytes()
    packed = gzip.compress(plain, 1 if build.quick else 6, mtime=0)
    return _blob(layout, "layer.v1.tar+gzip", packed), _digest(plain)


def _document(layout: Path, kind: str, /, **fields: object) -> dict[str, Any]:
    return _blob(layout, f"{kind}.v1+json", json.dumps(fields).encode())


def _blob(layout: Path, kind: str, content: bytes) -> dict[str, Any]:
    descriptor = {"mediaType": _TYPE + kind, "digest": _digest(content), "size": len(content)}
    (layout / _path(descriptor)).write_bytes(content)
    return descriptor


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _path(descriptor: dict[str, Any]) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"
