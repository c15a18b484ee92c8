"""Which files are an agent's documents, and how their bytes become text."""

import codecs
import os
from typing import Literal

from greenroom.text import normalized

Markup = Literal["text", "markdown", "html"]

_MARKUP: dict[str, Markup] = {
    **dict.fromkeys(("", ".txt", ".text", ".rst", ".adoc"), "text"),
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
}


def markup_of(path: str) -> Markup | None:
    """Tells a document's kind by its name. None is for a file that is no document."""
    return _MARKUP.get(os.path.splitext(path)[1].lower())


def text_of(path: str, data: bytes) -> str | None:
    """Returns the same text however a document was saved, or None if it cannot be read as text."""
    try:
        text = data.decode(_encoding(path, data))
        text.encode()  # Some encodings can spell half of a surrogate pair.
    except (ValueError, LookupError):
        return None
    if "\0" in text:
        return None
    return normalized("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _encoding(path: str, data: bytes) -> str:
    """Takes the file's own word for it, and guesses nothing."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if markup_of(path) == "html" and data.decode(errors="ignore").encode() != data:
        from bs4.dammit import EncodingDetector  # slow to import

        return EncodingDetector.find_declared_encoding(data, is_html=True) or "utf-8"
    return "utf-8-sig"
