"""A server's certificate and private key."""

import hashlib
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from reticent.errors import InputError
from reticent.store.atomic import write_file


def fingerprint(der: bytes) -> str:
    """The SHA-256 of a certificate, as `openssl x509 -fingerprint -sha256` computes it."""
    return hashlib.sha256(der).hexdigest()


@dataclass(frozen=True)
class Identity:
    """PEM files, which may be one file, and the TLS 1.3 server context made from them."""

    cert: Path
    key: Path
    fingerprint: str
    context: ssl.SSLContext

    @classmethod
    def load(cls, cert: Path, key: Path) -> Self:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0
        try:
            leaf = x509.load_pem_x509_certificates(cert.read_bytes())[0]
            context.load_cert_chain(cert, key, password="")  # Or OpenSSL would prompt.
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot use the certificate {cert} with the key {key} ({error}). "
                "Give PEM files that belong together, the key without a passphrase."
            ) from error
        return cls(cert, key, fingerprint(leaf.public_bytes(Encoding.DER)), context)

    @classmethod
    def of_state(cls, state: Path) -> Self:
        """The state folder's self-signed identity, made at first use."""
        path = state / "identity.pem"  # One file, so that a crash cannot part key and certificate.
        if not path.exists():
            write_file(path, _self_signed(), secret=True)
        return cls.load(path, path)


def _self_signed() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "reticent")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC),  # RFC 5280: no expiry.
    ).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM) + private
