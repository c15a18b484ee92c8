"""A private authority, and a certificate from it for 127.0.0.1."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def certificate(name, key, signer, extension):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(
            x509.Name.from_rfc4514_string("CN=Authority"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=1),
        )
        .add_extension(extension, critical=False)  # as lax as many a company's
        .sign(signer, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


def private_authority(folder, *hosts):
    """Returns the authority's file, and a context for a server."""
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    names = map(x509.DNSName, hosts)
    address = x509.SubjectAlternativeName(
        [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *names]
    )
    authority, own = folder / "authority.pem", folder / "server.pem"
    authority.write_bytes(certificate("Authority", signer, signer, x509.BasicConstraints(True, 0)))
    private = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    secret = key.private_bytes(serialization.Encoding.PEM, *private)
    own.write_bytes(certificate("Server", key, signer, address) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own)
    return authority, context
