"""Secrets, sealed with AES-GCM under a key that is kept beside the record and never in it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.schema import Db
from moorage.model import limits
from moorage.model.checks import check_secret_name
from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.runtime.files import write_whole

_FORMAT = b"\x01"
_NONCE_BYTES = 12


class Vault:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    @classmethod
    def open(cls, file: Path) -> Self:
        if not file.exists():
            write_whole(file, AESGCM.generate_key(256))
        return cls(file.read_bytes())

    def put(self, db: Db, time: float, user: str, name: str, value: bytes) -> None:
        check_secret_name(name)
        if not value or b"\0" in value or len(value) > limits.SECRET_BYTES:
            raise UsageError(f"a secret must be 1 to {limits.SECRET_BYTES:,} bytes, and hold no NUL")
        nonce = os.urandom(_NONCE_BYTES)
        sealed = _FORMAT + nonce + self._cipher.encrypt(nonce, value, name.encode())
        db.execute("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?)", (name, sealed, time))
        ledger.note(db, time, "secret.set", user, secret=name)

    def reveal(self, db: Db, names: Iterable[str]) -> dict[str, str]:
        """Those that exist and can be opened."""
        values = {}
        for name in names:
            if row := db.execute("SELECT sealed FROM secrets WHERE name = ?", (name,)).fetchone():
                nonce, sealed = row[0][1 : 1 + _NONCE_BYTES], row[0][1 + _NONCE_BYTES :]
                with suppress(InvalidTag):
                    values[name] = self._cipher.decrypt(nonce, sealed, name.encode()).decode(
                        errors="surrogateescape"
                    )
        return values

    def demand(self, db: Db, names: Iterable[str]) -> None:
        for name in names:
            if not self.reveal(db, [name]):
                raise MoorageError(
                    f"there is no secret named {name}; store it with `moorage secret set {name}`"
                )


def remove(db: Db, time: float, user: str, name: str) -> None:
    check_secret_name(name)
    if not db.execute("DELETE FROM secrets WHERE name = ?", (name,)).rowcount:
        raise NotFoundError(f"there is no secret named {name}; `moorage secret list` shows them")
    ledger.note(db, time, "secret.removed", user, secret=name)


def listing(db: Db) -> list[dict[str, Any]]:
    return [dict(row) for row in db.execute("SELECT name, updated FROM secrets ORDER BY name")]
