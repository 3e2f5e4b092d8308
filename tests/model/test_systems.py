import pytest
from attrs import evolve

from moorage.model.checks import check_spec
from moorage.model.controls import CONTROLS, Control, Measurement
from moorage.model.errors import UsageError
from moorage.model.images import seated
from moorage.model.jobs import Needs, Outcome, Spec
from moorage.model.lifecycle import blames_the_node
from moorage.model.messages import Offer
from moorage.model.placement import Node, mismatch
from moorage.model.sessions import Charter, check_on_windows
from moorage.runtime.codec import structure
from moorage.web.client.plan import Draft

_MEASURED = Measurement("any", dict.fromkeys(CONTROLS, Control("enforced", "")))
NODES = [
    Node(system, "", Offer("1", system, arch, 2, 1 << 30, 1 << 30, _MEASURED, share_read=shares))
    for system, arch, shares in (
        ("linux", "x86_64", ("/srv",)),
        ("macos", "aarch64", ()),
        ("windows", "x86_64", ("D:/data",)),
    )
]


def takers(spec, **how):
    check_spec(spec)
    return " ".join(node.name for node in NODES if not mismatch(seated(spec, None, **how).needs, node))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "linux macos windows"),
        ({"on": ["os=Darwin"]}, "macos"),
        ({"on": ["os=win", "arch=AMD64"]}, "windows"),
        ({"on": ["arch=arm64"]}, "macos"),
        ({"shell": True}, "linux macos"),
        ({"setup": "make"}, "linux macos"),
        ({"shell": True, "on": ["windows"]}, ""),
        ({"shell": True, "setup": "make", "on": ["os=Windows"]}, "windows"),
        ({"allow_read": ["d:\\data\\.\\sets\\"]}, "windows"),
        ({"allow_read": ["D:\\data\\..\\secret"]}, ""),
        ({"allow_read": ["/srv/sets"]}, "linux"),
    ],
)
def test_work_goes_only_to_systems_that_read_it_as_it_was_meant(options, expected):
    assert takers(structure(Draft(["tool"], None, options).spec(), Spec)) == expected


def test_only_a_bare_session_that_asks_for_windows_goes_there():
    asking = Spec(("session",), needs=Needs(on=("os=windows",)))
    check_on_windows(Charter("none", spec=asking))
    with pytest.raises(UsageError, match="terminals only"):
        check_on_windows(Charter("claude", spec=asking))
    assert takers(asking, lasting=True) == "windows"
    assert takers(Spec(("session",)), lasting=True) == "linux macos"


def test_the_coordinator_decides_what_needs_sh():
    assert takers(Spec(("tool",), needs=Needs(sh=True))) == "linux macos windows"
    assert "--on os=windows" in mismatch(Needs(sh=True), NODES[-1])


@pytest.mark.parametrize("path", ["D:/data/../x", "D:/data\\..\\x", "d:/data", "D:data", "D:/data/"])
def test_a_granted_path_with_a_drive_must_be_plain(path):
    with pytest.raises(UsageError, match="absolute and plain"):
        check_spec(evolve(Spec(("tool",)), needs=Needs(read=(path,))))


@pytest.mark.parametrize(
    ("program", "code", "detail", "moves"),
    [
        ("./tool", 127, "./tool: its interpreter '/bin/sh' was not found", True),
        ("./tool", 126, "./tool: exec format error", True),
        ("./tool", 127, "./tool: no such file", False),
        (None, 126, "./item: exec format error", False),
    ],
)
def test_a_program_for_another_system_is_tried_on_another_node(program, code, detail, moves):
    assert blames_the_node(Spec((program,)), Outcome("cannot_execute", code, detail)) == moves
