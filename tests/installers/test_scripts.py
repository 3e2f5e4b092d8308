"""The workflow and the packages' scripts, by their linters; and the scripts, with a stand-in `moorage`."""

import subprocess

import pytest

from moorage.installers.packages import deb, pkg, rpm
from moorage.installers.packages.build import PREFIX
from tests.commands import ROOT, need
from tests.installers.builds import output

LINTERS = ROOT / ".venv/linters/bin"
SCRIPTS = deb.SCRIPTS | rpm.SCRIPTS | pkg.SCRIPTS | {"uninstall": pkg.UNINSTALL}


@pytest.fixture(scope="module")
def linters():
    need("micromamba")
    output(ROOT / "bin/setup-linters")


@pytest.mark.slow
def test_actionlint_accepts_the_workflow(linters):
    (workflow,) = (ROOT / ".github/workflows").iterdir()
    output(LINTERS / "actionlint", "-shellcheck", LINTERS / "shellcheck", workflow, cwd=ROOT)


@pytest.mark.slow
def test_shellcheck_accepts_every_script(linters, tmp_path):
    for name, text in SCRIPTS.items():
        (tmp_path / name).write_text(text)
    files = *tmp_path.iterdir(), ROOT / ".github/try-package", ROOT / "bin/package"
    # Each script holds all the functions, and calls only some.
    output(LINTERS / "shellcheck", "--exclude=SC2317,SC2329", *files)


def run(name, *words, root, hook_code=0):
    """With every path of the machine's moved under `root`. Returns what was called."""
    script = SCRIPTS[name]
    for path in PREFIX, "/etc/apparmor.d", "/sys/kernel/security", "/usr/local/bin":
        script = script.replace(path, f"{root}{path}")
    for program, code in (
        (f"{PREFIX}/bin/moorage", hook_code),
        ("/tools/apparmor_parser", 0),
        ("/tools/pkgutil", 0),
    ):
        (file := root / program[1:]).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f'#!/bin/sh\necho "${{0##*/}} $*"\nexit {code}\n')
        file.chmod(0o755)
    (root / "tools/id").write_text("#!/bin/sh\necho 0\n")
    (root / "tools/id").chmod(0o755)
    env = {"PATH": f"{root}/tools:/usr/bin:/bin"}
    done = subprocess.run(["sh", "-c", script, name, *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.replace(str(root), "").splitlines()


@pytest.mark.parametrize(
    ("name", "word", "event"),
    [
        *(
            ("prerm", "upgrade", "replacing"),
            ("prerm", "remove", "removing"),
            ("prerm", "failed-upgrade", "replacing"),
            ("prerm", "deconfigure", None),
        ),
        *(("postinst", "configure", "installed"), ("postinst", "abort-upgrade", "installed")),
        *(("postinst", "abort-remove", "installed"), ("postinst", "abort-deconfigure", None)),
        *(
            ("pre", "2", "replacing"),
            ("preun", "1", None),
            ("preun", "0", "removing"),
            ("posttrans", "1", "installed"),
        ),
        *(("preinstall", "a.pkg", "replacing"), ("postinstall", "a.pkg", "installed")),
    ],
)
def test_each_script_runs_its_hook_and_outlives_its_failure(tmp_path, name, word, event):
    assert run(name, word, root=tmp_path, hook_code=1) == ([f"moorage service hook {event}"] if event else [])


def test_the_apparmor_profile_is_loaded_first_and_only_where_it_can_be_read(tmp_path):
    for folder in "etc/apparmor.d/abi", "sys/kernel/security/apparmor", "opt/moorage/share":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "opt/moorage/share/apparmor-profile").write_text("the profile")
    profile = tmp_path / "etc/apparmor.d/moorage-package"
    assert (len(run("postinst", "configure", root=tmp_path)), profile.exists()) == (1, False)
    (tmp_path / "etc/apparmor.d/abi/4.0").touch()
    assert (
        run("postinst", "configure", root=tmp_path)[0]
        == "apparmor_parser --replace /etc/apparmor.d/moorage-package"
    )
    assert profile.read_text() == "the profile"
    assert (
        run("prerm", "remove", root=tmp_path)[1] == "apparmor_parser --remove /etc/apparmor.d/moorage-package"
    )
    assert not profile.exists()


def test_the_pkg_starts_its_services_again_even_if_it_cannot_link_the_command(tmp_path):
    (tmp_path / "usr").touch()
    assert run("postinstall", root=tmp_path) == ["moorage service hook installed"]


def test_the_macs_uninstaller_takes_away_what_the_pkg_made(tmp_path):
    run("postinstall", root=tmp_path)
    assert (tmp_path / "usr/local/bin/moorage").exists()
    assert run("uninstall", root=tmp_path) == [
        "moorage service hook removing",
        "pkgutil --forget moorage.pkg",
    ]
    assert [*tmp_path.glob("opt/*"), *tmp_path.glob("usr/local/bin/*")] == []
