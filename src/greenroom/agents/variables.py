"""Expands `${VAR}` and `${VAR:-default}` in settings and definitions."""

import re
from collections.abc import Mapping

from greenroom.errors import ConfigError

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class UnsetVariable(ConfigError):
    """Says that the file is sound, but this environment lacks something that it needs."""


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Replaces each reference once, or raises `UnsetVariable`."""

    def value(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            raise UnsetVariable(f"${{{name}}} is not set: export {name}")
        return environ[name]

    end = text.rfind("}") + 1  # After it, each `${` would be read to the end in vain.
    return _REFERENCE.sub(value, text[:end]) + text[end:]
