"""Where setups are installed. Unlike all else that a back end makes, they outlast it."""

from pathlib import Path

from moorage.confinement.linux import reach
from moorage.confinement.posix import places

IN_NAMESPACES = "/moorage/prefix"


def place(folder: Path, owner: tuple[int, int] | None, *, namespaces: bool) -> Path:
    """Each tier has its own, since what is installed holds the path at which its tier shows it."""
    if namespaces:
        return folder.with_name(f"{folder.name}-prefixes")
    beside = folder.with_name(f"{folder.name}-prefixes-landlock")
    if places.PLAIN_PATH.fullmatch(str(beside)) and all(
        reach.may_execute(each, owner) for each in beside.parents
    ):
        return beside
    return places.shared_prefixes(folder)
