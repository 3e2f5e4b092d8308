"""The row `console`: what a large record costs its pages, and what open tabs cost the scheduler."""

import http.client
import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from benchmarks import records
from benchmarks.contestants import TRUE
from benchmarks.crowd import WILLING, Crowd
from benchmarks.figures import Check, Figure, Outcome, Sample, WrongResult
from benchmarks.homes import Home, wait_until
from benchmarks.run import Run, tell
from benchmarks.scale import JOB_SECONDS
from moorage.actors.coordinator.archive import RECORD
from moorage.actors.coordinator.record.database import connect
from moorage.model.messages import Stance
from moorage.web.client.home import Home as Layout

POLL_SECONDS = 2
"""As the console's own script has it."""
TABS = 10
MOST_PER_SECOND = 25_000
SMALL_JOBS, SMALL_NODES, SMALL_BATCH = 1000, 100, 10
TAB_PAGES = "/", "/batches/{batch}", "/nodes", "/nodes/sim1", "/batches", "/jobs/{batch}.1", "/ledger"
PAGES = (
    *TAB_PAGES,
    "/?period=7d",
    "/nodes?search=sim",
    "/batches?state=failed",
    "/batches?search=absent",
    "/batches/{batch}?state=failed",
    "/ledger?kind=all",
    "/ledger?kind=all&search=absent",
    "/ledger?kind=all&target={batch}",
    "/metrics",
)
_AWAY = Stance("hold", "the benchmark is between turns")
_SEEN = "Moorage-Seen"


class _Filled(NamedTuple):
    home: Home
    crowd: Crowd
    batch: str
    """The one in the middle of its record."""
    address: str
    cookie: str


def _sign_in(home: Home) -> tuple[str, str]:
    """The console's address, and a cookie."""
    link = urlsplit(json.loads(home("console", "--no-open", "--json"))["url"])
    form = {"Origin": f"http://{link.netloc}", "Content-Type": "application/x-www-form-urlencoded"}
    with closing(http.client.HTTPConnection(link.netloc, timeout=60)) as connection:
        connection.request("POST", link.path, urlencode({"secret": link.fragment}), form)
        return link.netloc, connection.getresponse().headers.get("Set-Cookie", "").partition(";")[0]


class _Browser:
    def __init__(self, filled: _Filled) -> None:
        self._http = http.client.HTTPConnection(filled.address, timeout=60)
        self._cookie, self._seen = filled.cookie, "nothing"

    def get(self, page: str, *, poll: bool = False) -> None:
        self._http.request(
            "GET", page, headers={"Cookie": self._cookie} | ({_SEEN: self._seen} if poll else {})
        )
        with self._http.getresponse() as response:
            content = response.read()
        if response.status not in (200, 204):
            raise WrongResult(f"{page} answered {response.status}: {content[-500:]!r}")
        self._seen = response.headers.get(_SEEN, "nothing")

    def close(self) -> None:
        self._http.close()


@contextmanager
def _open_filled(run: Run, jobs: int, batch_jobs: int, nodes: int) -> Iterator[_Filled]:
    with run.folder() as folder:
        home = Home(run, folder)
        Layout(home.path).create()
        (home.path / "coordinator").mkdir()
        with closing(connect(home.path / "coordinator" / RECORD, write=True)) as db:
            ids = records.fill(db, jobs // batch_jobs, batch_jobs, nodes)
        with home.serving("coordinator", "--listen", "127.0.0.1:0", "--api-port", 0, "--no-announce"):
            wait_until((home.path / "daemon.json").exists, "the coordinator")
            with (crowd := Crowd(home, nodes, run.slots, JOB_SECONDS, _AWAY)).running():
                crowd.wait_until_online()
                yield _Filled(home, crowd, ids[len(ids) // 2], *_sign_in(home))


def _page_times(run: Run, homes: dict[str, _Filled], loads: int) -> dict[str, dict[str, list[float]]]:
    """Milliseconds, by record, page and round."""
    times: dict[str, dict[str, list[float]]] = {name: {page: [] for page in PAGES} for name in homes}
    with ExitStack() as stack:
        browsers = {name: stack.enter_context(closing(_Browser(each))) for name, each in homes.items()}
        for _ in range(run.rounds):
            for page in PAGES:
                taken: dict[str, list[float]] = {name: [] for name in homes}
                for _ in range(loads):
                    for name, each in homes.items():
                        began = time.perf_counter()
                        browsers[name].get(page.format(batch=each.batch))
                        taken[name].append((time.perf_counter() - began) * 1000)
                for name in homes:
                    times[name][page].append(statistics.fmean(taken[name]))
    return times


def _window(crowd: Crowd, tabs: list[tuple[_Browser, str]]) -> tuple[int, float]:
    """One period, in which each tab polls once. Returns the jobs that ended, and the seconds taken."""

    def poll(number: int) -> None:
        browser, page = tabs[number]
        time.sleep(number * POLL_SECONDS / TABS)
        browser.get(page, poll=True)

    before, since = crowd.acknowledged
    with ThreadPoolExecutor(TABS) as pool:
        polls = pool.map(poll, range(len(tabs)))
        time.sleep(POLL_SECONDS)
        list(polls)
    after, until = crowd.acknowledged
    if after == before:
        raise WrongResult("no job ended for a whole period")
    return after - before, until - since


def _rates(run: Run, filled: _Filled, periods: int) -> list[Figure]:
    """The rate drifts by more than the tabs cost, so the two take short turns, in the order A B B A."""
    home, crowd = filled.home, filled.crowd
    samples: dict[str, list[Sample]] = {"no tab": [], "ten tabs": []}
    for _round in range(run.rounds):
        jobs = MOST_PER_SECOND * POLL_SECONDS * (2 * periods + 1)
        batch = home("map", "--detach", "--range", f"1..{jobs}", "--", TRUE).strip()
        pages = cycle(page.format(batch=batch) for page in TAB_PAGES)
        with ExitStack() as stack:
            tabs = [(stack.enter_context(closing(_Browser(filled))), next(pages)) for _ in range(TABS)]
            crowd.take(WILLING)
            _window(crowd, tabs)
            windows: dict[str, list[tuple[int, float]]] = {name: [] for name in samples}
            for name in islice(cycle(["no tab", "ten tabs", "ten tabs", "no tab"]), 2 * periods):
                windows[name].append(_window(crowd, tabs if name == "ten tabs" else []))
        crowd.take(_AWAY)
        if not json.loads(home("cancel", "--json", batch))["cancelled"]:
            raise WrongResult("the queue ran dry while it was timed")
        for name, found in windows.items():
            samples[name].append(Sample(sum(n for n, _ in found) / sum(seconds for _, seconds in found)))
            tell(f"  {name}: {samples[name][-1].value:,.0f} jobs/s")
    return [Figure(name, "jobs/s", found) for name, found in samples.items()]


def console(run: Run) -> Outcome:
    """The console with a million jobs, and with ten tabs open. Sizes: jobs, nodes, loads, periods."""
    jobs, nodes = run.size("jobs", full=1_000_000, smoke=5000), run.size("nodes", full=1000, smoke=10)
    loads, periods = run.size("loads", full=10, smoke=2), run.size("periods", full=4, smoke=1)
    figures, checks = [], []
    for shape, size in ("one batch", jobs), ("small batches", SMALL_BATCH):
        with (
            _open_filled(run, SMALL_JOBS, min(size, SMALL_JOBS), min(nodes, SMALL_NODES)) as small,
            _open_filled(run, jobs, size, nodes) as large,
        ):
            times = _page_times(run, {"small": small, "large": large}, loads)
            for page in PAGES:
                pairs = zip(times["large"][page], times["small"][page], strict=True)
                name = f"{page}, {shape}"
                figures.append(Figure(name, "ms", [Sample(each) for each in times["large"][page]]))
                checks.append(Check(f"{name}: large / small", [a / b for a, b in pairs], at_most=3))
            if shape == "small batches":
                alone, watched = _rates(run, large, periods)
    lost = [100 * (1 - one / other) for one, other in zip(watched.values, alone.values, strict=True)]
    return Outcome(
        f"A record of {jobs:,} finished jobs with {nodes:,} simulated nodes online, against one of "
        f"{SMALL_JOBS:,} jobs with {min(nodes, SMALL_NODES)}, which fill a page: as one batch, and in "
        f"batches of {SMALL_BATCH}. A page's time is the mean of {loads} loads by a signed-in client. Then "
        f"those nodes run jobs of {JOB_SECONDS * 1000:g} ms as fast as the coordinator can feed them, for "
        f"{periods * POLL_SECONDS} s with no tab and with {TABS}, each polling every {POLL_SECONDS} s.",
        [*figures, alone, watched],
        [*checks, Check("rate lost to ten tabs", lost, at_most=5, unit="%")],
    )
