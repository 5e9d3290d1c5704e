"""Making certificates. Replicas share authorities, and each signs its own short-lived certificate."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFE = timedelta(days=3650)
SERVING_LIFE = timedelta(days=30)
_OVERLAP = timedelta(days=365)  # A successor is trusted for this long before its predecessor ends.
_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def pem(self) -> bytes:
        key = self.key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self.certificate.public_bytes(_PEM) + key


def read_pair(pem: bytes) -> KeyPair:
    certificate, key = x509.load_pem_x509_certificate(pem), serialization.load_pem_private_key(pem, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
        raise ValueError("the key does not belong to the certificate")
    return KeyPair(certificate, key)


def renewed(authorities: Iterable[KeyPair], now: datetime) -> list[KeyPair]:
    """Drop the expired authorities, add a successor once one is due, and return them oldest first."""
    valid = sorted((a for a in authorities if _left(a, now) > timedelta(0)), key=lambda a: _left(a, now))
    return valid if valid and _left(valid[-1], now) > _OVERLAP else [*valid, _authority(now)]


def bundle(authorities: Iterable[KeyPair]) -> bytes:
    """Join the authorities' certificates into a CA bundle."""
    return b"".join(authority.certificate.public_bytes(_PEM) for authority in authorities)


def serving_pair(authorities: Iterable[KeyPair], hosts: Iterable[str], now: datetime) -> KeyPair:
    """Make a serving certificate for these hosts.

    The oldest authority that will outlive it signs it, because every API server has long trusted that one.
    """
    signer = next(authority for authority in authorities if _left(authority, now) > SERVING_LIFE)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name("vgpu-extender"), signer.certificate.subject, key, now, SERVING_LIFE)
        .add_extension(x509.SubjectAlternativeName(map(_host_name, sorted(hosts))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key()), critical=False
        )
        .sign(signer.key, hashes.SHA256())
    )
    return KeyPair(certificate, key)


def _authority(now: datetime) -> KeyPair:
    """Make a new self-signed certificate authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"vgpu-extender authority {now:%Y-%m-%d}")
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "crl_sign")
    usage = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
    certificate = (
        _builder(name, name, key, now, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.KeyUsage(digital_signature=True, key_cert_sign=True, **usage), critical=True)
        .sign(key, hashes.SHA256())
    )
    return KeyPair(certificate, key)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, life: timedelta
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
    return (
        builder.not_valid_before(now - _SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _left(pair: KeyPair, now: datetime) -> timedelta:
    """Return the time until the certificate expires."""
    return pair.certificate.not_valid_after_utc - now


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
