"""Apple's developer tools. `python3`, `git`, `make` and `cc` in /usr/bin are only stubs that look for them.

With Xcode selected, a stub that has no cache asks `xcodebuild`. That is slow, and wants services and folders
that no job has; and each job starts with no cache. So jobs are steered round it. All of this reads the disk.
"""

import glob
import os

COMMAND_LINE_TOOLS = "/Library/Developer/CommandLineTools"
# Where `xcode-select` records its choice, and what the stubs take when it has made none.
CHOICES = (
    "/var/select/developer_dir",
    "/var/db/xcode_select_link",
    "/Applications/Xcode.app/Contents/Developer",
)

_WITHIN_APP = "/Contents/Developer"
_STUBS = "/usr/bin"


def roots() -> list[str]:
    """What the stubs may need to read. Not all of it exists."""
    chosen = filter(None, [_selected_app()])
    shared = "/Library/Developer/PrivateFrameworks", "/Library/Preferences/com.apple.dt.Xcode.plist"
    return [COMMAND_LINE_TOOLS, *chosen, *glob.glob("/Applications/Xcode*.app"), *shared]


def variables(search_path: str) -> dict[str, str]:
    """The command line tools need no `xcodebuild`. Failing them, Xcode's programs go before the stubs."""
    if not (app := _selected_app()):
        return {}
    if os.path.isfile(f"{COMMAND_LINE_TOOLS}/usr/lib/libxcrun.dylib"):
        return {"DEVELOPER_DIR": COMMAND_LINE_TOOLS}
    folders = search_path.split(":")
    if _STUBS in folders and ":" not in app:
        folders.insert(folders.index(_STUBS), f"{app}{_WITHIN_APP}/usr/bin")
    return {"PATH": ":".join(folders)}


def _selected_app() -> str:
    """Empty unless the stubs would use an Xcode."""
    chosen = next((os.path.realpath(path) for path in CHOICES if os.path.isdir(path)), "")
    return chosen.removesuffix(_WITHIN_APP) if chosen.endswith(f".app{_WITHIN_APP}") else ""
