"""Stands in for `launchctl` and `dscl`, by the name that it is called by. It really starts a plist's program.

Its state is in $MAC_TOOLS, and a call whose words start with $MAC_TOOLS_FAIL fails.
"""

import json
import os
import plistlib
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

STATE = Path(os.environ["MAC_TOOLS"])
NOT_FOUND = 113


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def launchctl(verb, target, *more):
    job = STATE / f"{target.rpartition('/')[2]}.pid"
    if verb == "bootstrap":
        keys = plistlib.loads(Path(more[0]).read_bytes())
        if (STATE / f"{keys['Label']}.disabled").exists():
            sys.exit("Service is disabled")
        with open(keys["StandardErrorPath"], "ab") as errors:
            env = keys["EnvironmentVariables"] | {"HOME": os.environ["HOME"]}
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
            started = subprocess.Popen(
                keys["ProgramArguments"], env=env, cwd="/", start_new_session=True, **quiet
            )
        (STATE / f"{keys['Label']}.pid").write_text(str(started.pid))
    elif verb in ("print", "bootout") and "moorage" in target:
        if not job.exists():
            sys.exit(NOT_FOUND)
        leaving, alive = job.with_suffix(".leaving"), is_alive(pid := int(job.read_text()))
        if verb == "bootout":
            leaving.touch()
            if alive:
                os.kill(pid, signal.SIGTERM)
        elif alive:
            print(f"{target} = {{\n\tstate = running\n\tpid = {pid}\n}}")
        elif leaving.exists():
            job.unlink()
            leaving.unlink()
            sys.exit(NOT_FOUND)
    elif verb == "disable":
        job.with_suffix(".disabled").touch()
    elif verb == "enable":
        job.with_suffix(".disabled").unlink(missing_ok=True)
    elif verb == "print-disabled":
        print(*(f'\t"{each.stem}" => disabled' for each in STATE.glob("*.disabled")), sep="\n")
    elif verb != "print":
        sys.exit(f"Unrecognized subcommand: {verb}")


def dscl(_, verb, path, *more):
    records = json.loads((STATE / "directory.json").read_text())
    if verb == "-list":
        for name, values in records.items():
            if name.startswith(f"{path}/"):
                print(name.removeprefix(f"{path}/").ljust(24), values.get(more[0], ""))
    elif verb == "-create":
        records.setdefault(path, {}).update([more] if more else [])
    elif verb == "-delete":
        del records[path]
    (STATE / "directory.json").write_text(json.dumps(records))


if " ".join(sys.argv[1:]).startswith(os.environ.get("MAC_TOOLS_FAIL", "\0")):
    sys.exit("Input/output error")
{"launchctl": launchctl, "dscl": dscl}[Path(sys.argv[0]).name](*sys.argv[1:])
