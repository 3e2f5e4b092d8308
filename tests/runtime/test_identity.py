import os
import ssl
import time
from datetime import datetime, timedelta

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from moorage.runtime import identity
from moorage.runtime.identity import Authority, SelfIssued, new_key, public_pem, sign, verify


@pytest.fixture
def authority(tmp_path):
    return Authority.open(tmp_path / "ca.pem")


def test_an_authority_is_made_once_and_kept_private(authority, tmp_path):
    assert Authority.open(tmp_path / "ca.pem").certificate == authority.certificate
    assert os.name == "nt" or (tmp_path / "ca.pem").stat().st_mode & 0o777 == 0o600
    assert b"PRIVATE" not in authority.certificate


def test_a_renewed_certificate_names_the_same_peer_for_longer(authority):
    public = public_pem(new_key())
    first, renewed = (authority.issue("ann", "client", public, days) for days in (1, 90))
    for pem in first, renewed:
        peer = identity.peer_of(ssl.PEM_cert_to_DER_cert(pem.decode()))
        assert peer == identity.Peer("ann", identity.key_hash(public))
    assert identity.expiry(renewed) == pytest.approx(time.time() + 90 * 86400, abs=600)


@pytest.mark.parametrize("days", [1, -1])
def test_a_self_issued_context_is_replaced_once_the_clock_moves_a_day(authority, tmp_path, monkeypatch, days):
    class Moved(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days)

    context = SelfIssued(authority, "server", "server", tmp_path / "server.pem")
    first = context()
    assert context() is first
    monkeypatch.setattr(identity, "datetime", Moved)
    assert context() is not first


def test_a_signature_holds_only_for_its_key_and_its_data():
    key = new_key()
    signature = sign(key, b"renew ann")
    assert verify(public_pem(key), b"renew ann", signature)
    assert not verify(public_pem(key), b"renew bob", signature)
    assert not verify(public_pem(new_key()), b"renew ann", signature)


def test_an_unreadable_key_or_signature_does_not_verify():
    key = new_key()
    other_kind = (
        ed25519.Ed25519PrivateKey.generate()
        .public_key()
        .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    for public in b"", b"junk", other_kind:
        assert not verify(public, b"data", sign(key, b"data"))
    for signature in b"", b"junk":
        assert not verify(public_pem(key), b"data", signature)


def test_the_unverified_context_still_demands_tls_1_3():
    assert identity.unverified_context().minimum_version == ssl.TLSVersion.TLSv1_3
