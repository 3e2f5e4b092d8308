"""The work folder: layers and placements go in, and changes come out."""

import pytest

from moorage.confinement.interface import Launch, Placement, SandboxError
from tests.confinement.jobs import POLICY, finish, give_to_jobs, make_tree, run, sh, stat

LISTING = f"find . -mindepth 1 | sort | xargs {stat('%a')}; ls -FR; find . -type f | sort | xargs cat"


@pytest.fixture
def layers(backend, folder):
    lower = make_tree(folder.parent / "lower", {"a": "lower a", "d/b": "lower b", "d/e/c": "c", "x/y": "y"})
    upper = make_tree(folder.parent / "upper", {"d/b": "upper b", "x": "a file over a folder"})
    (upper / "link").symlink_to("d")
    return [give_to_jobs(backend, lower), give_to_jobs(backend, upper)]


async def test_a_later_layer_hides_an_earlier_one(sandbox, layers):
    result = await sh(sandbox, f"cat a link/b d/e/c x; {stat(' %h')} a", layers=layers)
    assert (result.output, result.exit.wrote) == ("lower aupper bca file over a folder 1", False)


@pytest.mark.parametrize(
    "script",
    [
        "echo more >>d/e/c",
        "printf C >d/e/c",
        "touch -r d/e/c ~/t; printf C >d/e/c; touch -r ~/t d/e/c",
        "rm -r d; mkdir d; echo new >d/new",
        "rm -r d a; ln -s / d; mkdir a",
        "mv d moved; gzip a",
        "chmod 0 a d/e d",
    ],
)
async def test_a_job_may_change_its_layers_and_the_next_sees_them_whole(sandbox, layers, script):
    before = (await sh(sandbox, LISTING, layers=layers)).output
    assert (await sh(sandbox, script, layers=layers)).output == ""
    assert (await sh(sandbox, LISTING, layers=layers)).output == before
    assert (layers[0] / "d/e/c").read_text() == "c"


async def test_changes_are_what_the_job_made_or_changed_and_no_more(sandbox, layers, tmp_path):
    source = str(make_tree(tmp_path, {"blob": "placed"}) / "blob")
    inputs = [Placement(name, "file", source, 0o644) for name in ("d/same", "edited")]
    inputs += [Placement("given", "folder"), Placement("given-link", "link", "a")]
    script = "printf P 1<>edited; echo ! >>d/b; rm a d/e/c; mkdir empty; ln -s a l; echo >n; chmod 750 n"
    script += "; chmod 4750 n || :"
    result = await sh(sandbox, script, layers=layers, placements=inputs)
    assert result.contents == {"edited": b"Placed", "d/b": b"upper b!\n", "n": b"\n"}
    others = {path: (each.kind, each.source) for path, each in result.changes.items() if each.kind != "file"}
    assert others == {"empty": ("folder", ""), "l": ("link", "a")}
    assert (result.changes["n"].mode, result.changes["n"].size) == (0o750, 1)


async def test_inputs_that_were_only_read_are_no_change_and_are_gone_afterwards(sandbox, tmp_path):
    inputs = [Placement("in/put", "file", str(make_tree(tmp_path, {"blob": "placed"}) / "blob"), 0o640)]
    result = await sh(sandbox, f"cat ../../in/put; {stat(' %a')} ../../in/put", placements=inputs, cwd="a/b")
    assert (result.output, result.exit.wrote) == ("placed 640", False)
    assert (await run(sandbox, "ls", "-A")).output == ""


async def test_layers_come_and_go_from_job_to_job(sandbox, layers):
    for given, expected in (
        (layers[:1], "a d x"),
        ((), ""),
        (layers[1:], "d link x"),
        (layers, "a d link x"),
    ):
        assert (await run(sandbox, "ls", layers=given)).output.split() == expected.split()


async def test_a_placement_never_follows_a_link(backend, sandbox, layers, outside, tmp_path):
    (layers[1] / "out").symlink_to(give_to_jobs(backend, outside))
    source = str(make_tree(tmp_path, {"blob": "placed"}) / "blob")
    inputs = [Placement("mine", "link", str(outside))]
    inputs += [Placement(name, "file", source) for name in ("mine/file", "out/file")]
    assert (await sh(sandbox, "cat mine/* out/*", layers=layers, placements=inputs)).output == "placedplaced"
    assert list(outside.iterdir()) == []


async def test_nothing_is_made_beneath_a_layers_link_by_a_placement_a_cwd_or_a_later_layer(
    backend, sandbox, layers, outside
):
    give_to_jobs(backend, make_tree(outside, {"sub/file": "the node's"}))
    for name in ("d/placed", "d/entered", "d/covered"):
        (layers[0] / name).symlink_to(outside)
    give_to_jobs(backend, make_tree(layers[1], {"d/covered/sub/file": "layered"}))
    inputs = [Placement("d/placed/sub/file", "link", "anywhere"), Placement("d/placed/new", "folder")]
    for _ in range(2):
        result = await sh(sandbox, "touch here", layers=layers, placements=inputs, cwd="d/entered/sub/new")
        assert list(result.changes) == ["d/entered/sub/new/here"]
    assert [path.name for path in outside.rglob("*")] == ["sub", "file"]
    assert (outside / "sub/file").read_text() == "the node's"


@pytest.mark.parametrize("path", ["../escape", "/absolute", "x" * 300])
async def test_a_bad_input_path_fails_the_job_and_not_the_sandbox(sandbox, path):
    result = await run(sandbox, "true", placements=[Placement("fine", "folder"), Placement(path, "folder")])
    assert (result.exit.ending, path in result.exit.detail) == ("cannot_execute", True)
    assert (await run(sandbox, "ls")).output == ""


@pytest.mark.any_system
async def test_a_missing_source_is_the_nodes_fault(backend, tmp_path):
    async with backend.open_sandbox(POLICY) as sandbox:
        with pytest.raises(SandboxError, match="vanished"):
            await run(sandbox, "true", placements=[Placement("a", "file", str(tmp_path / "vanished"))])


async def test_changes_stop_at_the_limit(sandbox):
    async with sandbox.start(Launch(["touch", "a", "b", "c", "new\nline"])) as process:
        assert "new\nline" in (await finish(process)).changes
        assert len(process.changes(2)) == 2
