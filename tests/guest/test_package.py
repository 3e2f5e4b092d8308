"""The .deb and the services under a real systemd, with a coordinator on the host."""

import json
import re
import shlex
import shutil
import time
from contextlib import closing

import pytest

from moorage import __version__
from moorage.runtime.joincode import JoinCode
from tests.commands import eventually
from tests.fleets import Fleet
from tests.guest.image import CHECKOUT, USER, cached_image
from tests.guest.machine import PATIENCE_SECONDS, open_guest
from tests.guests.container.images import debian_root
from tests.installers.builds import build, output, traces_of_this_machine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_SECONDS)]

# The guest's dpkg has no record of the packages that were unpacked into it, the C library among them.
INSTALL = "dpkg --force-depends --force-unsafe-io --install"
HOME = "/var/lib/moorage/node"
UNIT = "/etc/systemd/system/moorage-node.service"
LOOK_SECONDS = 1
NEXT_VERSION = f"9{__version__[1:]}"
ENGINES = ("apparmor", "crun", "curl", "docker.io", "podman", "uidmap")
AWKWARD = """a "b" 'c' $HOME %h \\n ; é"""


def patiently(condition):
    """Each look starts a Python, so looking all the time would take a core from the guest."""
    return eventually(lambda: condition() or time.sleep(LOOK_SECONDS), PATIENCE_SECONDS)


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return build("deb", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="module")
def unpacked(deb):
    output("dpkg-deb", "--raw-extract", deb, folder := deb.with_name("unpacked"))
    return folder


@pytest.fixture(scope="module")
def next_deb(deb, unpacked):
    """The same, but for the version that it and its node give."""
    top = shutil.copytree(unpacked, deb.with_name("next"), symlinks=True)
    (code,) = top.glob("opt/moorage/lib/*/site-packages/moorage/__init__.py")
    for file in code, *code.parent.glob("__pycache__/__init__.*"), top / "DEBIAN/control":
        file.write_bytes(file.read_bytes().replace(__version__.encode(), NEXT_VERSION.encode()))
    output("dpkg-deb", "-Znone", "--build", top, file := deb.with_name("next.deb"))
    return file


class Bed:
    """A guest that can reach a fleet. Given a package, it has no `moorage` but that one's."""

    def __init__(self, guest, fleet, deb=None):
        self.guest, self.fleet = guest, fleet
        fleet.cli.seconds = 3 * PATIENCE_SECONDS
        if deb:
            self.root("rm /usr/local/bin/moorage; touch /var/lib/dpkg/status; mkdir -p /etc/moorage")
            self.root.send(deb, "moorage.deb")
        self.root.share_port(fleet.port)

    @property
    def root(self):
        return self.guest.login("root")

    def code(self):
        return self.fleet.cli("join-code").stdout.strip()

    def online(self, name="guest", version=__version__):
        def ready():
            node = self.fleet.node(name)
            return node.get("state") == "online" and node["version"] == version and node

        return patiently(ready)

    def reboot(self):
        self.guest.reboot()
        self.root.share_port(self.fleet.port)

    def run(self, *words, **options):
        return self.fleet.cli("run", *words, **options).stdout

    def key(self):
        return json.loads(self.root(f"cat {HOME}/joined/membership.json").stdout)["key"]


@pytest.fixture
def bed(image, new_fleet):
    with open_guest(image, "6.12") as guest:
        yield Bed(guest, new_fleet())


@pytest.fixture(scope="module")
def joined(image, deb, tmp_path_factory):
    """A bed in which the package was installed with a code, and that code."""
    folder = tmp_path_factory.mktemp("fleet")
    with closing(Fleet(folder, folder)) as fleet, open_guest(image, "6.12") as guest:
        code = (bed := Bed(guest, fleet, deb)).code()
        bed.root("echo lxd:100000:65536 >/etc/subuid; echo lxd:150000:65536 >/etc/subgid")
        bed.root("cat >/etc/moorage/join-code", input=f"\ufeff{code}\r\n")
        print(bed.root(f"MOORAGE_NODE_FLAGS='--label room=lab' {INSTALL} moorage.deb").stderr)
        yield bed, code


def test_the_deb_holds_nothing_of_this_machine_and_its_needs_can_be_met(deb, unpacked):
    assert traces_of_this_machine(unpacked) == []
    assert "Inst moorage " in output("apt-get", "install", "--simulate", deb)
    licences = unpacked / "opt/moorage/licenses"
    assert {"python", "openssl"} <= {path.parent.name for path in licences.glob("*/*")}
    assert not list(unpacked.rglob("*readline*.so*"))


def test_it_joins_unattended_and_runs_a_job_in_its_own_leaf_with_memory_enforced(joined):
    bed, code = joined
    node = bed.online()
    assert (node["tier"], node["labels"]) == ("namespaces", {"room": "lab"})
    assert {node["controls"][name]["level"] for name in ("memory", "cpu", "processes")} == {"enforced"}
    places = "/etc/moorage /etc/systemd /var/lib/moorage /var/log /run/log /proc/[0-9]*/{cmdline,environ}"
    assert bed.root(f"grep -rlsF -f - {places}", input=code, code=None).stdout == ""
    assert bed.root("grep -h moorage /etc/subuid /etc/subgid").stdout == "moorage-node:215536:65536\n" * 2

    user, cgroup = bed.run("--memory", "64M", "--shell", "id -un; cat /proc/self/cgroup").split()
    assert user == "moorage-node"
    assert re.fullmatch(r"0::/system\.slice/moorage-node\.service/moorage-\w+/\d+/\w+", cgroup)
    hog = "dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=400M"
    job = bed.fleet.cli.json("run", "--memory", "64M", "--", *hog, code=137)
    assert job["reason"] == "out_of_memory"
    assert job["peak_memory_bytes"] <= 64 << 20, "it was watched, and not held by the kernel"


@pytest.mark.exhaustive
def test_it_keeps_its_identity_through_a_reboot_an_upgrade_and_a_purge(joined, next_deb):
    bed, _ = joined
    key = bed.key()
    bed.reboot()
    assert bed.run("echo", "back") == "back\n"

    bed.root.send(next_deb, "next.deb")
    bed.root(f"{INSTALL} next.deb")
    assert bed.online(version=NEXT_VERSION)["labels"] == {"room": "lab"}
    assert [node["name"] for node in bed.fleet.cli.lines("nodes")] == ["guest"]

    bed.root("dpkg --purge moorage")
    assert bed.root(f"find /opt/moorage {UNIT}; pgrep -u moorage-node", code=None).stdout == ""
    assert bed.key() == key


@pytest.mark.exhaustive
def test_a_failed_install_leaves_no_account_ids_home_or_unit(bed):
    traces = (
        "getent passwd moorage-node; getent group moorage-node; ls /etc/subuid /etc/subgid; "
        "find /var/lib/moorage /etc/systemd/system -name 'moorage*'"
    )
    spent = JoinCode.decode(bed.code())._replace(secret="0" * 32).encode()
    said = bed.root("moorage service install node --join-file -", input=spent, code=1).stderr
    assert "cannot join" in said and "Nothing is installed" in said
    assert bed.root(traces, code=None).stdout == ""
    assert "sudo" in bed.guest.login()("moorage service install node --system", code=1).stderr


@pytest.mark.exhaustive
def test_a_system_node_takes_awkward_flags_and_outlives_a_bad_reinstall_and_a_crash(bed):
    share, label = f"/srv/{AWKWARD}", f"odd={AWKWARD}"
    bed.root(f"mkdir {shlex.quote(share)}; echo shared >{shlex.quote(share)}/file")
    flags = shlex.join(["--label", label, "--share-read", share])
    bed.root(f"moorage service install node --join-file - {flags}", input=bed.code())
    assert bed.online()["labels"] == {"odd": AWKWARD}
    assert bed.run("--on", "guest", "--allow-read", share, "cat", f"{share}/file") == "shared\n"
    assert bed.root(f"systemd-analyze verify {UNIT} 2>&1").stdout == ""

    unit, key = bed.root(f"cat {UNIT}").stdout, bed.key()
    bed.root(f"echo nonsense >{HOME}/config.toml")
    said = bed.root("moorage service install node --cpus 1", code=1).stderr
    assert "not valid TOML" in said and "as it was before" in said
    assert bed.root(f"cat {UNIT}").stdout == unit
    patiently(lambda: "not valid TOML" in bed.root("moorage service status", code=1).stdout)
    bed.root(f"rm {HOME}/config.toml")
    bed.online()

    bed.root("systemctl kill --signal=KILL --kill-who=main moorage-node")
    bed.fleet.wait_for("guest", "offline")
    assert bed.online()["controls"]["memory"]["level"] == "enforced"
    assert bed.key() == key
    (seen,) = bed.guest.login().lines("moorage service status --json")
    assert (seen["scope"], seen["state"], seen["home"]) == ("system", "running", HOME)
    assert "sudo" in bed.guest.login()("moorage service uninstall node", code=1).stderr


@pytest.mark.exhaustive
def test_a_users_units_linger_and_come_back_with_the_machine(image, new_fleet):
    fleet, home = new_fleet(), f"MOORAGE_HOME=~/{shlex.quote(AWKWARD)}"
    with open_guest(image, "6.12") as guest:
        ann, root = guest.login(), guest.login("root")
        root.share_port(fleet.port)
        install = f"{home} PATH=~/bin:$PATH moorage service install node --join-file -"
        ann("mkdir bin; printf '#!/bin/sh\\necho hers' >bin/tool; chmod +x bin/tool")
        code = fleet.cli("join-code").stdout
        # With no polkit, she may not.
        (fix,) = re.findall(r"`sudo (loginctl .*?)`", ann(install, input=code, code=1).stderr)
        assert ann("ls -A").stdout == "bin\n"
        root(fix)
        ann(install, input=code)
        ann("moorage service install coordinator --listen 127.0.0.1:0 --no-announce")
        assert (
            ann("cd .config/systemd/user; systemd-analyze --user verify moorage-*.service 2>&1").stdout == ""
        )

        guest.reboot()
        guest.login("root").share_port(fleet.port)  # She has not logged in.
        patiently(lambda: fleet.node("guest")["state"] == "online")
        assert fleet.node("guest")["controls"]["memory"]["level"] == "enforced"
        tool, cgroup = fleet.cli("run", "--shell", "tool; cat /proc/self/cgroup").stdout.split()
        assert (tool, "/user@1000.service/app.slice/moorage-node.service/" in cgroup) == ("hers", True)

        ann = guest.login()
        patiently(lambda: not ann("moorage service status", code=None).returncode)
        assert ann("moorage join-code").stdout.startswith("moor")
        ann("moorage service uninstall node && moorage service uninstall coordinator")
        assert ann("find .config/systemd -name 'moorage*'").stdout == ""
        ann(f"test -s ~/{shlex.quote(AWKWARD)}/joined/membership.json && ! pgrep -u {USER} -f '[m] moorage'")


@pytest.mark.exhaustive
def test_a_system_coordinator_runs_hardened_under_its_own_account(image):
    with open_guest(image, "6.12") as guest:
        root = guest.login("root")
        said = root(
            "umask 077; moorage service install coordinator --listen 127.0.0.1:0 --no-announce"
        ).stderr
        account, hint = re.search(r"sudo -u (\S+) (.*)", said).groups()
        as_it = f"setpriv --reuid {account} --regid {account} --clear-groups"
        assert root(f"{as_it} {hint}").stdout.startswith("moor")
        assert "NoNewPrivs:\t1" in root(f"cat /proc/$(pgrep -u {account})/status").stdout
        assert root("cat /etc/subuid", code=None).stdout == ""
        guest.login()("ls /var/lib/moorage/coordinator", code=2)
        root("moorage service uninstall coordinator; test -s /var/lib/moorage/coordinator/coordinator/ca.pem")


@pytest.mark.exhaustive
def test_the_workflows_trial_passes(image, deb):
    with open_guest(image, "6.12") as guest:
        (root := guest.login("root")).send(deb, "moorage.deb")
        root("touch /var/lib/dpkg/status; printf 'force-%s\\n' depends unsafe-io >.dpkg.cfg")
        root(f"{CHECKOUT}/.github/try-package moorage.deb", seconds=4 * PATIENCE_SECONDS)


@pytest.fixture
def with_engines(image):
    with open_guest(cached_image(image.architecture, *ENGINES), "6.12") as guest:
        yield guest


@pytest.mark.exhaustive
def test_the_packaged_node_runs_a_container_with_users_of_its_own(with_engines, deb, new_fleet):
    bed = Bed(with_engines, new_fleet(), deb)
    bed.root(f"MOORAGE_JOIN_CODE={bed.code()} {INSTALL} moorage.deb")
    bed.root("test ! -e /etc/apparmor.d/moorage-package")  # This AppArmor is too old to read it.
    bed.online()
    bed.fleet.cli("image", "import", "debian", debian_root())
    script = "touch file; chown 4321 file; stat -c %u file"
    assert bed.run("--env", "container:debian", "--shell", script) == "4321\n"
