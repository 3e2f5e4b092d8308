"""The offer of the registries that a workspace evidently needs, before an install is refused."""

import sys
from collections.abc import Collection, Mapping

from moorage.cli.terminal import screen
from moorage.model.presets import PRESETS, SIGNS
from moorage.runtime import system


def offer(found: Mapping[str, str], granted: Collection[str], choice: str, how: str) -> list[str]:
    """Returns the grants that were accepted. `how` starts the command that grants them later."""
    lacking = {
        preset: name
        for preset, name in found.items()
        if SIGNS.get(name) == preset
        if not all({host, host.partition(":")[0], "any"} & set(granted) for host in PRESETS[preset])
    }
    if not lacking or choice == "no":
        return []
    needs = ", ".join(f"@{preset} (for {name})" for preset, name in lacking.items())
    if choice == "yes":
        screen.note(f"allowing {needs}")
    elif system.is_terminal(0) and system.is_terminal(2):
        screen.write("stderr", f"The workspace seems to need {needs}. Allow that? [Y/n] ".encode())
        if (answer := sys.stdin.readline()).strip().lower() not in ("", "y", "yes") or not answer:
            return []
    else:
        flags = " ".join(f"--allow-net @{preset}" for preset in lacking)
        screen.note(f"the workspace seems to need {needs}; to allow that: {how} {flags}")
        return []
    return [host for preset in lacking for host in PRESETS[preset]]
