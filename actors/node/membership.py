"""What a node that has joined a fleet keeps: its key and certificate, the CA, and where to dial."""

from pathlib import Path

from attrs import frozen

from moorage.model.errors import MoorageError
from moorage.runtime import codec, identity
from moorage.runtime.files import write_whole

VERSION = 1


@frozen
class Membership:
    version: int
    name: str
    authority: str
    certificate: str
    key: str
    addresses: tuple[str, ...]
    """The one that last worked comes first."""
    announces: bool = False


@frozen
class _AnyVersion:
    version: int


def load(folder: Path) -> Membership | None:
    file = folder / "membership.json"
    try:
        if codec.loads(stored := file.read_bytes(), _AnyVersion).version > VERSION:
            raise MoorageError(f"{file} was written by a newer Moorage; upgrade this one")
        return codec.loads(stored, Membership)
    except FileNotFoundError:
        return None
    except codec.DecodeError as error:
        raise MoorageError(f"{file} is damaged ({error}); delete it, and join with a new code") from None


def save(folder: Path, membership: Membership) -> None:
    write_whole(folder / "membership.json", codec.dumps(membership).encode())
    (folder / "joining.pem").unlink(missing_ok=True)


def joining_key(folder: Path) -> identity.Key:
    """Kept from before it is first sent, so that a join whose answer was lost can be made again."""
    if not (file := folder / "joining.pem").exists():
        write_whole(file, identity.private_pem(identity.new_key()))
    return identity.load_key(file.read_bytes())
