"""The Python client. docs/python.md describes it."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, Self, Unpack, cast

from moorage.model import limits
from moorage.model.errors import MoorageError, UsageError
from moorage.model.template import Item
from moorage.runtime import paths
from moorage.runtime.packs import PACK_BYTES
from moorage.web.client import batches
from moorage.web.client.api import Api, batch_path
from moorage.web.client.batches import Homecoming
from moorage.web.client.home import Home
from moorage.web.client.options import LISTS, Options
from moorage.web.client.plan import Plan
from moorage.web.client.results import fields_of, read_log

TEXT_BYTES = 64 << 20

Command = Sequence[str | os.PathLike[str]] | str


@dataclass(frozen=True, kw_only=True)
class Result:
    id: str
    batch: str
    index: int
    item: Any
    state: str
    reason: str | None
    detail: str
    exit_code: int | None
    stdout: str
    stderr: str
    stdout_truncated: bool
    stderr_truncated: bool
    files: list[str]
    refusals: list[str]
    node: str | None
    seat: str
    attempts: int
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int | None
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.state == "succeeded"


class Client:
    def __init__(
        self, url: str | None = None, token: str | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> None:
        url = url or (None if home else os.environ.get("MOORAGE_URL") or None)
        self._api = Api(Home(home), url, token or os.environ.get("MOORAGE_TOKEN"), _warn)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. Submitted work goes on."""
        self._api.close()

    def run(
        self, command: Command, *, stdin: bytes | str | None = None, **options: Unpack[Options]
    ) -> Result:
        """Run one command to its end. A job that fails is a result, not an exception."""
        plan = self._plan(command, None, options)
        batch = plan.submit({"single": True}, stdin=stdin is not None)
        try:
            if stdin is not None:
                data = stdin.encode() if isinstance(stdin, str) else stdin
                batches.feed(
                    self._api, batch, (data[at : at + PACK_BYTES] for at in range(0, len(data), PACK_BYTES))
                )
            (result,) = self._results(Homecoming.fresh(batch, plan))
        except KeyboardInterrupt:
            with suppress(MoorageError):
                self.cancel(batch)
            raise
        return result

    def map(self, command: Command, items: Iterable[Any], **options: Unpack[Options]) -> Iterator[Result]:
        """Submit a job for each item now, and yield the results as they finish."""
        plan = self._plan(command, items, options)
        return self._results(Homecoming.fresh(plan.submit({}), plan)) if plan.jobs else iter(())

    def submit(self, command: Command, items: Iterable[Any] | None = None, **options: Unpack[Options]) -> str:
        """Submit one job, or one for each item, and return the batch's id."""
        return self._plan(command, items, options).submit({"single": items is None})

    def wait(self, id: str) -> Iterator[Result]:
        """Yield the results of a batch or a job, and bring back its `outputs`."""
        return self._results(Homecoming.of(self._api, self._api.get(batch_path(id))))

    def retry(self, id: str, *, same_inputs: bool = False) -> Iterator[Result]:
        """Run what did not succeed again, and yield the new results."""
        batch = self._api.get(batch_path(id))
        if (after := batches.retry(self._api, batch, {}, same_inputs=same_inputs)) is None:
            return iter(())
        return self._results(Homecoming.of(self._api, batch, after))

    def cancel(self, id: str) -> int:
        """Returns how many jobs that stopped."""
        return int(self._api.post(batch_path(id, "/cancel"))["cancelled"])

    def pull(
        self,
        id: str,
        to: str | os.PathLike[str] = ".",
        *,
        by_job: bool = False,
        force: bool = False,
        rename: bool = False,
    ) -> list[str]:
        """Write the kept files into a folder, and return their paths within it."""
        return batches.pull(self._api, id, os.fspath(to), by_job=by_job, force=force, rename=rename)

    def logs(self, id: str, stream: Literal["stdout", "stderr"] = "stdout") -> Iterator[bytes]:
        """All that the finished jobs wrote to one stream, in order of index."""
        for row in batches.jobs(self._api, id):
            yield from read_log(self._api, row, stream)

    def install_module(
        self, path: str | os.PathLike[str], *, on: str = "", approve: bool = False
    ) -> dict[str, Any]:
        """Install a module's folder or archive, wait for its doctors, and return the version."""
        from moorage.web.client import modules

        version = modules.install(self._api, os.fspath(path), on, None)
        if approve and version["state"] == "waiting":
            version = self._api.post(
                modules.module_path(version["name"], f"/versions/{version['hash']}/approve")
            )
        modules.examined(self._api, version["name"])
        return version

    def modules(self) -> list[dict[str, Any]]:
        """As `moorage module list --json` has them."""
        return list(self._api.get("/modules")["modules"])

    def _results(self, homecoming: Homecoming) -> Iterator[Result]:
        delivery = batches.delivery_for(self._api, homecoming)
        for page in batches.pages(self._api, homecoming.target, homecoming.after):
            batches.bring_back(delivery, homecoming.origin, page["results"])
            for row in page["results"]:
                yield Result(**fields_of(self._api, row, TEXT_BYTES))
        delivery.conclude()

    def _plan(self, command: Command, items: Iterable[Any] | None, options: Options) -> Plan:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        given: dict[str, Any] = dict(options)
        for name in LISTS:
            if isinstance(given.get(name), str | os.PathLike):
                given[name] = [given[name]]
        given["outputs"] = [os.fspath(pattern) for pattern in given.get("outputs", ())]
        if isinstance(command, str) and not options.get("shell"):
            raise UsageError("give the command as a list of words, or pass shell=True")
        words = [command] if isinstance(command, str) else [os.fspath(word) for word in command]
        values, columns, lists = (None, [], 1) if items is None else _items(items)
        plan = Plan(self._api, words, values, cast(Options, given), columns=columns, lists=lists)
        for note in plan.notes:
            _warn(note)
        return plan


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=2)


def _value(value: Any) -> Any:
    """A path object plainly means a file, so it is made relative, and travels."""
    return paths.relpath(value) if isinstance(value, os.PathLike) else value


def _items(items: Iterable[Any]) -> tuple[list[Item], list[str], int]:
    if isinstance(items, str | bytes):
        raise UsageError("the items must be a list or another iterable, not one string")
    values: list[Item] = []
    shape: object = None
    for item in islice(items, limits.ITEMS + 1):
        if isinstance(item, Mapping):
            values.append({str(name): _value(value) for name, value in item.items()})
            found: object = set(values[-1])
        elif isinstance(item, list | tuple):
            values.append([str(_value(value)) for value in item])
            found = len(item)
        else:
            values.append(os.fsdecode(item) if isinstance(item, bytes) else str(_value(item)))
            found = "text"
        if (shape := shape or found) != found:
            raise UsageError(f"item {len(values)} does not have the same keys or length as the first")
    first = values[0] if values else ""
    return values, list(first) if isinstance(first, dict) else [], 1 if isinstance(first, str) else len(first)
