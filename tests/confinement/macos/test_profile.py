"""Profiles, as a reader of their syntax judges them. What Seatbelt makes of them is not tested here."""

from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.confinement.macos.profile import make_profile
from tests.confinement.macos import sbpl

AWKWARD = [
    'a"b',
    '")) (allow default) (allow file-read* (literal "',
    "back\\slash\\",
    "new\nline",
    "(a) ; b",
    "café 名前 🙂",
    "cafe\u0301",
    ".*[a-z]+$^|?",
    "P0=x",
    "-D",
    "#",
    "%s {0} $HOME `id`",
    "\udcff",
]
ACCESSES = ["hidden", "read", "write", "own"]

# A few short names make zones that lie in each other, or share the start of a name.
names = (
    st.sampled_from(["a", "ab", "a b"])
    | st.sampled_from(AWKWARD)
    | st.text(min_size=1, max_size=5).filter(
        lambda name: not set(name) & set("/\0") and name not in (".", "..", "dev")
    )
)
paths = st.lists(names, min_size=1, max_size=4).map(lambda parts: "/" + "/".join(parts))


@st.composite
def layouts(draw):
    zones = {}
    for _ in range(draw(st.integers(1, 7))):
        zones[draw(st.sampled_from(["", *zones])) + draw(paths)] = draw(st.sampled_from(ACCESSES))
    return zones


def judge(zones, exec_written=True, port=None, gpu=False):
    made = make_profile(zones, exec_written=exec_written, port=port, gpu=gpu)
    return sbpl.Sandbox(made.command(["mark.1"], ["/bin/program", "-p"]))


def access_to(path, zones):
    steps = [path, *map(str, PurePosixPath(path).parents)]
    return next((zones[step] for step in steps if step in zones), None)


@settings(max_examples=60, deadline=None)
@given(layouts(), st.booleans())
def test_the_deepest_zone_decides_what_a_job_may_do_to_a_file(zones, exec_written):
    sandbox = judge(zones, exec_written)
    ways = {str(above): zone for zone in zones for above in PurePosixPath(zone).parents}
    shown = {str(above) for zone in zones if zones[zone] != "hidden" for above in PurePosixPath(zone).parents}
    for path in {*zones, *ways, *(zone + tail for zone in zones for tail in ("/file", "x"))} - {"/"}:
        access = access_to(path, zones)
        reads, writes = access in ("read", "write", "own"), access in ("write", "own")
        runs = reads and (exec_written or not writes)
        moves = writes and path not in zones and path not in ways
        expected = {
            "file-read-metadata": access != "hidden" or path in shown,
            **dict.fromkeys(("file-read-data", "file-read-xattr", "file-clone"), reads),
            **dict.fromkeys(("file-write-data", "file-write-mode", "file-link"), writes),
            **dict.fromkeys(("file-write-create", "file-write-unlink"), moves),
            **dict.fromkeys(("process-exec", "file-map-executable"), runs),
            **dict.fromkeys(("file-write-setugid", "file-write-acl", "file-mount"), False),
        }
        assert {operation: sandbox.allows(operation, path) for operation in expected} == expected, path


@pytest.mark.parametrize("name", AWKWARD, ids=ascii)
def test_an_awkward_path_is_passed_exactly_and_changes_no_word_of_the_profile(name):
    def around(name):
        return judge({f"/x/{name}": "write", f"/x/{name}/{name}": "hidden", f"/y/{name}": "own"})

    sandbox = around(name)
    assert (sandbox.text, sandbox.argv) == (around("plain").text, ["/bin/program", "-p"])
    assert sandbox.allows("file-write-data", f"/x/{name}/file")
    assert not sandbox.allows("file-read-data", f"/x/{name}/{name}/key")
    assert not sandbox.allows("file-read-data", "/x/other")


def test_with_no_zone_of_a_kind_there_is_no_rule_that_would_hold_for_every_file():
    sandbox = judge({"/only": "hidden"})
    for operation in "file-read-data", "file-write-data", "process-exec", "network-bind", "network-outbound":
        assert not sandbox.allows(operation, "/Users/ann/file")


def test_only_the_proxys_port_and_the_jobs_own_sockets_can_be_reached():
    zones = {"/seat/tmp": "own", "/share": "write"}
    sandbox = judge(zones, port=50123)
    assert sandbox.allows("network-outbound", remote="tcp4 localhost:50123")
    assert not judge(zones).allows("network-outbound", remote="tcp4 localhost:50123")
    assert not sandbox.allows("network-outbound", remote="tcp4 localhost:50124")
    assert not sandbox.allows("network-bind", local="tcp4 localhost:50123")
    for path, reached in (
        ("/seat/tmp/s", True),
        ("/share/s", False),
        ("/private/var/run/mDNSResponder", False),
    ):
        assert sandbox.allows("network-outbound", path, remote="unix-socket") == reached
        assert sandbox.allows("network-bind", path, local="unix-socket") == reached


@pytest.mark.parametrize("gpu", [False, True])
def test_the_gpu_opens_only_with_a_grant_and_no_other_driver_or_service_ever(gpu):
    sandbox = judge({}, gpu=gpu)
    assert sandbox.allows("iokit-open", iokit_user_client_class="AGXDeviceUserClient") == gpu
    assert sandbox.allows("mach-lookup", xpc_service_name="com.apple.MTLCompilerService") == gpu
    assert not sandbox.allows("iokit-open", iokit_user_client_class="IOHIDLibUserClient")
    for service in "com.apple.coreservices.launchservicesd", "com.apple.SecurityServer", "mark.~", "mark.12":
        assert not sandbox.allows("mach-lookup", global_name=service)
    assert sandbox.allows("mach-lookup", global_name="mark.1")


def test_other_processes_and_their_terminals_are_closed():
    sandbox = judge({"/share": "read"})
    for operation in "signal", "process-info-pidinfo":
        assert [sandbox.allows(operation, target=each) for each in ("same-sandbox", "others")] == [
            True,
            False,
        ]
    for name in "kern.procargs2", "kern.proc.all":
        assert not sandbox.allows("sysctl-read", sysctl_name=name)
    assert not sandbox.allows("file-read-data", "/dev/ttys003")
    assert sandbox.allows("file-read-data", "/dev/ttys003", extension="com.apple.sandbox.pty")
    assert not sandbox.allows("file-clone", "/share", vnode_type="DIRECTORY")


@pytest.mark.parametrize("marks", [[], ['a") (allow default'], [""]])
def test_a_mark_cannot_add_to_the_profile(marks):
    with pytest.raises(ValueError, match="cannot mark"):
        make_profile({}, exec_written=True, port=None, gpu=False).command(marks, ["true"])
