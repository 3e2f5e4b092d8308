"""TLS to a remote coordinator, which is trusted by the CA whose hash is in the token, and by nothing else."""

import hashlib
import http.client
import json
import socket
import ssl

from moorage.model.errors import MoorageError

AUTHORITY_PATH = "/api/v1/authority"
ANSWER_BYTES = 16 << 10

_contexts: dict[str, ssl.SSLContext] = {}


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    return context


def _fetch_authority(host: str, port: int, timeout: float | None, fingerprint: str) -> ssl.SSLContext:
    """Python cannot read a peer's chain before 3.13, so the CA is asked for, without sending the token."""
    (unverified := _context()).verify_mode = ssl.CERT_NONE
    connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=unverified)
    try:
        connection.request("GET", AUTHORITY_PATH)
        der = ssl.PEM_cert_to_DER_cert(json.loads(connection.getresponse().read(ANSWER_BYTES))["certificate"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise MoorageError(f"what answers at {host}:{port} is not a Moorage coordinator") from None
    finally:
        connection.close()
    if hashlib.sha256(der).hexdigest() != fingerprint:
        raise MoorageError(
            f"the coordinator at {host}:{port} has another CA than the one that made MOORAGE_TOKEN"
        )
    (context := _context()).load_verify_locations(cadata=der)
    return context


def secure(plain: socket.socket, token: str) -> ssl.SSLSocket:
    fingerprint = token.partition(".")[2]
    if len(fingerprint) != 64:
        raise MoorageError("MOORAGE_TOKEN is cut short, or is not one that `moorage token create` made")
    if fingerprint not in _contexts:
        host, port = plain.getpeername()[:2]
        _contexts[fingerprint] = _fetch_authority(host, port, plain.gettimeout(), fingerprint)
    try:
        return _contexts[fingerprint].wrap_socket(plain)
    except ssl.SSLCertVerificationError as error:
        raise MoorageError(
            f"the coordinator's certificate was refused: {error.verify_message}; check the clock"
        ) from None
