"""A private certificate authority, and the TLS contexts that trust it alone.

Peers are trusted by this CA and never by host name, since addresses change. Only extended key usage then
keeps a client's certificate from posing as the server's, so every certificate has exactly one.
"""

import hashlib
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, Self

from attrs import frozen
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from moorage.runtime.files import write_whole

Role = Literal["server", "client"]
Key = ec.EllipticCurvePrivateKey

AUTHORITY_DAYS = 36500
CERTIFICATE_DAYS = 90
BACKDATED = timedelta(hours=1)
"""So that a peer whose clock is a little behind accepts a new certificate."""

_PEM = serialization.Encoding.PEM
_USAGES = {"server": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}


@frozen
class Peer:
    name: str
    key_hash: str
    """Tells this holder of the name from an earlier one. It stays the same when a certificate is renewed."""


def peer_of(certificate_der: bytes | None) -> Peer | None:
    if certificate_der is None:
        return None
    certificate = x509.load_der_x509_certificate(certificate_der)
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    key = certificate.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return Peer(str(names[0].value) if names else "", key_hash(key))


def key_hash(public_key_pem: bytes) -> str:
    return hashlib.sha256(public_key_pem).hexdigest()


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: Key) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def public_pem(key: Key) -> bytes:
    return key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def load_key(pem: bytes) -> Key:
    with suppress(UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_private_key(pem, None), Key):
            return key
    raise ValueError("not an elliptic-curve key")


def load_public_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    with suppress(UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_public_key(pem), ec.EllipticCurvePublicKey):
            return key
    raise ValueError("not an elliptic-curve key")


def plain_public_pem(pem: bytes) -> bytes:
    """One spelling for each key, so that `key_hash` of it equals `Peer.key_hash`."""
    return load_public_key(pem).public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def _load_certificate(pem: bytes) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(pem)
    except x509.InvalidVersion as error:
        raise ValueError(str(error)) from None


def expiry(certificate_pem: bytes) -> float:
    return _load_certificate(certificate_pem).not_valid_after_utc.timestamp()


def sign(key: Key, data: bytes) -> bytes:
    """Start `data` with its purpose, so that a signature made for one cannot serve another."""
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def verify(public_key_pem: bytes, data: bytes, signature: bytes) -> bool:
    """False also for a key or a signature that cannot be read, since both may come from a stranger."""
    try:
        load_public_key(public_key_pem).verify(signature, data, ec.ECDSA(hashes.SHA256()))
    except (InvalidSignature, ValueError):
        return False
    return True


def fingerprint(certificate_pem: bytes) -> str:
    """Raises ValueError unless that is one certificate and nothing else: `tls_context` would trust a second
    one too. It may come from a stranger, so it is hashed without being parsed."""
    der = ssl.PEM_cert_to_DER_cert(text := certificate_pem.decode("ascii"))
    if ssl.DER_cert_to_PEM_cert(der) != text:
        raise ValueError("not a lone certificate")
    return hashlib.sha256(der).hexdigest()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(
    subject: x509.Name, public: ec.EllipticCurvePublicKey, days: float, *, authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(not authority, False, False, False, False, authority, authority, False, False)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, now + timedelta(days)) - BACKDATED)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


@frozen
class Authority:
    _key: Key
    _certificate: x509.Certificate

    @classmethod
    def open(cls, file: Path) -> Self:
        """Load the CA from `file`, or make one there."""
        if not file.exists():
            key, name = new_key(), _name("Moorage CA")
            draft = _draft(name, key.public_key(), AUTHORITY_DAYS, authority=True)
            certificate = draft.issuer_name(name).sign(key, hashes.SHA256())
            write_whole(file, private_pem(key) + certificate.public_bytes(_PEM))
        pem = file.read_bytes()
        return cls(load_key(pem), _load_certificate(pem))

    @property
    def certificate(self) -> bytes:
        return self._certificate.public_bytes(_PEM)

    def vouch(self, statement: bytes) -> bytes:
        return sign(self._key, statement)

    def recognise(self, certificate_pem: bytes) -> tuple[str, bytes]:
        """The name and public key in a certificate of this CA's, however old. Others raise ValueError."""
        try:
            certificate = _load_certificate(certificate_pem)
            certificate.verify_directly_issued_by(self._certificate)
        except (InvalidSignature, UnsupportedAlgorithm, TypeError, ValueError):
            raise ValueError("that certificate is from another CA") from None
        name = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value
        return str(name), certificate.public_key().public_bytes(
            _PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    def issue(self, name: str, role: Role, public_key_pem: bytes, days: float = CERTIFICATE_DAYS) -> bytes:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            _draft(_name(name), load_public_key(public_key_pem), days, authority=False)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.ExtendedKeyUsage([_USAGES[role]]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(_PEM)
        )


class SelfIssued:
    """The TLS context of a peer that lives beside the CA, with a new key and certificate each day."""

    def __init__(self, authority: Authority, name: str, role: Role, file: Path) -> None:
        self._authority = authority
        self._name = name
        self._role: Role = role
        self._file = file
        self._made: tuple[datetime, ssl.SSLContext] | None = None

    def __call__(self) -> ssl.SSLContext:
        now = datetime.now(UTC)
        if self._made is None or not timedelta() <= now - self._made[0] < timedelta(days=1):
            key = new_key()
            certificate = self._authority.issue(self._name, self._role, public_pem(key))
            try:
                write_whole(self._file, private_pem(key) + certificate)
            except OSError:  # A full disk must not keep peers out while the last certificate is still good.
                if self._made is None:
                    raise
                return self._made[1]
            self._made = now, tls_context(self._role, self._authority.certificate, self._file)
        return self._made[1]


def tls_context(role: Role, authority_pem: bytes, credentials: Path | None) -> ssl.SSLContext:
    """A server lets clients come without a certificate, so that one port can enrol them too: its
    handler must check `Connection.peer`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if role == "server" else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_OPTIONAL if role == "server" else ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(cadata=authority_pem.decode())
    if role == "server":
        context.num_tickets = 0
    if credentials is not None:
        context.load_cert_chain(credentials)
    return context


def unverified_context() -> ssl.SSLContext:
    """A client's context that accepts any server. It is for fetching a CA's certificate whose
    `fingerprint` is already known: send no secret over it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
