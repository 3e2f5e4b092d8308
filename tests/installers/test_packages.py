"""The .rpm, the .pkg, the image and the AppArmor profile, as far as they can be tried on Debian."""

import os
import shutil
import subprocess
import tempfile
from xml.etree import ElementTree

import pytest

from moorage import __version__
from moorage.confinement.linux.advice import apparmor_profile
from moorage.runtime.joincode import JoinCode
from tests.commands import Moorage, need
from tests.guest.image import _apt_sources
from tests.installers.builds import BUILD_SECONDS, build, output, traces_of_this_machine

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, pytest.mark.timeout(BUILD_SECONDS)]

# They keep what they were given, and make an empty file.
_APPLES_TOOLS = """#!/bin/sh
set -eu
printf '%s\\n' "$@" >"$KEPT/${0##*/}.words"
[ "$1" != --root ] || cp -R "$2/.." "$KEPT/pkg"
for last; do :; done
: >"$last"
"""


def test_the_rpm_builds_and_its_payload_runs_a_job(tmp_path, project):
    need("rpmbuild", "rpm", "rpm2archive", "unshare")
    file, root = build("rpm", tmp_path, "--revision", 7), tmp_path / "root"
    query = "rpm", f"--dbpath={tmp_path}/db", "--query", "--package", file
    assert output(*query, "--queryformat=%{VERSION}-%{RELEASE} %{BUILDHOST}") == f"{__version__}-7 moorage"
    assert set(output(*query, "--queryformat=[%{FILEUSERNAME}\n]").split()) == {"root"}
    assert '"$1" != 0 ] || before_removing' in output(*query, "--queryformat=%{PREUN}")
    root.mkdir()
    with file.open("rb") as packed:
        output("sh", "-c", "rpm2archive - | tar -xz", stdin=packed, cwd=root)
    assert traces_of_this_machine(root) == []

    moorage = Moorage(tmp_path / "home", project)
    moorage.prefix = [root / "opt/moorage/bin/python3", "-I", root / "opt/moorage/bin/moorage"]
    moorage.env["PYTHONUSERBASE"] = str(tmp_path / "user")
    (mine := tmp_path / "user/lib/python3.13/site-packages").mkdir(parents=True)
    (mine / "trio.py").write_text("raise SystemExit('a user package was loaded')")
    try:
        assert moorage("run", "echo", "hello").stdout == "hello\n"
        assert moorage.json("doctor")["controls"]["files"]["level"] == "enforced"
    finally:
        moorage.close()
    where = output(
        moorage.prefix[0], "-I", "-c", "import ssl; print(ssl.get_default_verify_paths().openssl_cafile)"
    )
    assert where == "/opt/moorage/ssl/cert.pem\n"
    assert os.readlink(root / "opt/moorage/ssl/cert.pem").startswith("/etc/pki/")


def test_the_pkgs_files_are_for_apple_silicon_and_its_tools_are_told_what_mdm_needs(tmp_path):
    (tools := tmp_path / "tools").mkdir()
    for name in "pkgbuild", "productbuild":
        (tools / name).write_text(_APPLES_TOOLS)
        (tools / name).chmod(0o755)
    (tools / "codesign").symlink_to("/bin/true")
    env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "KEPT": str(tmp_path)}
    signer = 'Developer ID Installer: A & B "C" (X1)'
    build("pkg", tmp_path / "an odd 'folder'", "--sign", signer, env=env)

    root = tmp_path / "pkg/root"
    assert traces_of_this_machine(root) == []
    mach_o_for_arm64 = bytes.fromhex("cffaedfe0c000001")
    assert (root / "bin/python3").read_bytes()[:8] == mach_o_for_arm64
    assert (root / "lib/libssl.3.dylib").exists() and not list(root.rglob("pyroute2"))
    assert all(mach_o_for_arm64 in path.read_bytes() for path in root.rglob("*.so"))
    assert all(os.access(path, os.X_OK) for path in (*tmp_path.glob("pkg/scripts/*"), root / "bin/uninstall"))
    told = (tmp_path / "pkgbuild.words").read_text().splitlines()
    product = ElementTree.parse(tmp_path / "pkg/distribution.xml").find("product").attrib
    assert product == {
        "id": told[told.index("--identifier") + 1],
        "version": told[told.index("--version") + 1],
    }
    assert signer in (tmp_path / "productbuild.words").read_text().splitlines()


def test_apparmor_4_accepts_the_profile(tmp_path):
    """Debian 12's is too old, so this unpacks Debian 13's."""
    need("mmdebstrap")
    source = next(line for line in _apt_sources() if line.split()[2] == "bookworm").replace(
        "bookworm", "trixie"
    )
    output(
        "mmdebstrap",
        "--mode=chrootless",
        "--variant=extract",
        "--include=apparmor",
        "trixie",
        tmp_path,
        source,
    )
    (loader,) = tmp_path.glob("usr/lib/*/ld-linux*")
    parser = [
        loader,
        "--library-path",
        loader.parent,
        tmp_path / "usr/sbin/apparmor_parser",
        "--config-file=/dev/null",
    ]
    parser += ["--skip-kernel-load", "--skip-cache", "--base", tmp_path / "etc/apparmor.d"]
    parser += ["--kernel-features", tmp_path / "etc/apparmor.d/abi/4.0"]
    profile = apparmor_profile("moorage-package", "/opt/moorage/bin/python3")
    assert "userns" in output(*parser, "--debug", input=profile)
    assert subprocess.run(parser, input=profile.replace("userns", "users"), text=True).returncode


_IN_PODMAN = """
podman() { command podman --runtime=runc --cgroup-manager=cgroupfs --events-backend=none "$@"; }
export CONTAINERS_STORAGE_CONF="$HOME/storage.conf"
printf '%s\\n' '[storage]' 'driver = "overlay"' 'options.overlay.ignore_chown_errors = "true"' >storage.conf
name=$(podman load --quiet --input image.tar | sed 's/.*: //')
podman image inspect --format '{{.Config.User}}' "$name"
for round in 1 2; do
    podman run --detach --name it --user 0 --network host --volume fleet:/var/lib/moorage \\
        "$name" coordinator --no-announce --listen 127.0.0.1:7443 >&2
    until podman logs it 2>&1 | grep -q 'listening for nodes'; do
        [ "$(podman inspect --format '{{.State.Running}}' it)" = true ] || { podman logs it >&2 && exit 1; }
        sleep 1
    done
    podman exec it moorage join-code
    podman stop --time 120 it >&2
    podman inspect --format '{{.State.ExitCode}}' it
    podman rm it >&2
done
"""


def test_rootless_podman_runs_the_image_and_a_new_container_is_the_same_fleet(tmp_path):
    """`nobody` has no subordinate ids, so the container's one user is its root."""
    need("podman", "runc", "unshare", "setpriv", "ip")
    if os.geteuid():
        pytest.skip("needs root, to become nobody in namespaces of its own")
    file = build("image", tmp_path)
    with tempfile.TemporaryDirectory(prefix="image-", dir="/tmp") as home:
        shutil.copy(file, f"{home}/image.tar")
        shutil.chown(home, "nobody")
        # Podman's own processes end with the PID namespace.
        apart = "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
        nobody = (
            'ip link set lo up && exec setpriv --reuid nobody --regid nogroup --clear-groups sh -euc "$0"'
        )
        env = {"PATH": "/usr/sbin:/usr/bin:/bin", "HOME": home, "XDG_RUNTIME_DIR": home, "TMPDIR": home}
        user, first, ended, second, _ = output(
            *apart, "sh", "-c", nobody, _IN_PODMAN, env=env, cwd=home
        ).split()
    assert (user, ended) == ("65532:65532", "0")
    assert JoinCode.decode(first).authority == JoinCode.decode(second).authority
