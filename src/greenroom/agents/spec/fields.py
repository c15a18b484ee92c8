"""Defines the kinds of value that a spec's sections are built from."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    model_validator,
)

from greenroom.agents.problems import Cause
from greenroom.agents.scalars import as_json, as_json_schema
from greenroom.threads import end_if_stopped

SECRET_PREFIX = "secret://"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"

CREDENTIAL_NAME = re.compile("auth|token|key|secret|cookie|password", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = {"host", "content-length", "transfer-encoding", "connection"}
_is_new = ContextVar("is_new", default=False)


class Section(BaseModel):
    """Makes a part of a spec frozen, refuses unknown fields, and takes a blank one as absent."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )
    never_blank: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        optional = cls.model_fields.keys() - cls.never_blank
        return {key: item for key, item in raw.items() if item is not None or key not in optional}

    def document(self) -> dict[str, Any]:
        """Gives it as JSON, with only what was set. Equal documents describe the same thing."""
        return self.model_dump(mode="json", exclude_unset=True)


def annotation_parts(annotation: Any) -> Iterator[Any]:
    """Yields a field's type and all that is within it, through lists, unions and `Annotated`."""
    yield annotation
    for argument in get_args(annotation):
        yield from annotation_parts(argument)


def sections_in(annotation: Any) -> list[type[Section]]:
    """Lists the sections that a field can hold."""
    parts = annotation_parts(annotation)
    return [part for part in parts if isinstance(part, type) and issubclass(part, Section)]


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false.")
    return value


# Goes after a field's bounds, so that they appear in the JSON Schema.
NUMERIC = BeforeValidator(_not_boolean)


@dataclass(frozen=True)
class _Matching(AfterValidator):
    """Words its own error, and still shows its pattern in the JSON Schema."""

    pattern: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return handler(schema) | {"pattern": f"^{self.pattern}$"}


def matching(pattern: str, rule: str) -> Any:
    """Makes a check that text matches `pattern`, whose error tells people to use `rule`."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"'{value[:80]}' is not allowed: use {rule}.")
        return value

    return _Matching(check, pattern)


def word(shortest: int, longest: int) -> Any:
    """Makes a check for the characters that providers take in a tool's name."""
    rule = f"up to {longest} letters, digits, '_' and '-'"
    return matching(f"[A-Za-z0-9_-]{{{shortest},{longest}}}", rule)


def _filled(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty.")
    return value


@contextmanager
def as_new() -> Iterator[None]:
    """Turns on the slow checks, which what is stored has passed already."""
    token = _is_new.set(True)
    try:
        yield
    finally:
        _is_new.reset(token)


def checks_in_full() -> bool:
    """Says whether to make a slow check. It ends one that has run out of time."""
    end_if_stopped()
    return _is_new.get()


def check_regex(pattern: str) -> str:
    """Refuses a pattern that Python cannot compile."""
    try:
        if checks_in_full():
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a valid Python regex: {error}.") from None
    return pattern


def _json_schema(given: dict[str, Any]) -> dict[str, Any]:
    schema: dict[str, Any] = as_json_schema(given)
    if checks_in_full():
        _check_schema(json.dumps(schema, default=str))
    return schema


@lru_cache(maxsize=32)  # The rows of a dataset mostly share theirs.
def _check_schema(text: str) -> None:
    from greenroom.json_schema import fault_in  # slow to import

    if error := fault_in(json.loads(text)):
        where = ".".join(map(str, error.absolute_path))
        raise ValueError(f"is not a valid JSON Schema: at {where}, {error.message[:200]}.")


def _parameters(given: dict[str, Any]) -> dict[str, Any]:
    if given.get("type", "object") != "object":
        raise ValueError("must have `type: object`, with the arguments under `properties`.")
    return _json_schema({"type": "object", **given})


def _result(value: Any) -> Any:
    return str(value) if isinstance(value, str) else as_json(value)


def check_url(value: str) -> str:
    """Refuses an address that is not HTTP, holds a credential or does not name one host."""
    try:
        parts = urlsplit(value)
        host = (parts.hostname or "").encode("idna").decode()
        fits = parts.scheme in ("http", "https") and host and parts.port != 0
    except ValueError:
        fits = False
    if not fits or not value.isprintable() or " " in value or "\\" in value:
        raise ValueError("must be an http:// or https:// address, with no spaces.")
    if "@" in parts.netloc:
        raise NamedFault(
            "must not hold a user or password. A credential goes in a secret://name header, "
            "or in a connection's api_key.",
            Cause("password_in_address"),
        )
    if not re.fullmatch(r"[\w.:-]+", host):
        raise ValueError("must name one host. An {argument} may stand only after the host.")
    return value


def _headers(headers: dict[str, str]) -> dict[str, str]:
    """Checks headers. A message never quotes a value, since it may be the credential itself."""
    faults = [
        (name, problem)
        for name, value in headers.items()
        if (problem := _header_problem(name, value))
    ]
    if faults:
        raise PartFaults(faults)
    return headers


def header_name_problem(name: str) -> str | None:
    if not _HEADER_NAME.fullmatch(name):
        return "is not a valid header name."
    if name.lower() in _FRAMING_HEADERS:
        return "is set by the HTTP client. Remove it."
    return None


def _header_problem(name: str, value: str) -> str | None:
    if problem := header_name_problem(name):
        return problem
    if re.fullmatch(SECRET_PREFIX + NAME_PATTERN, value):
        return None
    if SECRET_PREFIX in value:
        return (
            "secret://name stands for the whole value, and a name has letters, digits, '.', '_' "
            "and '-'. Keep a prefix such as 'Bearer ' inside the secret."
        )
    if CREDENTIAL_NAME.search(name) and value != "{caller.user}":  # as in X-Auth-User
        return "is a credential, so it takes only secret://name. Keep the value in the vault."
    if not (value.isascii() and value.isprintable()):
        return "must be one line of ASCII text."
    return None


def _reference(value: str) -> str:
    if not re.fullmatch(SECRET_PREFIX + NAME_PATTERN, value):
        raise ValueError("takes only secret://name. Keep the value in the vault.")
    return value


class NamedFault(ValueError):
    """Reports a problem that the console says in its own words."""

    def __init__(self, message: str, cause: Cause) -> None:
        super().__init__(message)
        self.cause = cause


class PartFaults(ValueError):
    """Reports problems in the entries of one mapping or list, each at its own key."""

    def __init__(self, faults: list[tuple[Any, str]]) -> None:
        super().__init__("; ".join(f"{key}: {message}" for key, message in faults))
        self.faults = faults


def secret_name(header_value: str) -> str | None:
    """Gives the name in `secret://name`, or None for any other value."""
    return header_value[len(SECRET_PREFIX) :] if header_value.startswith(SECRET_PREFIX) else None


def host_of(url: str) -> str:
    """Gives the host as secrets are bound to it: lower case, with no port."""
    return (urlsplit(url).hostname or "").rstrip(".").encode("idna").decode()


Filled = Annotated[str, AfterValidator(_filled)]
Name = Annotated[str, Field(max_length=200), AfterValidator(_filled)]
ToolName = Annotated[str, word(1, 64)]
# 60 characters, so that `ask_<slug>` is a valid tool name.
Slug = Annotated[
    str,
    matching(
        r"[a-z0-9]([a-z0-9-]{0,58}[a-z0-9])?",
        "up to 60 lower-case letters, digits and inner hyphens",
    ),
]
Url = Annotated[str, Field(max_length=2000), AfterValidator(check_url)]
SecretReference = Annotated[str, AfterValidator(_reference)]
Headers = Annotated[dict[str, str], AfterValidator(_headers)]
JsonSchema = Annotated[dict[str, Any], AfterValidator(_json_schema)]
Parameters = Annotated[dict[str, Any], AfterValidator(_parameters)]  # of a tool
StubResult = Annotated[Any, AfterValidator(_result)]  # text as it is written, or JSON

# A union's tags are in angle brackets, which is how an error's path tells them from fields.
NAME_OR_INLINE = Discriminator(lambda v: "<inline>" if isinstance(v, dict | Section) else "<name>")
