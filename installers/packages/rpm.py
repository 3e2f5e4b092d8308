"""The .rpm, for Fedora, and Red Hat Enterprise Linux and its kin."""

from pathlib import Path

from moorage import __version__
from moorage.installers import programs
from moorage.installers.packages import payload
from moorage.installers.packages.build import GLIBC, PREFIX, STEP_SECONDS, SUMMARY, Build, need, script, write

# $1 counts the versions that will be installed. Only by %posttrans are the old one's files gone.
SCRIPTS = {
    "pre": script("before_replacing"),
    "preun": script('[ "$1" != 0 ] || before_removing'),
    "posttrans": script("after_installing"),
}
_SPEC = """\
# The payload is complete as it is: nothing is to be stripped, compiled, linked to or rewritten.
%global __os_install_post %{{nil}}
%global debug_package %{{nil}}
%global _build_id_links none
%global _buildhost moorage
%global _binary_payload {packing}
%global _binary_filedigest_algorithm 8

Name: moorage
Version: {version}
Release: {revision}
Summary: Sandboxed jobs and coding agents
License: MIT and others
AutoReqProv: no
Requires: glibc >= {glibc}, libgcc, ca-certificates, shadow-utils
Suggests: podman, git, openssh-server

%description
{summary}.

%install
mkdir -p "%{{buildroot}}"
mv "%{{_topdir}}"/files/* "%{{buildroot}}"

%files
%defattr(-,root,root,-)
{prefix}
/usr/bin/moorage
"""


def make(build: Build) -> Path:
    need("rpmbuild", "install rpm-build, or on Debian rpm")
    top = build.scratch / "rpm"
    payload.assemble_for_linux(build, top / "files", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem")
    spec = _SPEC.format(
        packing="w1.gzdio" if build.quick else "w6T0.xzdio",
        version=__version__,
        revision=build.revision,
        glibc=GLIBC,
        summary=SUMMARY,
        prefix=PREFIX,
    )
    scripts = (f"\n%{name}\n{text.replace('%', '%%')}" for name, text in SCRIPTS.items())
    write(top / "moorage.spec", "".join([spec, *scripts]))
    programs.run(
        *("rpmbuild", "--quiet", "-bb", "--target", f"{build.spelled('x86_64', 'aarch64')}-linux"),
        *("--define", f"_topdir {top}", "--define", f"_dbpath {top}/db", top / "moorage.spec"),
        seconds=STEP_SECONDS,
    )
    (file,) = top.glob("RPMS/*/*.rpm")
    return file
