"""Tells another service when a batch ends or a node is lost: in order, and at least once.

It reads notices that the record already holds, so it cannot delay the scheduler, and a restart loses none.
Headers and signature follow Standard Webhooks.
"""

import hmac
import json
import logging
import time
from base64 import b64encode
from collections import Counter
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import h11
import trio

from moorage import __version__
from moorage.actors.coordinator.record import notices
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.model.settings import signing_key
from moorage.runtime.actor import Actor

log = logging.getLogger(__name__)

VERSION = 1
AT_ONCE = 100
LOOK_SECONDS = 1
ANSWER_SECONDS = 10
FIRST_PAUSE_SECONDS = 1
LONGEST_PAUSE_SECONDS = 300
GIVE_UP_SECONDS = 86400

# Slack reads <...> as links and mentions. Others take a bare @name for one, and a backquote ends the code.
_CHAT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "`": "'"})


def _quoted(text: str) -> str:
    return f"`{''.join(each if each.isprintable() else ' ' for each in text).translate(_CHAT)}`"


def payload(notice: dict[str, Any]) -> bytes:
    data = dict(notice["data"])
    if notice["type"] == "node.lost":
        text = f"Moorage lost the node {_quoted(data['name'])}."
    elif notice["type"] == "pool.paused":
        text = f"Moorage paused the pool {_quoted(data['pool'])}: {_quoted(data['reason'])}"
    elif notice["type"] == "stream.held":
        text = f"Moorage stream {_quoted(data['stream'])} stands still; `moorage stream show` says why."
    elif notice["type"] == "task.moved":
        text = f"Moorage task {data['task']} of {_quoted(data['stream'])} {data['state'].replace('_', ' ')}."
    elif notice["type"].startswith("session."):
        text = f"Moorage session {data['id']} of {_quoted(data['user'])} "
        if notice["type"] == "session.turn_ended":
            text += f"ended turn {data['prompt']}: {data['reason'].replace('_', ' ')}."
        elif data["host"]:
            text += f"was refused the host {_quoted(data['host'])}, and may need you to allow it."
        else:
            text += "waits for its model's provider."
    else:
        states = [state for state in ("failed", "lost", "cancelled", "succeeded") if data[state]]
        data |= {"state": states[0], "command": data["command"] or ""}
        counts = ", ".join(f"{data[state]:,} {state}" for state in states)
        text = f"Moorage batch {data['id']} of {_quoted(data['user'])} ended: {counts}."
        text += f" {_quoted(data['command'])}" if data["command"] else ""
    heading = {name: notice[name] for name in ("id", "type", "time")}
    return json.dumps({"version": VERSION, **heading, "text": text, "data": data}).encode()


async def post(url: str, headers: dict[str, str], body: bytes) -> int:
    """Returns the status. No proxy is used, no redirect is followed, and no more of the answer is read."""
    parts, http = urlsplit(url), h11.Connection(h11.CLIENT)
    host, secure = parts.hostname or "", parts.scheme == "https"
    headers = {"Host": parts.netloc, "Content-Length": str(len(body)), "Connection": "close"} | headers
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    request = h11.Request(method="POST", target=target, headers=list(headers.items()))
    stream: trio.abc.Stream
    if secure:
        stream = await trio.open_ssl_over_tcp_stream(host, parts.port or 443, https_compatible=True)
    else:
        stream = await trio.open_tcp_stream(host, parts.port or 80)
    try:
        await stream.send_all(http.send(request) + http.send(h11.Data(body)))
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                http.receive_data(bytes(await stream.receive_some()))
            await trio.lowlevel.checkpoint()
        return event.status_code
    finally:
        await trio.aclose_forcefully(stream)


class Webhook:
    def __init__(self, record: Record, url: str, secret: str | None) -> None:
        self.outcomes: Counter[str] = Counter(delivered=0, retried=0, dropped=0)
        self._record = record
        self._url = url
        self._key = signing_key(secret) if secret else None

    async def take_notices(self, me: Actor) -> None:
        """It starts before the scheduler, so that nothing can end unnoticed."""
        await self._record.write(notices.start_taking)
        me.ready()
        await trio.sleep_forever()

    async def run(self, me: Actor) -> None:
        me.describe = lambda: dict(self.outcomes)
        me.ready()
        settled, pause = 0, float(FIRST_PAUSE_SECONDS)
        while True:
            news, stuck = self._record.news, False
            found = await self._record.read(partial(notices.oldest, limit=AT_ONCE))
            for notice in found:
                if stuck := notice["seq"] > settled and not await self._deliver(notice):
                    break
                settled, pause = max(settled, notice["seq"]), FIRST_PAUSE_SECONDS
            try:
                if found and found[0]["seq"] <= settled:
                    await self._record.write(partial(notices.settle, through=settled))
            except StorageError:
                stuck = True
            if stuck:
                await trio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            elif len(found) < AT_ONCE:
                await trio.sleep(LOOK_SECONDS)
                await news.wait()

    async def _deliver(self, notice: dict[str, Any]) -> bool:
        """Returns whether that is the end of it. The URL may be a secret, so it stays out of the log."""
        body, now, status = payload(notice), int(time.time()), 0
        headers = {"Content-Type": "application/json", "User-Agent": f"moorage/{__version__}"}
        headers |= {"Webhook-Id": notice["id"], "Webhook-Timestamp": str(now)}
        if self._key is not None:
            signature = hmac.digest(self._key, f"{notice['id']}.{now}.".encode() + body, "sha256")
            headers["Webhook-Signature"] = f"v1,{b64encode(signature).decode()}"
        try:
            with trio.fail_after(ANSWER_SECONDS):
                status = await post(self._url, headers, body)
            trouble = f"it answered {status}"
        except trio.TooSlowError:
            trouble = f"it did not answer within {ANSWER_SECONDS} s"
        except (OSError, trio.BrokenResourceError, h11.ProtocolError) as error:
            trouble = str(error) or str(error.__cause__)
        passing = status in (0, 408, 429) or status >= 500
        again = passing and now - notice["time"] < GIVE_UP_SECONDS
        outcome = "delivered" if 200 <= status < 300 else "retried" if again else "dropped"
        self.outcomes[outcome] += 1
        if outcome != "delivered":
            log.warning("the webhook's %s is %s: %s", notice["type"], outcome, trouble)
        return not again
