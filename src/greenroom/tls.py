"""The certificates that every outbound connection trusts, and what to say when one fails."""

import os
import re
import ssl
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# Where Linux distributions keep their store: Debian and Arch, Fedora, SUSE, Alpine.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def new_context() -> ssl.SSLContext:
    """Makes a context that trusts the system's store, SSL_CERT_FILE and SSL_CERT_DIR."""
    if sys.platform == "darwin":
        import truststore

        keychain: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        keychain.load_default_certs()
        return keychain
    # Here truststore would parse the whole store again for each connection, and would take the
    # bundle of a Python that brings its own, as conda's does, for the system's.
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # on from 3.13; company authorities fail it
    loaded = ssl.get_default_verify_paths().cafile
    bundle = next((path for path in SYSTEM_BUNDLES if os.access(path, os.R_OK)), None)
    if bundle and not (loaded and os.path.samefile(loaded, bundle)):
        with suppress(ssl.SSLError):  # an empty store
            context.load_verify_locations(bundle)
    return context


def shared_context() -> ssl.SSLContext:
    """Returns the process's one context. Do not change it."""
    return _context_under(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


def context_for(*urls: object) -> ssl.SSLContext | bool:
    """Returns aiohttp's `ssl` for an address and its proxy. Plain HTTP loads no certificates."""
    return shared_context() if any(str(url)[:6].lower() == "https:" for url in urls) else True


def import_aiohttp() -> None:
    """Imports it without the two copies of the system's store that it would parse for itself.

    We give each connection our own context. Call this only in our own program, before its threads.
    """
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        import aiohttp  # noqa: F401
    finally:
        del os.environ["SSL_CERT_FILE"]
        if given is not None:
            os.environ["SSL_CERT_FILE"] = given


@lru_cache(maxsize=1)
def _context_under(*settings: str | None) -> ssl.SSLContext:
    return new_context()


def trusted_certificates() -> bytes:
    """Returns the system's store and SSL_CERT_FILE as one PEM file, without any key they hold."""
    system = next((path for path in SYSTEM_BUNDLES if os.access(path, os.R_OK)), None)
    found: list[bytes] = []
    for path in filter(None, (system, os.environ.get("SSL_CERT_FILE"))):
        with suppress(OSError):
            pattern = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
            found += re.findall(pattern, Path(path).read_bytes())
    return b"".join(each + b"\n" for each in dict.fromkeys(found))


def certificate_failure(error: BaseException) -> str | None:
    """Gives the cause and the fix if a certificate is what led to `error`, and otherwise None."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for cause in reversed(chain):
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = str(getattr(cause, "verify_message", None) or cause).rstrip(".")
            return f"its certificate is not trusted ({reason}). {_fix()}"
    return None


def _fix() -> str:
    if not (named := os.environ.get("SSL_CERT_FILE")):
        return "To trust a private authority, set SSL_CERT_FILE to its PEM file."
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(named)
    except ssl.SSLError:
        return f"SSL_CERT_FILE names {named}, which is not a PEM file of certificates."
    except OSError as error:
        return f"SSL_CERT_FILE names {named}, which cannot be read: {error.strerror}."
    return f"To trust a private authority, add it to {named}, which SSL_CERT_FILE names."
