"""What `moorage module init` writes."""

import os
import re
from pathlib import Path

from moorage.model.errors import MoorageError, UsageError
from moorage.model.modules import DECLARATION, is_name

_DECLARATION = """\
format = 1
name = "NAME"
description = "Greets whatever it is given."

# Its user's arguments are added. {module} is this folder, and {greeting} is the parameter below.
command = ["sh", "{module}/main.sh", "{greeting}"]

# It runs on every node. Where it fails, its last line is the reason, and no job of this module goes there.
doctor = ["sh", "{module}/doctor.sh"]

[parameters.greeting]
type = "text" # or integer, number, boolean, file
default = "hello"
help = "What to say."

[needs]
tools = { sh = "*" } # With versions: { python3 = ">=3.11" }
# jdk = ">=17"
# gpus = 1
# container = "python"

# An admin approves these. With none, its jobs have their own folders and the node's tools.
[grants]
# net = ["api.example.org"]
# read = ["/data/shared"]
# secrets = ["API_KEY@api.example.org"]
"""
_FILES = {
    "main.sh": 'greeting=$1\nshift\nprintf \'%s %s\\n\' "$greeting" "${*:-world}"\n',
    "doctor.sh": 'touch "$TMPDIR/probe" || { echo "it cannot write a temporary file"; exit 1; }\n',
}


def write_module(folder: str) -> str:
    """Returns its name."""
    base = os.path.basename(os.path.abspath(folder))
    if not is_name(name := re.sub(r"[^a-z0-9_-]+", "-", base.lower()).strip("-_")[:50]):
        raise UsageError(f"no module can be named after {base!r}; name the folder with letters and digits")
    files = {DECLARATION: _DECLARATION.replace("NAME", name), **_FILES}
    for path in (Path(folder, each) for each in files):
        if os.path.lexists(path):
            raise MoorageError(f"{path} is there already, so nothing was written; choose another folder")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for each, text in files.items():
        Path(folder, each).write_bytes(text.encode())
    return name
