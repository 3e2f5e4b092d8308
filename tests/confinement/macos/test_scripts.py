"""Scripts that a session runs in its seat, where that has none of GNU's options."""

import os
import shutil
import subprocess

from tests.commands import ROOT
from tests.confinement.jobs import make_tree

SURVEY = (ROOT / "actors/coordinator/workspace/survey.sh").read_text()


def test_a_folder_is_listed_alike_by_a_find_with_no_printf(tmp_path):
    work = make_tree(
        tmp_path / "work", {"a b": "12345", ".hidden": "", "..x": "1", "new\nline": "12", "d/e": ""}
    )
    (work / "broken").symlink_to("nowhere")
    find = f'#!/bin/sh\ncase "$*" in *-printf*) exit 1 ;; esac; exec {shutil.which("find")} "$@"'
    path = f"{make_tree(tmp_path / 'bin', {'find': find})}:{os.environ['PATH']}"

    def listed(most):
        script = f"set -eu\n{SURVEY}\nlist_folder . {most}"
        return subprocess.check_output(["sh", "-c", script], cwd=work, env={"PATH": path}).split(b"\0")[:-1]

    folder = b"d %d d" % (work / "d").stat().st_size
    expected = [b"f 5 a b", b"f 0 .hidden", b"f 1 ..x", b"f 2 new\nline", b"l 7 broken", folder]
    assert (sorted(listed(99)), len(listed(2))) == (sorted(expected), 2)
