"""What a node that has joined a fleet keeps: its key and certificate, the CA, and where to dial."""

from pathlib import Path

from attrs import frozen

from moorage.model.addresses import split_address
from moorage.model.errors import MoorageError, UsageError
from moorage.runtime import codec, identity
from moorage.runtime.files import write_whole

VERSION = 1

_FILE = "membership.json"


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


def damaged(folder: Path, cause: Exception | str) -> MoorageError:
    return MoorageError(f"{folder / _FILE} is damaged ({cause}); delete it, and join with a new code")


def load(folder: Path) -> Membership | None:
    try:
        data = (folder / _FILE).read_bytes()
        if codec.loads(data, _AnyVersion).version > VERSION:
            raise MoorageError(f"{folder / _FILE} was written by a newer Moorage; upgrade this one")
        membership = codec.loads(data, Membership)
        identity.fingerprint(membership.authority.encode())
        identity.expiry(membership.certificate.encode())
        identity.load_key(membership.key.encode())
        if not [split_address(address) for address in membership.addresses]:
            raise damaged(folder, "it holds no address")
    except FileNotFoundError:
        return None
    except (codec.DecodeError, UsageError, ValueError) as error:
        raise damaged(folder, error) from None
    return membership


def save(folder: Path, membership: Membership) -> None:
    write_whole(folder / _FILE, codec.dumps(membership).encode())
    (folder / "joining.pem").unlink(missing_ok=True)


def joining_key(folder: Path) -> identity.Key:
    """Kept from before it is first sent, so that a join whose answer was lost can be made again."""
    if not (file := folder / "joining.pem").exists():
        write_whole(file, identity.private_pem(identity.new_key()))
    return identity.load_key(file.read_bytes())
