"""The metrics. No label names a node, a batch or a user, so the series are few whatever the fleet's size."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from attrs import frozen
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from moorage import __version__
from moorage.actors.coordinator import backups
from moorage.actors.coordinator.record import ledger, notices, views
from moorage.actors.coordinator.record.database import Db
from moorage.web.api.daemon import Daemon


@frozen(eq=False)
class _Taken:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _metric(name: str, meaning: str, value: float | Mapping[Any, float], label: str = "state") -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(value, Mapping):
        return kind(f"moorage_{name}", meaning, value)
    family = kind(f"moorage_{name}", meaning, labels=[label])
    for key, each in value.items():
        family.add_metric([key], each)
    return family


def _of_the_record(daemon: Daemon, db: Db) -> Iterator[Metric]:
    counts, path, size = views.counts(db), daemon.coordinator.record.path, 0
    yield _metric("jobs", "Unfinished jobs.", {"queued": counts["queued"], "running": counts["running"]})
    yield _metric("jobs_ended_total", "Jobs that came to a final state.", views.ever_ended(db))
    yield _metric("batches_unfinished", "Batches with unfinished jobs.", counts["unfinished_batches"])
    yield _metric("ledger_entries_total", "Entries ever written to the ledger.", ledger.head(db)[0])
    for file in path, f"{path}-wal":
        with suppress(FileNotFoundError):
            size += os.stat(file).st_size
    yield _metric("record_bytes", "The size of the record.", size)
    yield _metric("disk_free_bytes", "Free space on the record's disk.", shutil.disk_usage(path).free)
    yield _metric(
        "backup_timestamp_seconds", "When the last was made, or 0.", backups.latest(db)["time"] or 0
    )
    if webhook := daemon.coordinator.webhook:
        yield _metric("webhook_waiting", "Notices not yet delivered.", notices.waiting(db))
        yield _metric("webhook_attempts_total", "Attempts to deliver a notice.", webhook.outcomes, "outcome")


async def exposition(daemon: Daemon) -> bytes:
    coordinator = daemon.coordinator
    census, scheduler = await coordinator.census(), coordinator.scheduler
    lent = census.capacity
    families = [
        _metric("build_info", "The coordinator's version.", {__version__: 1}, "version"),
        _metric("scheduler_up", "1 unless the scheduler is starting again.", scheduler.fleet is not None),
        _metric("scheduler_mailbox", "Events that wait for the scheduler.", len(scheduler.mailbox)),
        _metric("nodes", "Nodes.", census.states),
        _metric(
            "nodes_troubled", "Offline, benched, unconfined or wrong about the time.", len(census.troubled)
        ),
        _metric("cpus", "CPUs that connected nodes lend.", lent["cpus"]),
        _metric("cpus_in_use", "CPUs that jobs hold.", lent["cpus_in_use"]),
        _metric("memory_bytes", "Memory that connected nodes lend.", lent["memory_bytes"]),
        _metric("memory_in_use_bytes", "Memory that jobs have reserved.", lent["memory_in_use_bytes"]),
        _metric("gpus", "GPUs that connected nodes lend.", lent["gpus"]),
        _metric("gpus_in_use", "GPUs that jobs hold.", lent["gpus_in_use"]),
    ]

    def render(db: Db) -> bytes:
        registry = CollectorRegistry()
        registry.register(_Taken([*families, *_of_the_record(daemon, db)]))
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    return await coordinator.record.read(render)
