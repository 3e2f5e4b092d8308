"""`host:port`, as people write it."""

import re

from moorage.model.errors import UsageError

NODE_PORT = 7443

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{1,253}))(?::([0-9]{1,5}))?", re.ASCII)


def split_address(text: str, port: int = NODE_PORT) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match[3] or port) > 65535:
        raise UsageError(
            f"{text!r} is not an address; write it like 192.168.1.5:{NODE_PORT} or [::1]:{NODE_PORT}"
        )
    return match[1] or match[2], int(match[3] or port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
