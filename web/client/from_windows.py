"""A command, its items and its flags as they were typed on Windows, put as a job on any system reads them."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from moorage.model.errors import UsageError
from moorage.model.template import Item
from moorage.model.typed_paths import with_slashes
from moorage.runtime import paths
from moorage.web.client.options import Options

PATHS_REMEMBERED = 4096


def as_jobs_read_it(
    command: Sequence[str], items: Sequence[Item] | None, options: Options, folder: str
) -> tuple[Sequence[str], Sequence[Item] | None, Options]:
    exists = lru_cache(PATHS_REMEMBERED)(lambda path: os.path.exists(f"{folder}/{path}"))

    def slashed(value: Any) -> Any:
        return with_slashes(value, exists) if isinstance(value, str) else value

    def item_of(item: Item) -> Item:
        if isinstance(item, dict):
            return {name: slashed(value) for name, value in item.items()}
        return list(map(slashed, item)) if isinstance(item, list) else with_slashes(item, exists)

    options = {**options, "outputs": list(map(paths.slashed, options.get("outputs", ())))}
    for pattern in filter(paths.isabs, options["outputs"]):
        raise UsageError(
            f"The output {pattern!r} is an absolute path, but outputs land in the current folder. "
            "Give a path inside it, such as out/*.png."
        )
    if setup := options.get("setup"):
        options["setup"] = setup.replace("\r\n", "\n")
    # In a script a backslash is the shell's own.
    words = [word.replace("\r\n", "\n") if options.get("shell") else slashed(word) for word in command]
    return words, None if items is None else list(map(item_of, items)), options
