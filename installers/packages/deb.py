"""The .deb, for Debian and Ubuntu."""

import hashlib
from pathlib import Path

from moorage.installers import programs
from moorage.installers.packages import payload
from moorage.installers.packages.build import GLIBC, PREFIX, STEP_SECONDS, SUMMARY, Build, need, script, write

# With DPKG_ROOT, dpkg is filling another root, and this machine's services are none of its business.
_ONLY_HERE = '[ -z "${DPKG_ROOT:-}" ] || exit 0'
# Only a signal makes a prerm fail. dpkg then goes on after failed-upgrade, or backs out by abort-remove.
SCRIPTS = {
    "prerm": script(
        _ONLY_HERE, "case $1 in upgrade | failed-upgrade) before_replacing ;; remove) before_removing ;; esac"
    ),
    "postinst": script(
        _ONLY_HERE, "case $1 in configure | abort-upgrade | abort-remove) after_installing ;; esac"
    ),
}


def make(build: Build) -> Path:
    need("dpkg-deb", "build it on Debian or Ubuntu")
    payload.assemble_for_linux(build, top := build.scratch / "deb", "/etc/ssl/certs/ca-certificates.crt")
    return pack(build, top)


def pack(build: Build, top: Path) -> Path:
    notice = (build.source / "LICENSE").read_text("utf-8")
    write(
        top / "usr/share/doc/moorage/copyright", f"{notice}\nSee {PREFIX}/licenses for what comes with it.\n"
    )
    files = sorted(path for path in top.rglob("*") if path.is_file() and not path.is_symlink())
    sums = (
        f"{hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()}  {path.relative_to(top)}\n"
        for path in files
    )
    write(top / "DEBIAN/md5sums", "".join(sums))
    fields = {
        "Package": "moorage",
        "Version": build.version,
        "Architecture": (arch := build.spelled("amd64", "arm64")),
        "Maintainer": "The Moorage authors",
        "Installed-Size": sum(-(-path.stat().st_size // 1024) for path in files),
        "Depends": f"libc6 (>= {GLIBC}), libgcc-s1, ca-certificates, passwd",
        "Suggests": "podman, runc, uidmap, git, openssh-server",
        "Section": "admin",
        "Priority": "optional",
        "Description": f"sandboxed jobs and coding agents\n {SUMMARY}.",
    }
    write(top / "DEBIAN/control", "".join(f"{name}: {value}\n" for name, value in fields.items()))
    for name, text in SCRIPTS.items():
        write(top / "DEBIAN" / name, text, 0o755)
    file = build.scratch / f"moorage_{build.version}_{arch}.deb"
    packing = ("-Zgzip", "-z1") if build.quick else ("-Zxz",)
    programs.run("dpkg-deb", "--root-owner-group", *packing, "--build", top, file, seconds=STEP_SECONDS)
    return file
