"""Decodes what a browser's form sends. `urllib` takes a second for two megabytes of escapes."""

import binascii

_AS_QUOTED_PRINTABLE = bytes.maketrans(b"%+", b"= ")


def read_form(body: bytes) -> dict[str, str]:
    fields = (each.partition(b"=")[::2] for each in body.split(b"&") if each)
    return {_text(name): _text(value) for name, value in fields}


def _text(data: bytes) -> str:
    return unquoted(data).decode(errors="replace")


def unquoted(data: bytes) -> bytes:
    """Decodes a name or a value, in which each `%` must begin an escape."""
    return binascii.a2b_qp(data.replace(b"=", b"%3D").translate(_AS_QUOTED_PRINTABLE))
