"""The .pkg: a product archive with no choices and no questions, which is what MDM installs."""

from pathlib import Path

from moorage import __version__
from moorage.installers import programs
from moorage.installers.packages import payload
from moorage.installers.packages.build import MACOS, PREFIX, STEP_SECONDS, Build, link, need, script, write

IDENTIFIER = "moorage.pkg"
_COMMAND = "/usr/local/bin/moorage"

# The command's link is not in the payload, which would reset the owner and mode of /usr/local/bin.
SCRIPTS = {
    "preinstall": script("before_replacing"),
    "postinstall": script(
        f'{{ mkdir -p {Path(_COMMAND).parent.as_posix()} && ln -sfn "$prefix/bin/moorage" {_COMMAND}; }} ||',
        '    echo "moorage: the command is not on the PATH; it is $prefix/bin/moorage" >&2',
        "after_installing",
    ),
}
UNINSTALL = script(
    '[ "$(id -u)" = 0 ] || { echo "moorage: this needs root; run it again with sudo" >&2 && exit 1; }',
    "before_removing",
    f'[ "$(readlink {_COMMAND})" != "$prefix/bin/moorage" ] || rm {_COMMAND}',
    'rm -rf "$prefix"',
    f"pkgutil --forget {IDENTIFIER}",
)
_DISTRIBUTION = """\
<?xml version="1.0" encoding="utf-8"?>
<installer-gui-script minSpecVersion="2">
  <title>Moorage</title>
  <product id="{identifier}" version="{version}"/>
  <options customize="never" require-scripts="false" hostArchitectures="{arch}"/>
  <domains enable_localSystem="true" enable_anywhere="false" enable_currentUserHome="false"/>
  <volume-check>
    <allowed-os-versions><os-version min="{macos}"/></allowed-os-versions>
  </volume-check>
  <choices-outline><line choice="moorage"/></choices-outline>
  <choice id="moorage" title="Moorage" visible="false"><pkg-ref id="{identifier}"/></choice>
  <pkg-ref id="{identifier}" version="{version}" onConclusion="none">component.pkg</pkg-ref>
</installer-gui-script>
"""


def make(build: Build) -> Path:
    for program in "pkgbuild", "productbuild":
        need(program, "build it on a Mac")
    top, version = build.scratch / "pkg", f"{__version__}.{build.revision}"
    payload.assemble(build, top / "root")
    link(top / "root/ssl/cert.pem", "/etc/ssl/cert.pem")
    write(top / "root/bin/uninstall", UNINSTALL, 0o755)
    for name, text in SCRIPTS.items():
        write(top / "scripts" / name, text, 0o755)
    arch = build.spelled("x86_64", "arm64")
    write(
        top / "distribution.xml",
        _DISTRIBUTION.format(identifier=IDENTIFIER, version=version, arch=arch, macos=MACOS),
    )
    programs.run(
        *("pkgbuild", "--root", top / "root", "--install-location", PREFIX, "--scripts", top / "scripts"),
        *(
            "--identifier",
            IDENTIFIER,
            "--version",
            version,
            "--ownership",
            "recommended",
            top / "component.pkg",
        ),
        seconds=STEP_SECONDS,
    )
    file = build.scratch / f"moorage-{build.version}-{arch}.pkg"
    programs.run(
        *("productbuild", "--distribution", top / "distribution.xml", "--package-path", top),
        *(("--sign", build.signer, "--timestamp") if build.signer else ()),
        file,
        seconds=STEP_SECONDS,
    )
    return file
